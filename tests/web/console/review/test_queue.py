"""The review queue and its estimate of accuracy, on a real Redis and a store."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from slugline.errors import NotFoundError
from slugline.registry.registry import Registry
from slugline.settings import Settings
from slugline.web.console.errors import ConflictError, ForbiddenError
from slugline.web.console.recent_results import RecentResults
from slugline.web.console.review.log import MAX_VERSION_SAMPLES, ReviewHistory
from slugline.web.console.review.queue import ReviewQueue, build_item
from slugline.web.console.review.repeats import DECISION_LIFETIME, find_uncorrected_repeats
from slugline_schemas.fields import generate_id, get_utc_now
from slugline_schemas.reviews import MAX_ITEM_POSITIONS, ReviewEvent
from tests.support.console import VERSION, build_recent_result


@pytest.fixture
def create_queue(stack, tmp_path):
    """Return a function that creates one more console's queue of the same deployment."""
    redis = {"url": stack.redis.url}
    settings = Settings(deployment=generate_id(), redis=redis, store={"url": str(tmp_path)})

    def create(results, sample_fraction=0):
        recent_results = RecentResults()
        recent_results.add_results(results)
        return ReviewQueue(Registry(settings), recent_results, sample_fraction, random.Random(0))

    return create


def build_stories(count):
    return [build_recent_result(index, f"Story {index}") for index in range(count)]


def test_a_repeated_story_is_shown_once_and_not_again_after_its_decision(create_queue):
    titles = ["Rates rise again", "UPDATE 1-Rates rise again", "RATES RISE AGAIN", "Cup final"]
    results = [build_recent_result(*item) for item in enumerate(titles)]
    results.append(build_recent_result(4, "Sent again", corrected=True))
    queue = create_queue(results)
    items = [item for _, _, item in queue.claim_stories("tab", "results", 9, [])]
    assert sorted(len(item.positions) for item in items) == [1, 3]
    queue.decide_story(build_item(results[:1]), ["finance"], "editor-1")
    restarted_queue = create_queue(results)
    claims = restarted_queue.claim_stories("tab", "results", 9, [])
    assert [item.title for _, _, item in claims] == ["Cup final"]


def test_concurrent_reviewers_on_two_consoles_get_different_stories(create_queue):
    results = build_stories(250)
    queues = [create_queue(results, 0.5), create_queue(results, 0.5)]

    def claim_stories(index):
        return queues[index % 2].claim_stories(f"tab {index}", "results", 10, [])

    with ThreadPoolExecutor(4) as executor:
        stories = [
            claim[0] for claims in executor.map(claim_stories, range(26)) for claim in claims
        ]
    assert len(stories) == len(set(stories)) == 250


def test_a_skipped_story_goes_to_another_reviewer(create_queue):
    queue = create_queue(build_stories(1))
    ((story, _, _),) = queue.claim_stories("first", "results", 1, [])
    assert queue.renew_claims("first", [story], []) == [story]
    assert queue.claim_stories("second", "results", 1, []) == []
    queue.renew_claims("first", [], [story])
    assert queue.claim_stories("first", "results", 1, [story]) == []
    assert queue.claim_stories("second", "results", 1, [])[0][0] == story
    assert queue.renew_claims("first", [story], []) == []


def test_one_decision_stands_until_its_author_or_an_admin_undoes_it(create_queue):
    results = build_stories(1)
    first, second, item = create_queue(results), create_queue(results), build_item(results)
    number = first.decide_story(item, ["finance"], "editor-1")
    assert second.decide_story(item, ["finance"], "editor-1") == number  # a retry
    with pytest.raises(ConflictError, match="editor-1"):
        second.decide_story(item, ["travel"], "editor-2")
    with pytest.raises(ForbiddenError):
        second.undo_decision(number, "editor-2", may_undo_others=False)
    second.undo_decision(number, "admin-1", may_undo_others=True)
    first.decide_story(item, ["travel"], "editor-2")
    with pytest.raises(ConflictError, match="already undone"):
        first.undo_decision(number, "editor-1", may_undo_others=False)
    for other_number in (0, number + 1, 99):
        with pytest.raises(NotFoundError):
            first.undo_decision(other_number, "editor-1", may_undo_others=False)


def test_the_same_labels_for_a_later_repeat_extend_the_decision(create_queue):
    first, repeat = (build_recent_result(offset, "Rates rise again") for offset in range(2))
    queue = create_queue([])
    queue.decide_story(build_item([first]), ["finance"], "editor-1")
    number = queue.decide_story(build_item([repeat]), ["finance"], "editor-2")
    _, item = queue.undo_decision(number, "editor-2", may_undo_others=False)
    assert {position.offset for position in item.positions} == {0, 1}


def test_later_repeats_are_corrected_once_and_are_restored_by_the_undo(create_queue):
    labels = ["finance", "sports"]
    first, *repeats = (build_recent_result(offset, "Rates rise again") for offset in range(4))
    repeats[0] = repeats[0]._replace(labels=("finance",))
    number = create_queue([]).decide_story(build_item([first]), ["finance"], "editor-1")
    queue, other_queue = create_queue([first, *repeats]), create_queue([first, *repeats])
    assert not queue.extend_decisions(["money", "sports"])  # the live version has no such label
    assert queue.extend_decisions(labels)
    assert not other_queue.extend_decisions(labels)
    other_queue.undo_decision(number, "editor-1", may_undo_others=False)
    assert not queue.extend_decisions(labels)
    assert [
        (event.action, sorted(position.offset for position in event.item.positions))
        for event in queue._state.events.read_records_after(number)
    ] == [("repeat", [2, 3]), ("undo", [0, 2, 3])]


def test_a_decision_covers_a_limited_number_of_repeats_for_a_limited_time():
    results = [build_recent_result(offset, "Rates rise again") for offset in range(150)]
    (decision,) = build_events(results[:1], "finance")
    expired = decision.model_copy(update={"at": get_utc_now() - 2 * DECISION_LIFETIME})
    for event, expected_count in [(decision, MAX_ITEM_POSITIONS - 1), (expired, 0)]:
        history = ReviewHistory()
        history.apply_events([event])
        repeats = find_uncorrected_repeats(history, results, frozenset({"finance"}))
        assert sum(map(len, repeats.values())) == expected_count


def test_a_new_version_gets_the_samples_although_it_has_few_of_the_results(create_queue):
    results, version = build_stories(500), "20270102-0123abcd"
    results[-20:] = [result._replace(version=version) for result in results[-20:]]
    claims = create_queue(results, 1).claim_stories("tab", "results", 10, [])
    assert [(reason, item.version) for _, reason, item in claims] == [("sample", version)] * 10


def test_the_estimate_is_unbiased_although_the_errors_are_reviewed_first(create_queue):
    # 30% are wrong, and they are the least confident, so the undecided rest is soon all correct.
    results = [
        result._replace(confidence=0.5, labels=("travel",)) if result.offset % 10 < 3 else result
        for result in build_stories(400)
    ]
    queue = create_queue(results, 0.4)
    for _ in range(35):
        for _, _, item in queue.claim_stories("tab", "results", 10, []):
            queue.decide_story(item, ["sports"], "editor-1")
    (estimate,) = create_queue([]).log.query_history(ReviewHistory.estimate_versions)
    assert estimate.reviewed == pytest.approx(0.4 * 350, abs=25)
    assert estimate.low < 0.7 < estimate.high < estimate.low + 0.18


def build_events(results, label=None, action="decide"):
    """Return a sample of each of `results` or, with `label`, a decision or an undo."""
    fields = {"action": action, "labels": [label]} if label else {"action": "sample"}
    return [
        ReviewEvent(id=generate_id(), item=build_item([result]), by="editor-1", **fields)
        for result in results
    ]


def test_unanswered_samples_widen_the_interval_and_an_undo_reopens_one():
    history, results = ReviewHistory(), build_stories(60)
    history.apply_events(build_events(results * 2) + build_events(results[:30], "sports"))
    (estimate,) = history.estimate_versions()
    assert (estimate.accuracy, estimate.reviewed, estimate.unanswered) == (1, 30, 30)
    assert estimate.low < 0.5
    history.apply_events(build_events(results[:1], "sports", "undo"))
    assert history.estimate_versions()[0].accuracy is None  # 29 reviews are too few


def test_each_version_is_judged_on_its_own_latest_samples():
    history, results = ReviewHistory(), build_stories(MAX_VERSION_SAMPLES + 90)
    other_results = [result._replace(version="20270102-0123abcd") for result in results[:40]]
    history.apply_events(build_events(other_results + results[40:]))
    history.apply_events(
        build_events(results[:90], "travel") + build_events(results[90:], "sports")
    )
    latest, other = history.estimate_versions()
    assert (latest.version, latest.accuracy, latest.reviewed) == (VERSION, 1, MAX_VERSION_SAMPLES)
    assert (other.accuracy, other.is_below(0.8), latest.is_below(0.8)) == (0, True, False)
