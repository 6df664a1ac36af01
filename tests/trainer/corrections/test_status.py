"""The status of corrections, and when a retraining is due."""

from datetime import timedelta
from itertools import count
from operator import itemgetter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline_schemas.corrections import (
    CorrectionBatch,
    RetrainingRound,
    StoredCorrection,
    decode_ranges,
    encode_ranges,
)
from slugline_schemas.fields import get_utc_now
from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from slugline_trainer.corrections.retraining import is_retraining_due
from slugline_trainer.corrections.states import CorrectionState
from slugline_trainer.corrections.status import CorrectionStatus, History, build_entries

A, B, C = (f"20270101-0000000{number}" for number in range(3))
MODEL_LABELS = ["sports", "finance"]
TITLE_NUMBERS = count()


def make_batch(*labels, title=None, **fields):
    """Return a correction for each of `labels`. Without `title`, each has a title of its own."""
    return CorrectionBatch(
        corrections=[
            StoredCorrection(title=title or f"x{next(TITLE_NUMBERS)}", label=[label], **fields)
            for label in labels
        ]
    )


def make_round(through, version, outcome="refused", new_indices=None):
    """Return a round. Without `new_indices`, it is as release 0.1.0 stored it."""
    fields = {"version": version, "outcome": outcome if version else None}
    return RetrainingRound(
        number=1,
        through=through,
        labels=MODEL_LABELS,
        job="a" * 12,
        new_indices=new_indices,
        **fields,
    )


def make_releases(*versions):
    return [SimpleNamespace(version=version) for version in versions]


def compute_correction_status(batches, rounds, releases, labels=MODEL_LABELS, **history_fields):
    """Return the status. By default, the live version has learned what its round included."""
    entries = build_entries(batches)
    through = max(
        (item.through for item in rounds if item.version == releases[-1].version), default=0
    )
    learned_rows = [entry.row for entry in entries if entry.batch_number <= through]
    history = History(labels, rounds, releases, **{"learned_rows": learned_rows} | history_fields)
    status = CorrectionStatus(history)
    status.add_entries(entries)
    return status


def count_by_status(status):
    """Return the counts of accepted, waiting, set-aside and unknown-label corrections."""
    states = ("accepted", "waiting", "set-aside", "unknown")
    return tuple(status.get_count(CorrectionState(state)) for state in states)


def list_states(status):
    """Return the state of each correction, in order of arrival."""
    states = {
        entry.correction_index: state.value
        for state in CorrectionState
        for entry in status.list_entries(state)
    }
    return [states[index] for index in range(len(states))]


@pytest.mark.parametrize(
    ("version", "releases", "expected"),
    [
        (B, make_releases(A, B), (2, 1, 0, 1)),
        (B, make_releases(A), (0, 1, 2, 1)),
        (B, make_releases(A, B, A), (0, 1, 2, 1)),
        (B, make_releases(A, B, A, B), (2, 1, 0, 1)),
        (B, make_releases(A, B, C), (0, 3, 0, 1)),
        (None, make_releases(A), (0, 3, 0, 1)),
    ],
    ids=["live", "refused", "withdrawn", "promoted again", "replaced by hand", "never evaluated"],
)
def test_a_correction_status_follows_the_version_trained_on_it(version, releases, expected):
    batches = [make_batch("sports", "FINANCE", "weather"), make_batch("sports")]
    assert (
        count_by_status(
            compute_correction_status(batches, [make_round(1, version)], releases, MODEL_LABELS)
        )
        == expected
    )


@pytest.mark.parametrize(
    ("releases", "expected"),
    [
        (make_releases(A), (0, 1, 0, 0)),
        (make_releases(A, B), (1, 0, 0, 0)),
        (make_releases(A, B, A), (0, 0, 1, 0)),
    ],
)
def test_corrections_of_a_held_round_wait_until_its_version_is_promoted(releases, expected):
    assert (
        count_by_status(
            compute_correction_status(
                [make_batch("sports")], [make_round(1, B, "held")], releases, MODEL_LABELS
            )
        )
        == expected
    )


def test_promoting_a_withdrawn_version_again_restores_its_corrections():
    rounds = [make_round(1, B, "promoted"), make_round(2, C, "promoted")]
    status = compute_correction_status(
        [make_batch("sports"), make_batch("sports")],
        rounds,
        make_releases(A, B, C, B, A, C),
        MODEL_LABELS,
    )
    assert count_by_status(status) == (2, 0, 0, 0)


def test_a_new_label_is_not_set_aside_by_a_round_that_excluded_it():
    status = compute_correction_status(
        [make_batch("sports", "weather")],
        [make_round(1, B)],
        make_releases(A),
        [*MODEL_LABELS, "weather"],
    )
    assert list_states(status) == ["set-aside", "waiting"]


def test_a_correction_that_waits_again_is_set_aside_if_its_second_round_is_refused():
    rounds = [
        make_round(1, B, "promoted", [(0, 1)]),
        make_round(1, "20270101-00000009", "refused", [(0, 1)]),
    ]
    batches = [make_batch("sports")]
    assert list_states(compute_correction_status(batches, rounds, make_releases(A, B, C))) == [
        "set-aside"
    ]
    assert list_states(compute_correction_status(batches, rounds, make_releases(A, B, C, B))) == [
        "accepted"
    ]


@pytest.mark.parametrize(
    ("partition", "delay_seconds", "expected"),
    [
        (0, -5, ["superseded", "waiting"]),
        (1, 5, ["superseded", "waiting"]),
        (1, -5, ["waiting", "superseded"]),
    ],
    ids=["slow clock", "another partition", "another partition was read late"],
)
def test_the_latest_correction_of_a_title_applies(partition, delay_seconds, expected):
    now = get_utc_now()
    sent_at = now + timedelta(seconds=delay_seconds)
    batches = [
        make_batch("sports", title="Rates rise", partition=0, sent_at=now),
        make_batch("finance", title="RATES  RISE", partition=partition, sent_at=sent_at),
    ]
    assert list_states(compute_correction_status(batches, [], make_releases(A))) == expected


@pytest.mark.parametrize(
    ("releases", "outcome", "expected"),
    [
        (make_releases(A, B), "held", ["accepted", "waiting"]),
        (make_releases(A, B), "refused", ["accepted", "set-aside"]),
        (make_releases(A, B, C), "promoted", ["superseded", "accepted"]),
    ],
)
def test_an_accepted_correction_applies_until_a_later_one_is_learned(releases, outcome, expected):
    batches = [make_batch(label, title="Rates rise") for label in MODEL_LABELS]
    rounds = [make_round(1, B, "promoted", [(0, 1)]), make_round(2, C, outcome, [(1, 2)])]
    assert list_states(compute_correction_status(batches, rounds, releases)) == expected


@pytest.mark.parametrize("first_label", MODEL_LABELS, ids=["duplicate", "different label"])
@pytest.mark.parametrize(
    ("releases", "outcome", "expected"),
    [
        (make_releases(A, B), "promoted", ["superseded", "accepted"]),
        (make_releases(A), "held", ["superseded", "waiting"]),
        (make_releases(A), "refused", ["set-aside", "set-aside"]),
        (make_releases(A, B, A), "promoted", ["set-aside", "set-aside"]),
    ],
    ids=["live", "held", "refused", "rolled back"],
)
def test_a_superseded_correction_does_not_replace_one_that_is_set_aside(
    first_label, releases, outcome, expected
):
    batches = [make_batch(label, title="Rates rise") for label in (first_label, "sports")]
    status = compute_correction_status(batches, [], make_releases(A))
    waiting = status.list_entries(CorrectionState.waiting)
    entries = waiting + status.list_superseded_entries(waiting)
    rounds = [make_round(2, B, outcome, encode_ranges(entry.correction_index for entry in entries))]
    assert list_states(compute_correction_status(batches, rounds, releases)) == expected


def test_a_correction_of_a_dev_row_is_never_accepted():
    status = compute_correction_status(
        [make_batch("sports", title="Rates rise")],
        [make_round(1, B, "promoted")],
        make_releases(A, B),
        dev_rows=[Row(1, "rates rise", ("finance",), body="The bank decided.")],
    )
    assert list_states(status) == ["dev-row"]


@given(st.sets(st.integers(0, 30)))
def test_index_ranges_round_trip(indices):
    assert decode_ranges(encode_ranges(indices)) == sorted(indices)


@given(
    st.lists(st.lists(st.sampled_from([*MODEL_LABELS, "weather"]), max_size=4), max_size=5),
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([None, B, C])), max_size=3),
)
def test_every_correction_has_exactly_one_status(labels, rounds):
    rounds = [
        make_round(through, version) for through, version in sorted(rounds, key=itemgetter(0))
    ]
    status = compute_correction_status(
        [
            make_batch(*batch_labels, title=f"t{index % 2}")
            for index, batch_labels in enumerate(labels)
        ],
        rounds,
        make_releases(A, B),
        MODEL_LABELS,
    )
    assert sum(map(status.get_count, CorrectionState)) == sum(map(len, labels))
    assert len(list_states(status)) == sum(map(len, labels))


@pytest.mark.parametrize(
    ("correction_count", "hours", "last_round_failed", "overrides", "expected_due"),
    [
        (3, 0, False, {}, True),
        (2, 1, False, {}, False),
        (1, 25, False, {}, True),
        (0, 25, False, {}, False),
        (3, 1, True, {}, False),
        (3, 25, True, {}, True),
        (9, 99, False, {"retrain_after": 0, "retrain_hours": 0}, False),
    ],
)
def test_retraining_is_due_by_count_or_by_time(
    correction_count, hours, last_round_failed, overrides, expected_due
):
    rounds = [make_round(1, None)] if last_round_failed else []
    status = compute_correction_status(
        [make_batch(*["sports"] * correction_count, "weather")],
        rounds,
        make_releases(A),
        MODEL_LABELS,
    )
    trainer_settings, now = (
        TrainerSettings(**{"retrain_after": 3} | overrides),
        get_utc_now() + timedelta(hours=hours),
    )
    assert (
        is_retraining_due(status, rounds[0] if last_round_failed else None, trainer_settings, now)
        == expected_due
    )


def test_a_retracted_correction_gives_way_to_the_one_before_it():
    batches = [
        make_batch("sports", title="x"),
        make_batch("finance", title="x", correction_id="second"),
        make_batch("finance", title="x", correction_id="second", retracted=True),
    ]
    status = CorrectionStatus(History(MODEL_LABELS, retracted_ids={"second"}))
    status.add_entries(build_entries(batches))
    (waiting,) = status.list_entries(CorrectionState.waiting)
    assert waiting.row.labels == ("sports",)
    assert sum(status.count_states().values()) == 2


def test_an_alias_applies_to_waiting_corrections_and_revives_no_refused_one():
    entries = [TaxonomyEntry(label="athletics", aliases=["sports"]), TaxonomyEntry(label="finance")]
    status = compute_correction_status(
        [make_batch("sports"), make_batch("Sports", "athletics", "weather")],
        [make_round(1, B)],
        make_releases(A, C),
        ["athletics", "finance"],
        taxonomy=Taxonomy(entries=entries),
    )
    assert list_states(status) == ["set-aside", "waiting", "waiting", "unknown"]
    waiting = status.list_entries(CorrectionState.waiting)
    assert [entry.row.labels for entry in waiting] == [("athletics",)] * 2
    assert waiting[0].correction.label == ["Sports"]


def test_a_correction_that_training_left_for_the_gate_is_not_counted_as_accepted():
    batches = [make_batch("sports", "finance")]
    left_out_row = build_entries(batches)[1].row
    status = compute_correction_status(
        batches,
        [make_round(1, B, "promoted")],
        make_releases(A, B),
        gate_evidence_rows=[left_out_row],
    )
    assert list_states(status) == ["accepted", "gate-evidence"]
    assert [entry.correction_index for entry in status.list_applied_entries()] == [0, 1]
