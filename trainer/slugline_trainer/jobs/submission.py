"""Conversion between a training request and a queued job."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from slugline.registry.registry import Registry
from slugline.registry.store import compute_digest
from slugline.tables.serialization import deserialize_rows, serialize_rows
from slugline_schemas.fields import generate_id
from slugline_schemas.jobs import Job
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.data.taxonomy import check_request_labels, serialize_taxonomy
from slugline_trainer.recipe import Recipe, TrainingRequest


def submit_training_job(
    registry: Registry, request: TrainingRequest, *, by: str, **job_fields: Any
) -> Job:
    """Upload the inputs of `request` to the store, and queue a job that any trainer can run.

    `job_fields` are further fields of the `Job`, such as `promote`, `force` and `llm`.
    Raise `SluglineError` if the rows' labels are invalid for training, or if the store and Redis
    do not belong together.
    """
    check_request_labels(request)
    live = registry.require_matching_store()
    objects = {
        "data": serialize_rows(request.rows),
        "dev": serialize_rows(request.dev_rows or ()),
        "unlabelled": serialize_rows(request.unlabelled),
        "taxonomy": serialize_taxonomy(request.taxonomy),
        "seed_labels": serialize_rows(request.seed_rows),
        "recipe": request.recipe.model_dump_json().encode(),
    }
    digests = {name: compute_digest(data) if data else None for name, data in objects.items()}
    with ExitStack() as exit_stack:
        teacher = None
        if request.teacher:
            teacher = exit_stack.enter_context(registry.store.publish_and_lock(request.teacher))
        job = Job(
            id=generate_id(),
            teacher=teacher.version if teacher else None,
            generation=live.generation if live else 0,
            by=by,
            **(digests | job_fields),
        )
        registry.jobs.submit_job(job, filter(None, objects.values()))
    return job


def load_training_request(
    registry: Registry, job: Job, teacher_directory: Path | None
) -> TrainingRequest:
    """Read the recipe and the rows of `job` from the store, and return them as a request.

    `teacher_directory` is a local copy of the job's teacher checkpoint, if it has one.
    """
    store = registry.store
    taxonomy_data = store.get_object(job.taxonomy) if job.taxonomy else None
    return TrainingRequest(
        recipe=Recipe.model_validate_json(store.get_object(job.recipe)),
        rows=deserialize_rows(store.get_object(job.data)),
        dev_rows=deserialize_rows(store.get_object(job.dev)) if job.dev else None,
        teacher=teacher_directory,
        unlabelled=deserialize_rows(store.get_object(job.unlabelled)) if job.unlabelled else (),
        corrections=deserialize_rows(store.get_object(job.corrections)) if job.corrections else (),
        parent=job.parent,
        taxonomy=Taxonomy.model_validate_json(taxonomy_data) if taxonomy_data else None,
        seed_rows=deserialize_rows(store.get_object(job.seed_labels)) if job.seed_labels else (),
    )
