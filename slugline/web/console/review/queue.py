"""Giving each reviewer stories of their own, and recording their decisions."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

from slugline.errors import NotFoundError, ServiceUnavailableError, SluglineError
from slugline.registry.registry import Registry
from slugline.web.console.errors import ConflictError, ForbiddenError
from slugline.web.console.recent_results import RecentResult, RecentResults, compute_story_keys
from slugline.web.console.review.log import ReviewHistory, ReviewLog, get_label_keys
from slugline.web.console.review.priority import rank_results
from slugline.web.console.review.repeats import find_uncorrected_repeats
from slugline.web.console.review.suspect_rows import SuspectRowCache
from slugline_schemas.fields import generate_id, get_utc_now
from slugline_schemas.messages import Alternative
from slugline_schemas.reviews import (
    MAX_ITEM_POSITIONS,
    ResultPosition,
    ReviewEvent,
    ReviewItem,
    SuspectRows,
)

CLAIM_TTL_SECONDS = 120
CLAIM_BATCH_SIZE = 100
# An unanswered sample is offered to other reviewers for this long.
SAMPLE_LIFETIME = timedelta(days=1)

Source = Literal["results", "suspect_rows"]
Reason = Literal["sample", "priority", "suspect_row", "undone"]


class Candidate(NamedTuple):
    """A story that could be claimed. Its item is built only if it is."""

    story: int
    reason: Reason
    build_item: Callable[[], ReviewItem]


class ReviewQueue:
    """One deployment's queue. Any number of threads and consoles may use it at once.

    A story's id is its key in hexadecimal. A `holder` identifies one reviewer's browser tab.
    """

    def __init__(
        self,
        registry: Registry,
        results: RecentResults,
        sample_fraction: float,
        generator: random.Random | None = None,
    ) -> None:
        self.log = ReviewLog(registry.review_state.events)
        self.suspect_rows = SuspectRowCache(registry.review_state.suspect_rows)
        self._registry = registry
        self._state = registry.review_state
        self._results = results
        self._sample_fraction = sample_fraction
        self._generator = generator or random.Random()

    def renew_claims(self, holder: str, held: Sequence[str], skipped: Sequence[str]) -> list[str]:
        """Release `skipped`. Return those of `held` that are undecided and that no other holds."""
        self._state.release_names(skipped, holder)
        undecided = self.log.query_history(
            lambda history: [story for story in held if int(story, 16) not in history.decisions]
        )
        return self._state.claim_names(undecided, holder, CLAIM_TTL_SECONDS, len(undecided))

    def claim_stories(
        self, holder: str, source: Source, count: int, excluded: Collection[str]
    ) -> list[tuple[str, Reason, ReviewItem]]:
        """Claim up to `count` undecided stories that nobody else holds, other than `excluded`."""
        if count <= 0:
            return []
        if source == "results":
            candidates = self._iterate_result_candidates(count)
        else:
            candidates = self._iterate_row_candidates()
        claims: list[tuple[str, Reason, ReviewItem]] = []
        seen_ids = set(excluded)
        for batch in batched(candidates, CLAIM_BATCH_SIZE):
            candidates_by_id = {}
            for candidate in batch:
                if (story_id := _format_story_id(candidate.story)) not in seen_ids:
                    seen_ids.add(story_id)
                    candidates_by_id[story_id] = candidate
            for story_id in self._state.claim_names(
                list(candidates_by_id), holder, CLAIM_TTL_SECONDS, count - len(claims)
            ):
                candidate = candidates_by_id[story_id]
                claims.append((story_id, candidate.reason, candidate.build_item()))
            if len(claims) == count:
                break
        return claims

    def decide_story(self, item: ReviewItem, labels: list[str], by: str) -> int:
        """Record that the story of `item` has `labels`, and return the decision's number.

        A retry changes nothing, and the same labels for a later repeat extend the decision to it.
        Otherwise, raise `ConflictError` if the story is already decided.
        """
        (story,) = compute_story_keys([item.title])
        repeats = [result for result in self._results.list_predictions() if result.story == story]

        def build_event(history: ReviewHistory) -> ReviewEvent | int:
            event_id, positions = generate_id(), item.positions
            if decision := history.decisions.get(story):
                earlier = self._state.events.read_record(decision.number)
                covered_positions = history.list_covered_positions(story, earlier)
                is_covered = set(positions) <= set(covered_positions)
                if decision.label_keys != get_label_keys(labels) or (
                    is_covered and earlier.by != by
                ):
                    raise ConflictError(
                        f"{earlier.by} has already labelled this story {', '.join(earlier.labels)} "
                        f"(decision {decision.number}). To change that, undo it first."
                    )
                if is_covered:
                    return decision.number
                # With the same id, one undo retracts both corrections.
                event_id, positions = earlier.id, [*positions, *covered_positions]
            whole_item = item.model_copy(update={"positions": _merge_positions(positions, repeats)})
            return ReviewEvent(action="decide", id=event_id, item=whole_item, labels=labels, by=by)

        return self._append_event(build_event)

    def undo_decision(
        self, number: int, by: str, *, may_undo_others: bool
    ) -> tuple[str, ReviewItem]:
        """Withdraw decision `number`, and return the id and item of its story, now undecided."""
        events = self._state.events
        event = events.read_record(number) if 0 < number <= events.get_last_number() else None
        if event is None or event.action != "decide":
            raise NotFoundError(f"There is no decision {number}.")
        if event.by != by and not may_undo_others:
            raise ForbiddenError(f"Only {event.by} or an admin may undo decision {number}.")
        (story,) = compute_story_keys([event.item.title])

        def build_event(history: ReviewHistory) -> ReviewEvent:
            decision = history.decisions.get(story)
            if decision is None or decision.number != number:
                raise ConflictError(f"Decision {number} is already undone.")
            positions = history.list_covered_positions(story, event)
            item = event.item.model_copy(update={"positions": positions})
            changes = {"action": "undo", "item": item, "by": by, "at": get_utc_now()}
            return event.model_copy(update=changes)

        self._append_event(build_event)
        return _format_story_id(story), event.item

    def extend_decisions(self, labels: Sequence[str]) -> bool:
        """Apply each recent decision to its story's later results. Return whether there were any.

        A decision with a label that is not among the live version's `labels` is not extended.
        """
        results, label_keys = self._results.list_predictions(), get_label_keys(labels)
        repeats_by_story = self.log.query_history(
            lambda history: find_uncorrected_repeats(history, results, label_keys)
        )

        def build_event(story: int, history: ReviewHistory) -> ReviewEvent | int:
            repeats = find_uncorrected_repeats(history, repeats_by_story[story], label_keys)
            if not repeats:  # another console was first, or the decision is undone
                return history.event_count
            decision = self._state.events.read_record(history.decisions[story].number)
            changes = {"action": "repeat", "item": build_item(repeats[story]), "at": get_utc_now()}
            return decision.model_copy(update=changes)

        for story in repeats_by_story:
            self._append_event(partial(build_event, story))
        return bool(repeats_by_story)

    def replace_suspect_rows(self, rows: SuspectRows) -> None:
        """Make `rows` the items of the source `suspect_rows`."""
        self._check_store()
        self._state.suspect_rows.append_record(rows)

    def _append_event(self, build_event: Callable[[ReviewHistory], ReviewEvent | int]) -> int:
        self._check_store()
        return self.log.append_event(build_event)

    def _check_store(self) -> None:
        """Raise `StoreMismatchError` for an unmounted store, whose writes would be lost."""
        with suppress(ServiceUnavailableError):  # a decision is accepted while Redis is down
            self._registry.require_matching_store()

    def _iterate_result_candidates(self, count: int) -> Iterator[Candidate]:
        """Draw the random share of `count`. Yield unanswered samples, then stories by priority."""
        results = self._results.list_predictions()
        self._draw_samples(results, self._generator.binomialvariate(count, self._sample_fraction))
        samples, undecided = self.log.query_history(
            lambda history: (
                history.list_unanswered_samples(get_utc_now() - SAMPLE_LIFETIME),
                [result for result in results if result.story not in history.decisions],
            )
        )
        repeats: dict[int, list[RecentResult]] = defaultdict(list)
        for result in undecided:
            repeats[result.story].append(result)
        for sample in samples:
            read_item = partial(
                self._read_sample_item, sample.number, repeats.get(sample.story, [])
            )
            yield Candidate(sample.story, "sample", read_item)
        stories = list(repeats.values())
        for index in rank_results([story_results[-1] for story_results in stories]):
            story_results = stories[index]
            yield Candidate(story_results[0].story, "priority", partial(build_item, story_results))

    def _iterate_row_candidates(self) -> Iterator[Candidate]:
        """Yield the undecided suspect rows, worst first."""
        rows = self.suspect_rows.read_items()
        stories = self.log.query_history(
            lambda history: [story for story in rows if story not in history.decisions]
        )
        for story in stories:
            yield Candidate(story, "suspect_row", rows[story].model_copy)

    def _draw_samples(self, results: list[RecentResult], count: int) -> None:
        """Record `count` of `results` as samples, uniformly and without replacement.

        They are of the latest result's version while it has any left. Otherwise a new version
        would get few samples until it had filled the window, which takes days on a slow feed.
        """
        if not count:
            return
        unsampled = self.log.query_history(
            lambda history: [
                result
                for result in results
                if (result.story, result.partition, result.offset) not in history.sampled_results
            ]
        )
        population = [item for item in unsampled if item.version == results[-1].version]
        population = population or unsampled
        for result in self._generator.sample(population, min(count, len(population))):
            item = build_item([result])
            event = ReviewEvent(action="sample", id=generate_id(), item=item, by="console")
            self._check_store()
            self._state.events.append_record(event)

    def _read_sample_item(self, number: int, repeats: list[RecentResult]) -> ReviewItem:
        item = self._state.events.read_record(number).item
        return item.model_copy(update={"positions": _merge_positions(item.positions, repeats)})


def build_item(repeats: Sequence[RecentResult]) -> ReviewItem:
    """Return the item that shows the last of `repeats`, which are the results of one story."""
    result = repeats[-1]
    return ReviewItem(
        title=result.title,
        labels=list(result.labels),
        confidence=result.confidence,
        alternatives=[
            Alternative(label=label, confidence=confidence)
            for label, confidence in result.alternatives
        ],
        uncertain=result.uncertain,
        version=result.version,
        positions=_merge_positions([], repeats),
    )


def resolve_labels(
    names: Iterable[str], labels: Sequence[str], *, is_multi_label: bool
) -> list[str]:
    """Return the distinct `names` as the model's `labels` spell them, or raise `SluglineError`."""
    labels_by_key = {get_label_keys([label]): label for label in labels}
    resolved: dict[str, None] = {}
    for name in names:
        label = name if name in labels else labels_by_key.get(get_label_keys([name]))
        if label is None:
            raise SluglineError(f"The live version has no label {name!r}. Choose another.")
        resolved[label] = None
    if len(resolved) > 1 and not is_multi_label:
        raise SluglineError(f"The live version gives one label; got {len(resolved)}. Choose one.")
    return list(resolved)


def _format_story_id(story: int) -> str:
    return f"{story:016x}"


def _merge_positions(
    positions: Sequence[ResultPosition], repeats: Sequence[RecentResult]
) -> list[ResultPosition]:
    """Return `positions` and those of the latest `repeats`, up to `MAX_ITEM_POSITIONS`."""
    latest_positions = [
        ResultPosition(partition=result.partition, offset=result.offset)
        for result in reversed(repeats[-MAX_ITEM_POSITIONS:])
    ]
    return list(dict.fromkeys([*positions, *latest_positions]))[:MAX_ITEM_POSITIONS]
