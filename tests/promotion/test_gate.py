"""The gate on small trained models in a directory store."""

import itertools
import shutil

import pytest

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import format_comparison
from slugline.progress import Progress
from slugline.promotion.gate import CandidateRefusedError, Gate
from slugline.registry.store import Store
from slugline.tables.rows import Row
from slugline.tables.serialization import serialize_rows
from slugline_schemas.manifest import ModelSpec, Provenance
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, replace_labels

ROWS = make_headlines(1500, noise=0.15)
UNSEEN_ROWS = make_headlines(500, seed=7, noise=0.15)
SWAPPED_LABELS = {"sports": "travel", "travel": "sports"}


@pytest.fixture(scope="module")
def train_model(tmp_path_factory):
    def train(rows, *overrides, **options):
        output_directory = tmp_path_factory.mktemp("gate") / "model"
        return train_checkpoint(output_directory, rows, "ngram", *overrides, **options)

    return train


@pytest.fixture(scope="module")
def live_model(train_model):
    return train_model(ROWS)


@pytest.fixture
def apply_gate(tmp_path):
    store = Store(str(tmp_path / "store"))

    def apply(candidate, baseline, user_rows=()):
        for directory in (candidate, baseline):
            store.publish_checkpoint(directory)
        gate = Gate(store, Classifier(candidate), Classifier(baseline), Progress())
        return gate.apply_rules(user_rows, retrained=False)

    return apply


def copy_as_imported(source, directory, dev_rows):
    """Copy a checkpoint with the provenance that `import` writes, and return `directory`."""
    manifest = checkpoint.verify_checkpoint(source)
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("sources"))
    held_out_digest = checkpoint.save_source(directory, serialize_rows(dev_rows))
    model = ModelSpec(**{name: getattr(manifest, name) for name in ModelSpec.model_fields})
    provenance = Provenance(recipe={"imported": "model"}, held_out_sha256=held_out_digest)
    checkpoint.write_manifest(directory, model, None, provenance)
    return directory


def test_a_retraining_on_more_data_passes_and_its_worst_label_is_shown(
    apply_gate, train_model, live_model
):
    candidate = train_model(make_headlines(3000, noise=0.15), "seed=1")
    comparison = apply_gate(candidate, live_model)
    assert comparison.rows == checkpoint.verify_checkpoint(live_model).metrics.rows
    assert f"worst label {comparison.worst_label.label!r}" in format_comparison(comparison)


def test_a_candidate_whose_results_are_all_uncertain_is_refused(
    apply_gate, train_model, live_model
):
    with pytest.raises(CandidateRefusedError, match="label topics would get 0 correct"):
        apply_gate(train_model(ROWS, "uncertain_below=1"), live_model)


def test_more_data_does_not_excuse_a_loss_on_one_label(apply_gate, train_model, live_model):
    rows = make_headlines(4000, noise=0.15)
    rows = [row for row in rows if row.labels != ("health",) or row.line < 60]
    with pytest.raises(CandidateRefusedError, match="'health' loses recall"):
        apply_gate(train_model(rows), live_model, UNSEEN_ROWS)


def test_labels_that_the_dev_file_lacks_are_still_judged(apply_gate, train_model):
    dev = make_headlines(200, seed=1, labels=["finance", "health"])
    candidate = train_model(replace_labels(ROWS, SWAPPED_LABELS), dev=dev)
    with pytest.raises(CandidateRefusedError, match="'sports' loses recall"):
        apply_gate(candidate, train_model(ROWS, dev=dev))


def test_rows_that_omit_a_common_label_pass_no_candidate(apply_gate, live_model):
    rows = [row for row in UNSEEN_ROWS if row.labels != ("travel",)]
    with pytest.raises(GateRefusedError, match=r"cannot be judged on 'travel'.*--data FILE"):
        apply_gate(live_model, live_model, rows)


def test_a_rare_label_without_unseen_rows_is_named_and_must_keep_its_meaning(
    apply_gate, train_model
):
    rare_rows = [
        Row(line, f"{text}第{line}号", (label,))
        for line, (label, text) in enumerate([("storm", "台风暴雨"), ("opera", "京剧昆曲")] * 14)
    ]
    live = train_model(ROWS + rare_rows)
    assert apply_gate(live, live).scarce_labels == ["opera", "storm"]
    swapped_rows = replace_labels(rare_rows, {"storm": "opera", "opera": "storm"})
    with pytest.raises(GateRefusedError, match="training rows of 'opera', 'storm'"):
        apply_gate(train_model(ROWS + swapped_rows), live)


def test_an_imported_model_is_judged_only_on_rows_that_it_is_known_not_to_have_seen(
    apply_gate, train_model, live_model, tmp_path
):
    memorized = train_model(ROWS, dev=make_headlines(100, seed=3))
    with_dev = copy_as_imported(memorized, tmp_path / "with-dev", UNSEEN_ROWS)
    assert 490 < apply_gate(with_dev, live_model).rows <= 500
    without_dev = copy_as_imported(memorized, tmp_path / "without-dev", [])
    with pytest.raises(GateRefusedError, match=r"does not record.*--data FILE"):
        apply_gate(without_dev, live_model)
    with pytest.raises(GateRefusedError, match="may have seen those"):
        apply_gate(without_dev, live_model, ROWS)
    other_dev = copy_as_imported(memorized, tmp_path / "other-dev", ROWS[:100])
    with pytest.raises(GateRefusedError, match="no held-out row in common"):
        apply_gate(other_dev, with_dev)


def test_undone_corrections_are_counted_and_many_are_refused(apply_gate, train_model, live_model):
    corrections = [Row(line, f"马拉松第{line}届", ("sports",)) for line in range(30)]
    corrections += [Row(line, f"保险费第{line}期", ("finance",)) for line in range(30, 60)]
    corrected = train_model(ROWS, corrections=corrections)
    with pytest.raises(GateRefusedError, match=r"undoes [3-6]\d accepted corrections"):
        apply_gate(live_model, corrected)
    assert apply_gate(corrected, corrected).undone_corrections == 0


@pytest.mark.parametrize("is_slower", [False, True])
def test_a_slower_model_is_refused_and_timing_spikes_are_not(
    apply_gate, live_model, monkeypatch, is_slower
):
    # The candidate is timed first, five times. Only one of its timings is free of a spike.
    durations = [0.1, 0.1, 0.1 if is_slower else 0.01, 0.1, 0.1, *[0.01] * 5]
    clock = itertools.accumulate(step for duration in durations for step in (0, duration))
    monkeypatch.setattr("slugline.evaluation.speed.process_time", lambda: next(clock))
    if is_slower:
        with pytest.raises(GateRefusedError, match=r"much slower.*10\.0 times the CPU time"):
            apply_gate(live_model, live_model)
    else:
        assert apply_gate(live_model, live_model).slowdown == pytest.approx(1)
