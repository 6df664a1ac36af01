"""Tuning Python's cyclic garbage collector for streams of short-lived records."""

import gc
import sys
import time
from weakref import WeakSet

# This exceeds the number of containers in the batches in flight, nearly all of which are freed by
# reference counting.
YOUNG_GENERATION_THRESHOLD = 200_000
FULL_COLLECTION_INTERVAL_SECONDS = 300

_tracked_models: WeakSet[object] = WeakSet()


def reduce_collection_frequency() -> None:
    """Raise the collector's thresholds for this process.

    With the default thresholds, it traverses each batch several times, which takes a quarter of
    the worker loop's time.
    """
    gc.set_threshold(YOUNG_GENERATION_THRESHOLD, 2, 5)


def track_model(model: object) -> None:
    """Count `model` among the models in memory until it is freed."""
    _tracked_models.add(model)


class GarbageCollector:
    """Collects garbage by time and by the number of models, as well as by the number of objects.

    A client library's exception leaves a reference cycle that holds every calling frame. A few
    such objects can hold a whole batch or model, far below `YOUNG_GENERATION_THRESHOLD`.
    """

    def __init__(self) -> None:
        self._full_collection_at = time.monotonic()
        self._frozen_module_count = 0

    def freeze_imported_objects(self) -> None:
        """Exclude all current objects from collections, if the number of modules has doubled.

        Call it after loading a model. With torch imported, a full collection would otherwise pause
        the process for a third of a second. A frozen model is still freed by reference counting.
        """
        if len(sys.modules) > 2 * self._frozen_module_count:
            self._frozen_module_count = len(sys.modules)
            gc.collect()
            gc.freeze()

    def collect_garbage(self, max_model_count: int) -> None:
        """Collect the young objects, which is quick. Call it about once a second.

        A full collection pauses the process for longer, so it runs only if there are more than
        `max_model_count` tracked models, and every `FULL_COLLECTION_INTERVAL_SECONDS`.
        """
        gc.collect(1)
        now = time.monotonic()
        is_due = now - self._full_collection_at > FULL_COLLECTION_INTERVAL_SECONDS
        if is_due or len(_tracked_models) > max_model_count:
            gc.collect()
            self._full_collection_at = now
            self.freeze_imported_objects()  # a later model may be the first that needs torch
