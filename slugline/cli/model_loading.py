"""Resolving a model reference, which is either a checkpoint directory or a version in the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.routing.label_tables import apply_label_tables
from slugline.settings import Settings
from slugline_schemas.fields import is_version


@contextmanager
def open_checkpoint_directory(reference: str, settings: Settings) -> Iterator[Path]:
    """Yield a local directory with the checkpoint, downloading it if `reference` is a version.

    Raise `SluglineError` if `reference` is neither a directory nor a version.
    """
    if Path(reference).is_dir():
        yield Path(reference)
    elif is_version(reference):
        from slugline.registry.store import Store

        with Store(settings.store.url).open_checkpoint(reference, settings.cache_dir) as directory:
            yield directory
    else:
        raise SluglineError(
            f"{reference!r} is neither a directory nor a version. Give the directory that "
            "`slugline train` wrote, or the version that `slugline publish` printed."
        )


def load_classifier(reference: str, settings: Settings) -> Classifier:
    """Load a directory or a version, with the workers' device, threads and thresholds."""
    worker = settings.worker
    with open_checkpoint_directory(reference, settings) as directory:
        classifier = Classifier(
            directory, device=worker.device, threads=worker.threads, max_loss=worker.max_loss
        )
    return apply_label_tables(classifier, worker.labels)
