"""The cache of an LLM's answers, by which a resumed or repeated training sends no row again."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import structlog
from pydantic import ValidationError

from slugline.errors import ServiceUnavailableError
from slugline.registry.store import Store
from slugline_schemas.fields import Contract

CACHE_DIRECTORY = "llm-answers"

log = structlog.get_logger()


class Answer(Contract):
    """An LLM's answer to one request. `label` is None if the reply named no valid label."""

    format: Literal[1] = 1
    label: str | None


class AnswerCache:
    """Keeps each answer in all of `stores`, under the hash of its request.

    A store that fails is skipped, so that an outage does not end a training.
    """

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores

    def find_answer(self, key: str) -> Answer | None:
        """Return the first readable copy of the answer, or None."""
        for store in self._stores:
            with suppress(FileNotFoundError, ServiceUnavailableError, ValidationError):
                return Answer.model_validate_json(store.read_file(_get_path(key)))
        return None

    def save_answer(self, key: str, answer: Answer) -> None:
        """Write `answer` to each store. Raise `ServiceUnavailableError` if all of them fail."""
        errors = []
        for store in self._stores:
            try:
                store.write_file(_get_path(key), answer.model_dump_json().encode())
            except ServiceUnavailableError as error:
                errors.append(error)
        if len(errors) == len(self._stores):
            raise errors[0]
        if errors:
            log.warning("Cannot store a copy of the LLM's answer", cause=str(errors[0]))

    def remove_answer(self, key: str) -> None:
        """Remove the answer from each store that has it."""
        for store in self._stores:
            with suppress(ServiceUnavailableError):
                store.remove_file(_get_path(key))


def _get_path(key: str) -> str:
    return f"{CACHE_DIRECTORY}/{key}.json"
