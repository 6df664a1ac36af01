"""The desired release's manifest and classifier, each loaded when it is first needed."""

import threading
from functools import lru_cache
from typing import Any

from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.registry.registry import Registry
from slugline.serving.model_cache import ModelCache
from slugline.settings import Settings
from slugline_schemas.manifest import Manifest
from slugline_schemas.releases import Release


class LiveModel:
    """Follows the desired release. Its methods raise `SluglineError` if there is none."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        # On the CPU, it takes no GPU memory from a worker on this host.
        worker = settings.worker.model_copy(update={"device": "cpu"})
        self._model_cache = ModelCache(
            registry.store, settings.model_copy(update={"worker": worker})
        )
        self._read_manifest = lru_cache(maxsize=2)(registry.store.read_manifest)
        self._classifier: Classifier | None = None
        self._lock = threading.Lock()

    def get_manifest(self) -> Manifest:
        """Return the manifest of the desired release."""
        return self._read_manifest(self._require_release().version)[0]

    def explain_text(self, text: str) -> dict[str, Any]:
        """Return the result for `text`, with `attributions`. Blocks while a new release loads."""
        release = self._require_release()
        with self._lock:
            if self._classifier is None or self._classifier.version != release.version:
                self._classifier = None  # so that two models are never in memory
                self._classifier = self._model_cache.load_classifier(release)
            (result,) = self._classifier.classify([text])
            (attributions,) = self._classifier.explain([text])
        return result | {"attributions": attributions}

    def _require_release(self) -> Release:
        release = self._registry.get_desired_release()
        if release is None:
            raise SluglineError("No version is live. Promote one first.")
        return release
