"""Snapshots, jobs and corrections of release 0.1.0 are trained to completion."""

import json

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.compatibility.fixtures import assert_contains, read_fixture

EXPECTED = read_fixture("deployment.json")
SENTINEL_LOSS = 123.0


def mark_snapshot(path):
    """Sets the first recorded loss to SENTINEL_LOSS, which a restarted training cannot produce."""
    with safe_open(path, "np") as file:
        [(fingerprint, text)] = file.metadata().items()
    position = json.loads(text)
    assert position["step"] == EXPECTED["snapshot_step"] < len(EXPECTED["losses"])
    position["history"][0]["loss"] = SENTINEL_LOSS
    tensors = {name: tensor.copy() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {fingerprint: json.dumps(position)})


def read_provenance(checkpoint_directory):
    return json.loads((checkpoint_directory / "manifest.json").read_bytes())["provenance"]


def assert_resumed(checkpoint_directory):
    """The losses after the snapshot match only if the weights and the optimiser were restored."""
    losses = [point["loss"] for point in read_provenance(checkpoint_directory)["history"]]
    assert losses == pytest.approx([SENTINEL_LOSS, *EXPECTED["losses"][1:]], abs=0.001)


def test_train_resumes_from_the_snapshot(restored):
    inputs, output_directory = restored.directory / "inputs", restored.directory / "resumed"
    mark_snapshot(restored.directory / "resumed.partial/snapshot.safetensors")
    restored.run_command(
        "train", inputs / "train.tsv", "--recipe", inputs / "recipe.toml", "--out", output_directory
    )
    assert_resumed(output_directory)


def test_trainer_runs_the_stored_jobs_and_retrains_on_the_stored_corrections(restored):
    store = restored.directory / "store"
    interrupted_id, queued_id = (job["id"] for job in EXPECTED["outputs"]["status"]["jobs"])
    mark_snapshot(store / "jobs" / interrupted_id / "snapshot.safetensors")
    restored.restore_redis()
    restored.redis.delete("slugline:compatibility:workers")  # or --wait waits for that worker

    def wait_for_checkpoint(job_id):
        def get_final_state():
            state = json.loads(restored.redis.get(f"slugline:compatibility:job:{job_id}"))
            return state if state["state"] in ("done", "failed") else None

        state = restored.wait_until(get_final_state)
        assert state["state"] == "done", state
        return store / "checkpoints" / state["version"]

    with restored.start_command("trainer"):
        assert_resumed(wait_for_checkpoint(interrupted_id))
        recipe = read_provenance(wait_for_checkpoint(queued_id))["recipe"]
        assert_contains(recipe, {"tiers": ["ngram"], "seed": 3})
        version = restored.run_command("retrain", "--wait")
    parent = read_provenance(store / "checkpoints" / version)["parent"]
    assert parent == EXPECTED["outputs"]["status"]["wanted"]
    counts = {"accepted": 8, "waiting": 0, "set_aside": 4, "unknown": 2}
    assert_contains(restored.run_json_command("corrections"), counts)
