"""Training from a taxonomy: the commands, resuming, the gate, and retraining on corrections."""

import json
import threading

import pytest
from typer.testing import CliRunner

from slugline.checkpoint import verify_checkpoint
from slugline.cli import app
from slugline.client import Client
from slugline.errors import GateRefusedError, SluglineError
from slugline.progress import Progress
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from slugline_trainer import training
from slugline_trainer.corrections.tracker import CorrectionTracker
from slugline_trainer.pseudo_labels import encoder
from slugline_trainer.recipe import load_recipe
from slugline_trainer.service import run_next_job
from tests.registry.conftest import redis_server, settings  # noqa: F401
from tests.support.models import disable_export, measure_accuracy, train_checkpoint
from tests.support.news import LABELS, make_headlines, replace_labels, write_tsv
from tests.support.taxonomies import make_taxonomy, remove_labels

ROWS = remove_labels(make_headlines(1100, noise=0.1))
SWAPPED_LABELS = {"sports": "travel", "travel": "sports"}


def write_taxonomy(path, taxonomy):
    path.write_text(json.dumps([entry.model_dump() for entry in taxonomy.entries]))
    return path


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def store_corrections(client, rows):
    corrections = [StoredCorrection(title=row.text, label=list(row.labels)) for row in rows]
    client.registry.corrections.append_record(CorrectionBatch(corrections=corrections))


@pytest.fixture(scope="module")
def train_model(tmp_path_factory, backbone):
    def train(rows, taxonomy, *overrides):
        directory = tmp_path_factory.mktemp("taxonomy") / "model"
        return train_checkpoint(
            directory, rows, "ngram", *overrides, backbone=backbone, taxonomy=taxonomy
        )

    return train


@pytest.fixture(scope="module")
def live_model(train_model):
    return train_model(ROWS, make_taxonomy())


@pytest.fixture
def client(request):
    return Client(request.getfixturevalue("settings"))


@pytest.mark.parametrize(("row_count", "is_cascade"), [(3, False), (1100, True)])
def test_train_needs_no_labels_and_claims_no_accuracy(tmp_path, backbone, row_count, is_cascade):
    data = tmp_path / "feed.txt"
    data.write_text("\n".join(row.text for row in ROWS[:row_count]), encoding="utf-8")
    taxonomy = write_taxonomy(tmp_path / "taxonomy.json", make_taxonomy())
    with disable_export():
        output = run_cli(
            "train", data, "--taxonomy", taxonomy, "--backbone", backbone, "--out", tmp_path / "out"
        )
    assert "model-labelled rows and 0 rows with true labels" in output
    assert "its accuracy is unknown" in output
    assert "%" not in output
    manifest = verify_checkpoint(tmp_path / "out")
    assert (manifest.metrics, manifest.provenance.held_out_sha256) == (None, None)
    assert (manifest.labels, manifest.taxonomy) == (LABELS, make_taxonomy())
    assert bool(manifest.cascade) == is_cascade
    assert measure_accuracy(tmp_path / "out") > (0.85 if is_cascade else 0.4)


def test_a_transformer_is_fine_tuned_on_pseudo_labelled_articles(tmp_path, backbone, monkeypatch):
    encoder_recipe = load_recipe("taxonomy", backbone=str(backbone))
    monkeypatch.setattr(training, "_get_encoder_recipe", lambda _: encoder_recipe)
    rows = [row._replace(body="今日最新消息") for row in ROWS[:600]]
    options = {"backbone": backbone, "taxonomy": make_taxonomy(), "export": False}
    directory = train_checkpoint(tmp_path / "model", rows, "default", **options)
    manifest = verify_checkpoint(directory)
    assert (manifest.metrics, manifest.text.body) == (None, True)
    assert {point.dev_accuracy for point in manifest.provenance.history} == {None}
    assert measure_accuracy(directory) > 0.8


def test_metrics_count_only_the_held_out_rows_that_have_true_labels(train_model):
    rows = remove_labels(make_headlines(1100), kept_count=500)
    manifest = verify_checkpoint(train_model(rows, make_taxonomy()))
    assert manifest.metrics.rows + manifest.provenance.pseudo_labelling.true_rows == 500


def test_a_label_outside_the_taxonomy_is_refused_unless_labels_are_ignored(tmp_path):
    data = write_tsv(tmp_path / "data.tsv", replace_labels(make_headlines(9), {"health": "hlth"}))
    taxonomy = write_taxonomy(tmp_path / "taxonomy.json", make_taxonomy())
    arguments = ["train", data, "--taxonomy", taxonomy, "--dry-run", "--json"]
    with pytest.raises(SluglineError, match="taxonomy lacks: 'hlth', the first on line 2"):
        run_cli(*arguments)
    outcome = json.loads(run_cli(*arguments, "--ignore-labels"))
    assert (outcome["rows"], outcome["labelled_rows"]) == (9, 0)


def test_an_interrupted_run_encodes_no_text_twice_and_gives_the_same_labels(
    tmp_path, backbone, live_model, monkeypatch
):
    chunk_sizes = []

    def compute_vectors(network, sequences, device, original=encoder.compute_text_vectors):
        chunk_sizes.append(len(sequences))
        if len(chunk_sizes) == 2:
            raise KeyboardInterrupt
        return original(network, sequences, device)

    monkeypatch.setattr(encoder, "compute_text_vectors", compute_vectors)
    options = {"backbone": backbone, "taxonomy": make_taxonomy(), "progress": Progress()}
    with pytest.raises(KeyboardInterrupt):
        train_checkpoint(tmp_path / "model", ROWS, "ngram", **options)
    resumed = verify_checkpoint(train_checkpoint(tmp_path / "model", ROWS, "ngram", **options))
    assert sum(chunk_sizes[2:]) < len(ROWS) - 400
    expected = verify_checkpoint(live_model).provenance.model_labelled_sha256
    assert resumed.provenance.model_labelled_sha256 == expected


def test_with_no_true_labels_the_gate_reports_agreement_and_then_corrections_take_over(
    client, train_model, live_model
):
    client.promote_version(live_model)
    similar, swapped = (
        train_model(ROWS[:700], taxonomy)
        for taxonomy in (make_taxonomy(), make_taxonomy(SWAPPED_LABELS))
    )
    report = client.compare_version(similar)
    assert (report.passed, report.comparison) == (True, None)
    assert report.agreement.agreement > 0.8
    with pytest.raises(GateRefusedError, match=r"rows of 'sports', 'travel'.*not an accuracy"):
        client.promote_version(swapped)

    # The editors hold that the swapped descriptions are the right ones.
    store_corrections(client, replace_labels(make_headlines(100, seed=5), SWAPPED_LABELS))
    release = client.promote_version(swapped)
    assert (release.comparison.correction_rows, release.agreement) == (100, None)
    with pytest.raises(GateRefusedError, match="it is less accurate"):
        client.promote_version(similar)


def test_a_submitted_model_is_retrained_on_corrections_unless_they_are_random(
    client, tmp_path, backbone
):
    def run_job(state):
        assert run_next_job(client.registry, client.settings, threading.Event())
        return client.get_job(state.id)

    data = write_tsv(tmp_path / "data.tsv", ROWS)
    taxonomy = write_taxonomy(tmp_path / "taxonomy.json", make_taxonomy())
    options = {"recipe": "ngram", "backbone": str(backbone), "taxonomy": str(taxonomy)}
    assert run_job(client.submit_job(data, promote=True, **options)).state == "succeeded"

    store_corrections(client, make_headlines(300, seed=5, noise=0.1))
    state = run_job(client.start_retraining())
    assert state.state == "succeeded", state.error
    manifest, _ = client.registry.store.read_manifest(state.version)
    comparison = client.registry.get_desired_release().comparison
    assert (manifest.taxonomy, manifest.metrics) == (make_taxonomy(), None)
    assert comparison.rows == comparison.correction_rows > 30
    assert manifest.provenance.pseudo_labelling.true_rows + comparison.rows == 300
    counts = CorrectionTracker(client.registry).get_status(manifest).count_states()
    assert (counts["accepted"], counts["gate_evidence"]) == (300 - comparison.rows, comparison.rows)

    rotation = dict(zip(LABELS, LABELS[1:] + LABELS[:1], strict=True))
    store_corrections(client, replace_labels(make_headlines(150, seed=6), rotation))
    assert run_job(client.start_retraining()).state == "refused"


def test_the_gate_compares_renamed_and_merged_labels_under_their_new_names(
    client, train_model, ngram_model
):
    entries = [entry for entry in make_taxonomy().entries if entry.label in ("finance", "health")]
    entries.append(TaxonomyEntry(label="tech", aliases=["科技"]))
    entries.append(TaxonomyEntry(label="leisure", aliases=["sports", "travel"]))
    taxonomy = Taxonomy(entries=entries)
    client.promote_version(ngram_model)

    candidate = train_model(make_headlines(600), taxonomy)
    assert "it renames 'sports' to 'leisure'" in client.compare_version(candidate).refusal
    report = client.compare_version(candidate, accept_labels=True)
    assert report.passed
    assert report.comparison.rows == verify_checkpoint(ngram_model).metrics.rows
    assert report.comparison.against_accuracy > 0.95
    assert [label.label for label in report.labels] == ["finance", "health", "leisure", "tech"]

    wrong_rows = replace_labels(make_headlines(600), {"科技": "sports", "sports": "科技"})
    assert not client.compare_version(train_model(wrong_rows, taxonomy), accept_labels=True).passed
