"""Importing the libraries of the `words` extra, which only some recipes need."""

import warnings
from importlib import import_module
from types import ModuleType

from slugline.errors import SluglineError


def import_optional_module(name: str) -> ModuleType:
    """Return the module `name`. If it is absent, raise `SluglineError` saying how to add it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module(name)
    except ImportError:
        raise SluglineError(
            f"This recipe needs {name} to train. In the checkout, run `pip install '.[words]'`."
        ) from None
