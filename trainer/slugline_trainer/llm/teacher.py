"""Labelling rows with an LLM, for `train` or for a queued job."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson
import structlog

from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.registry.store import Store, compute_digest
from slugline.settings import LlmSettings, Settings
from slugline.tables.rows import Row
from slugline_schemas.jobs import LlmRequest
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.data.taxonomy import needs_pseudo_labels
from slugline_trainer.llm.answer_cache import Answer, AnswerCache
from slugline_trainer.llm.chat_client import ChatClient, RequestRejectedError
from slugline_trainer.llm.prompt import LabellingPrompt
from slugline_trainer.recipe import TrainingRequest

# With this many unlabelled rows in sequence, the fault is in the endpoint and not in the rows.
MAX_CONSECUTIVE_FAILURES = 10
PROGRESS_INTERVAL_SECONDS = 0.5

log = structlog.get_logger()


class _RowOutcome(NamedTuple):
    """The result for one row. `response` describes what the endpoint sent, if it was asked."""

    cache_key: str
    label: str | None
    response: str | None = None


@dataclass(frozen=True)
class LlmTeacher:
    """The `SeedLabeller` that asks the model of `settings` about each row that `cache` lacks."""

    settings: LlmSettings
    taxonomy: Taxonomy
    cache: AnswerCache
    progress: Progress
    with_bodies: bool = True

    @property
    def name(self) -> str:
        """The model's name."""
        return self.settings.model or ""

    @property
    def budget(self) -> int:
        """The most rows that are labelled, whether by a request or from the cache."""
        return self.settings.budget

    def label_rows(self, rows: Sequence[Row], labels: Sequence[str]) -> list[str | None]:
        """Return one of `labels` for each of `rows`, or None if the LLM gave none of them.

        Rows are sent in order, and those beyond `budget` get None. This blocks, and raises
        `SluglineError` if the endpoint fails or keeps giving no label.
        """
        prompt = LabellingPrompt(self.taxonomy, labels, with_bodies=self.with_bodies)
        client = ChatClient(self.settings)
        with ThreadPoolExecutor(self.settings.concurrency) as executor:
            try:
                futures = [
                    executor.submit(self._label_row, row, prompt, client)
                    for row in rows[: self.budget]
                ]
                outcomes = self._collect_outcomes(futures)
            finally:  # Requests in flight are awaited, so that their answers are cached.
                client.cancel_requests()
                executor.shutdown(cancel_futures=True)
        row_labels = [outcome.label for outcome in outcomes]
        if len(outcomes) < len(futures) or (outcomes and not any(row_labels)):
            self._remove_invalid_answers(futures)
            raise SluglineError(
                f"The LLM {self.name!r} gave no label of the taxonomy for several rows in "
                f"sequence; the last response was {outcomes[-1].response or 'cached'}. Check "
                "llm.model, or set llm.budget to 0."
            )
        log.info(
            "The LLM has labelled its rows",
            model=self.name,
            rows=len(outcomes),
            cached=sum(outcome.response is None for outcome in outcomes),
            without_label=row_labels.count(None),
        )
        return row_labels + [None] * (len(rows) - len(outcomes))

    def _collect_outcomes(self, futures: Sequence[Future[_RowOutcome]]) -> list[_RowOutcome]:
        """Return the results of `futures` in order, ending early at `MAX_CONSECUTIVE_FAILURES`."""
        outcomes: list[_RowOutcome] = []
        failure_count = 0
        for future in futures:
            # Reporting raises if the job is cancelled, so it continues during a long wait.
            is_done = False
            while not is_done:
                self.progress.report("Asking the LLM", len(outcomes), len(futures))
                is_done = bool(wait([future], PROGRESS_INTERVAL_SECONDS).done)
            outcomes.append(future.result())
            failure_count = 0 if outcomes[-1].label else failure_count + 1
            if failure_count == MAX_CONSECUTIVE_FAILURES:
                break
        return outcomes

    def _label_row(self, row: Row, prompt: LabellingPrompt, client: ChatClient) -> _RowOutcome:
        """Return the cached answer for `row`, or else request one and cache it."""
        messages = prompt.build_messages(row)
        key = compute_digest(orjson.dumps([self.settings.url_sha256, self.name, messages]))
        if answer := self.cache.find_answer(key):
            return _RowOutcome(key, answer.label)
        try:
            reply = client.complete_chat(messages, prompt.schema)
        except RequestRejectedError as error:
            # This is not cached, because some providers also report an empty account in this way.
            return _RowOutcome(key, None, str(error))
        label = prompt.parse_reply(reply)
        self.cache.save_answer(key, Answer(label=label))
        return _RowOutcome(key, label, client.quote_response(reply))

    def _remove_invalid_answers(self, futures: Sequence[Future[_RowOutcome]]) -> None:
        """Remove the answers that have no label, so that a repaired endpoint is asked again."""
        for future in futures:
            if not (future.cancelled() or future.exception() or future.result().label):
                self.cache.remove_answer(future.result().cache_key)


def attach_llm_teacher(
    request: TrainingRequest,
    llm_request: LlmRequest | None,
    settings: Settings,
    progress: Progress,
    shared_store: Store | None = None,
) -> TrainingRequest:
    """Return `request` with the teacher that `llm_request` asks for, or unchanged if that is None.

    Answers are cached in `settings.cache_dir`, and in any `shared_store` for other hosts. The URL
    and the key come only from `settings`. Raise `SluglineError` if they are of another endpoint.
    """
    if not (llm_request and request.taxonomy):
        return request
    if llm_request.url_sha256 != settings.llm.url_sha256:
        raise SluglineError(
            "The job was submitted with an llm.url that this trainer does not have. Give the "
            "trainer the same llm.url, or submit the job with llm.budget set to 0."
        )
    teacher = LlmTeacher(
        settings.llm.model_copy(update={"model": llm_request.model, "budget": llm_request.budget}),
        request.taxonomy,
        AnswerCache([Store(str(settings.cache_dir)), *filter(None, [shared_store])]),
        progress,
        request.recipe.body,
    )
    return replace(request, seed_labeller=teacher)


def build_llm_request(request: TrainingRequest, settings: LlmSettings) -> LlmRequest | None:
    """Return what `settings` ask of an LLM, or None if they or `request` have no use for one."""
    if not (settings.url and settings.model and settings.budget and needs_pseudo_labels(request)):
        return None
    return LlmRequest(url_sha256=settings.url_sha256, model=settings.model, budget=settings.budget)
