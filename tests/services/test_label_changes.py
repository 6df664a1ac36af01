"""Renaming and merging labels through aliases, with a worker and the trainer's jobs."""

import json
import threading

import pytest

from slugline import Client
from slugline.errors import SluglineError
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from slugline_trainer.service import run_next_job
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, replace_labels, write_tsv

TAXONOMY = "label,aliases\nathletics,sports\nliving,health|travel\nfinance,\n科技,\n"
NEW_NAMES = {"sports": "athletics", "health": "living", "travel": "living"}


def test_a_rename_and_a_merge_pass_through_the_gate_corrections_and_label_topics(
    deployment, tmp_path
):
    rows = make_headlines(2000)
    data_file, taxonomy_file = write_tsv(tmp_path / "data.tsv", rows), tmp_path / "taxonomy.csv"
    taxonomy_file.write_text(TAXONOMY, encoding="utf-8")
    deployment.env["SLUGLINE_WORKER__LABEL_TOPICS"] = "true"
    registry, client = deployment.registry, Client(deployment.settings)

    def run_job(*arguments):
        job_id = deployment.invoke_cli(*arguments).strip()
        assert run_next_job(registry, deployment.settings, threading.Event())
        return client.get_job(job_id)

    def store_corrections(seed, names):
        corrections = [
            StoredCorrection(title=f"{row.text} {seed}-{row.line}", label=list(row.labels))
            for row in replace_labels(make_headlines(10, seed), names)
        ]
        registry.corrections.append_record(CorrectionBatch(corrections=corrections))

    def count_corrections():
        counts = json.loads(deployment.invoke_cli("corrections", "--json"))
        return {state: count for state, count in counts.items() if count}

    deployment.promote_checkpoint(train_checkpoint(tmp_path / "first", rows, "ngram"))
    store_corrections(1, {})
    assert run_job("retrain").state == "succeeded"
    store_corrections(2, NEW_NAMES)
    assert count_corrections()["unknown"] == 6

    state = run_job("submit", data_file, "--taxonomy", taxonomy_file, "--recipe", "ngram")
    deployment.invoke_cli("create-topics", "--version", state.version)
    deployment.invoke_cli("promote", state.version, "--accept-labels")
    store_corrections(3, {})
    assert count_corrections() == {"waiting": 30}
    with pytest.raises(SluglineError, match="'sports' is an alias of 'athletics'"):
        client.start_retraining(["sports"])
    state = run_job("retrain")
    assert state.state == "succeeded", state.error
    assert count_corrections() == {"accepted": 30}

    deployment.start_service("worker")
    deployment.send_headlines(make_headlines(50, seed=9))
    results = deployment.wait_for_all_results()
    assert {result["label"] for result in results} == {"athletics", "living", "finance", "科技"}
    assert {result["model_version"] for result in results} == {state.version}
    for name, label in (NEW_NAMES | {"athletics": "athletics", "living": "living"}).items():
        expected = [item for item in results if item["label"] == label and not item["uncertain"]]
        values = deployment.read_values(f"{deployment.output_topic}.{name}", len(expected))
        assert expected
        assert sorted(value["id"] for value in values) == sorted(item["id"] for item in expected)
