"""Slugline labels live news.

`Classifier(directory).classify(texts)` does so with no broker, and `Client` controls a deployment.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slugline.classifier.classifier import Classifier
    from slugline.client import Client

__all__ = ["Classifier", "Client"]
_MODULES_BY_NAME = {"Classifier": "slugline.classifier.classifier", "Client": "slugline.client"}

# These libraries contact their makers' servers unless a variable is set before they are imported.
# Every module that imports one imports this package first, and child processes inherit the values.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DISABLE_SAFETENSORS_CONVERSION="1",
)
# A program that imported one of them before Slugline has already read its variable.
if "onnxruntime" in sys.modules:
    sys.modules["onnxruntime"].disable_telemetry_events()
if "huggingface_hub.constants" in sys.modules:
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True


def __getattr__(name: str) -> Any:
    """Import a class on first use, so that a program loads only what it needs."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'slugline' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
