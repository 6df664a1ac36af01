"""Importing the libraries of the `words` extra."""

import sys

import pytest

from slugline.errors import SluglineError
from slugline_trainer.methods.optional_dependencies import import_optional_module


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tomotopy", None)
    with pytest.raises(SluglineError, match=r"\.\[words\]"):
        import_optional_module("tomotopy")
