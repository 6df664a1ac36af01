"""Promotion, rollback and pruning, against a real store, Redis and Kafka."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from slugline.errors import SluglineError
from slugline.evaluation.intervals import format_accuracy
from slugline.promotion.gate import CandidateRefusedError
from slugline.promotion.promotion import Promotion
from slugline.registry.release_log import ReleaseLog
from slugline_schemas.gate import Comparison
from slugline_schemas.jobs import Job
from slugline_schemas.releases import GateReport
from slugline_schemas.workers import ShadowRequest
from tests.support.deployment import wait_until
from tests.support.models import copy_modified_checkpoint, train_checkpoint
from tests.support.news import LABELS, make_headlines, replace_labels, write_tsv

ROWS = make_headlines(3000, noise=0.15)
SWAPPED_LABELS = {"sports": "finance", "finance": "sports"}


@pytest.fixture(scope="module")
def live_model(tmp_path_factory):
    return train_checkpoint(tmp_path_factory.mktemp("live") / "model", ROWS, "ngram")


@pytest.fixture
def train_and_publish(deployment, tmp_path):
    """Return a function that trains and publishes an n-gram model, and returns its version."""

    def publish_model(rows, *overrides, **options):
        output_directory = tmp_path / f"model-{len(list(tmp_path.glob('model-*')))}"
        return deployment.publish_checkpoint(
            train_checkpoint(output_directory, rows, "ngram", *overrides, **options)
        )

    return publish_model


def promote_version(deployment, version, **options):
    promotion = Promotion(deployment.registry, deployment.settings, version, "test", **options)
    return promotion.release_candidate(promotion.get_live_release())


def publish_copies(deployment, model, count):
    """Publish `count` copies of `model` under new versions, and return the versions."""
    directories = (deployment.directory / f"copy-{number}" for number in range(count))
    return [
        deployment.publish_checkpoint(copy_modified_checkpoint(model, directory, lambda _: None))
        for directory in directories
    ]


def test_a_worse_version_is_refused_an_equal_one_passes_and_history_lists_the_releases(
    deployment, live_model, train_and_publish
):
    first = deployment.run_cli("promote", live_model).stdout.strip()
    # The worse model scores well on its own held-out rows, whose labels are also swapped.
    worse, equal = (
        train_and_publish(replace_labels(ROWS, SWAPPED_LABELS)),
        train_and_publish(ROWS, "seed=1"),
    )
    (error_text,) = deployment.run_cli("promote", worse, expect_success=False).stderr.splitlines()[
        -1:
    ]
    for expected_text in (
        "less accurate",
        "'sports' loses recall",
        f"against {first}",
        "95% interval -",
    ):
        assert expected_text in error_text
    assert "would be promoted" in deployment.run_cli("promote", equal, "--dry-run").stdout
    assert deployment.get_status()["wanted"] == first
    process = deployment.run_cli("promote", equal, "--reason", "Spring \x1b[31m")
    assert (process.stdout, "95% interval" in process.stderr) == (f"{equal}\n", True)
    deployment.run_cli("promote", worse, "--force")
    deployment.run_cli("rollback", "--reason", "Sport is finance")
    history = json.loads(deployment.invoke_cli("history", "--json"))
    assert [(entry["version"], entry["action"], entry["forced"]) for entry in history[:3]] == [
        (equal, "rollback", False),
        (worse, "promote", True),
        (equal, "promote", False),
    ]
    held_out = deployment.registry.store.read_manifest(first)[0].metrics
    assert history[2]["comparison"]["against_accuracy"] == pytest.approx(held_out.accuracy)
    assert history[2]["comparison"]["rows"] == held_out.rows
    text = deployment.invoke_cli("history")
    for expected_text in ("promote --force, by ", "Sport is finance", "Spring \\x1b[31m", "Gate: "):
        assert expected_text in text


def test_a_label_change_must_be_accepted_and_still_passes_through_the_gate(
    deployment, train_and_publish
):
    rows_without_travel = [row for row in ROWS if row.labels != ("travel",)]
    promote_version(deployment, train_and_publish(rows_without_travel))
    wider, wider_but_worse = (
        train_and_publish(ROWS),
        train_and_publish(replace_labels(ROWS, SWAPPED_LABELS)),
    )
    error_text = deployment.run_cli("promote", wider, expect_success=False).stderr
    assert "adds ['travel']" in error_text
    assert "--accept-labels" in error_text
    with pytest.raises(CandidateRefusedError):
        promote_version(deployment, wider_but_worse, accept_labels=True)
    assert (
        "rows of its new labels" in deployment.run_cli("promote", wider, "--accept-labels").stderr
    )
    release = deployment.registry.release_log.read_latest_record()
    assert (release.added, release.removed, release.forced) == (["travel"], [], False)
    assert promote_version(
        deployment, train_and_publish(rows_without_travel), accept_labels=True
    ).removed == ["travel"]


def test_the_candidates_training_rows_are_excluded_from_evaluation(
    deployment, live_model, train_and_publish, tmp_path
):
    deployment.promote_checkpoint(live_model)
    unseen_rows = make_headlines(400, seed=9, noise=0.15)
    trained_on_all_rows = train_and_publish(ROWS, dev=make_headlines(200, seed=8, noise=0.15))
    assert (
        "--data FILE"
        in deployment.run_cli("promote", trained_on_all_rows, expect_success=False).stderr
    )
    deployment.run_cli(
        "promote",
        trained_on_all_rows,
        "--data",
        write_tsv(tmp_path / "a.tsv", unseen_rows + ROWS[:50]),
    )
    assert 390 <= deployment.registry.release_log.read_latest_record().comparison.rows <= 400


def test_promotion_fails_without_evaluation_rows(
    deployment, live_model, train_and_publish, tmp_path
):
    without_sources = shutil.copytree(
        live_model, tmp_path / "bare", ignore=shutil.ignore_patterns("sources")
    )
    deployment.promote_checkpoint(without_sources)
    with pytest.raises(SluglineError, match=r"none of .* held-out rows.*--data FILE"):
        promote_version(deployment, train_and_publish(make_headlines(600, seed=5)))


def test_the_baseline_is_the_rollback_target_if_the_live_version_is_corrupt(
    deployment, live_model, train_and_publish
):
    first = deployment.promote_checkpoint(live_model).version
    broken = promote_version(deployment, train_and_publish(ROWS, "seed=1")).version
    (deployment.directory / "store/checkpoints" / broken / "ngram.safetensors").write_bytes(b"cut")
    with pytest.raises(CandidateRefusedError):
        promote_version(deployment, train_and_publish(replace_labels(ROWS, SWAPPED_LABELS)))
    assert (
        promote_version(deployment, train_and_publish(ROWS, "seed=2")).comparison.against == first
    )


def test_promotion_fails_if_no_baseline_can_be_loaded(deployment, live_model, train_and_publish):
    live = deployment.promote_checkpoint(live_model).version
    (deployment.directory / "store/checkpoints" / live / "ngram.safetensors").write_bytes(b"cut")
    with pytest.raises(SluglineError, match=f"Cannot compare with {live}"):
        promote_version(deployment, train_and_publish(ROWS))


def test_small_accuracy_drops_of_retrainings_cannot_accumulate(deployment, live_model, monkeypatch):
    deployment.promote_checkpoint(live_model)
    comparison_fields = {
        "rows": 1000,
        "against_accuracy": 0.9,
        "accuracy": 0.897,
        "low": -1,
        "high": 1,
    }
    first, second, third = publish_copies(deployment, live_model, 3)
    report = GateReport.model_construct(comparison=Comparison(against=first, **comparison_fields))
    monkeypatch.setattr(Promotion, "evaluate_candidate", lambda *_: report)
    promote_version(deployment, first, retrained=True)
    with pytest.raises(SluglineError, match="may be worse") as error_info:
        promote_version(deployment, second, retrained=True)
    assert not isinstance(error_info.value, CandidateRefusedError)
    promote_version(deployment, second)
    assert promote_version(deployment, third, retrained=True).slipped == pytest.approx(0.003)


def test_one_concurrent_promotion_succeeds_and_the_others_report_the_conflict(
    deployment, live_model
):
    live = deployment.promote_checkpoint(live_model)

    def try_promotion(version):
        try:
            return Promotion(
                deployment.registry, deployment.settings, version, version
            ).release_candidate(live)
        except SluglineError as error:
            return str(error)

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(try_promotion, publish_copies(deployment, live_model, 6)))
    winner = deployment.registry.release_log.read_latest_record()
    outcomes.remove(winner)
    assert winner.generation == 2
    assert all(f"{winner.by} released {winner.version} meanwhile" in error for error in outcomes)


def test_promotion_creates_the_label_topics_that_workers_need(deployment, ngram_model):
    deployment.start_service("worker", worker__label_topics=True)
    wait_until(deployment.registry.deployment_state.list_workers)
    deployment.promote_checkpoint(ngram_model)
    topics = deployment.admin.list_topics().topics
    assert sum(name.startswith(f"{deployment.output_topic}.") for name in topics) == len(LABELS)


def test_a_rollback_needs_no_files_if_the_model_is_still_in_memory(
    deployment, ngram_model, two_label_model
):
    first = deployment.promote_checkpoint(ngram_model).version
    deployment.start_service("worker").wait_until_ready()
    deployment.registry.wait_until_served(deployment.promote_checkpoint(two_label_model), 30)
    for parent_path in ("store/checkpoints", f"cache/deployments/{deployment.group}"):
        (deployment.directory / parent_path / first / "ngram.safetensors").unlink()
    deployment.run_cli("rollback", "--wait")
    deployment.send_headlines(make_headlines(50))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {first}


def test_pruning_keeps_the_live_version_and_rollback_target_of_every_deployment(
    deployment, train_and_publish
):
    old, other_live, target, live, unused, newest = (
        train_and_publish(make_headlines(100, seed)) for seed in range(6)
    )
    store = deployment.registry.store
    for version in (old, target, live):
        promote_version(deployment, version, force=True)
    ReleaseLog(store, "other").append_promotion(
        other_live, store.read_manifest(other_live)[1], after=None, by="test"
    )
    listed = json.loads(deployment.invoke_cli("versions", "--json"))
    roles = [None, None, "live", "rollback target", "live of other", None]
    assert [entry["role"] for entry in listed] == roles
    metrics = listed[2]["metrics"]
    expected_text = format_accuracy(metrics["accuracy"], metrics["rows"])
    assert expected_text in deployment.invoke_cli("versions")
    dry_run_output = deployment.invoke_cli("prune", "--keep", 1, "--dry-run")
    assert dry_run_output == f"Would remove {unused}\nWould remove {old}\n"
    assert len(store.list_directory("checkpoints")) == 6
    deployment.invoke_cli("prune", "--keep", 1)
    kept = {other_live, target, live, newest}
    assert set(store.list_directory("checkpoints")) == kept
    sources = {
        digest for version in kept for digest in store.read_manifest(version)[0].provenance.sources
    }
    assert set(store.list_directory("objects")) == sources
    assert deployment.run_cli("rollback").stdout.strip() == target
    assert "pruned" in deployment.run_cli("rollback", expect_success=False).stderr
    assert deployment.get_status()["wanted"] == target


def test_pruning_keeps_what_a_shadow_run_or_a_queued_job_needs(deployment, train_and_publish):
    shadowed, teacher, parent, data_owner, live = (
        train_and_publish(make_headlines(100, seed)) for seed in range(5)
    )
    registry, store = deployment.registry, deployment.registry.store
    promote_version(deployment, live)
    sources = store.read_manifest(data_owner)[0].provenance
    source_fields = {"data": sources.data_sha256, "dev": None, "recipe": sources.recipe_sha256}
    job = Job(
        id="a" * 12,
        teacher=teacher,
        parent=parent,
        promote=False,
        by="test",
        **source_fields,
    )
    registry.jobs.submit_job(job)
    digest = store.read_manifest(shadowed)[1]
    request = ShadowRequest(id="b" * 12, version=shadowed, digest=digest, share=1, by="test")
    registry.deployment_state.renew_shadow_request(request, 60)
    deployment.invoke_cli("prune", "--keep", 1)
    assert set(store.list_directory("checkpoints")) == {shadowed, teacher, parent, live}
    assert job.sources <= set(store.list_directory("objects"))
