"""Seeded interleavings of publish, promote, rollback, prune and jobs, with kills and outages.

The registry, the promotion and the trainer's job code are the real ones, on a real Redis. Training
and the gate are replaced by instant stand-ins, and checkpoints have a few bytes of weights.
Set STORE_SIMULATION_SEEDS to run more seeds.
"""

import itertools
import os
import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from slugline import atomic_write, checkpoint
from slugline.errors import GateRefusedError, ServiceUnavailableError, SluglineError
from slugline.promotion.promotion import Promotion
from slugline.registry import locks
from slugline.registry import store as store_module
from slugline.registry.connection import RedisConnection
from slugline.registry.pruning import list_manifests, prune_store
from slugline.registry.registry import Registry
from slugline_schemas import fields
from slugline_schemas.jobs import Job
from slugline_schemas.manifest import ModelSpec, Provenance
from slugline_schemas.releases import GateReport
from slugline_trainer import service
from slugline_trainer.jobs import attempt
from tests.support.interleaving import ObjectStoreFileSystem, SimulatedProcess, wait_for_turn

SEEDS = range(int(os.environ.get("STORE_SIMULATION_SEEDS", "6")))
COMMAND_COUNT = 45
MAX_PROCESS_COUNT = 4
DATA_SETS = [b"rows 1", b"rows 2", b"rows 3"]
COMMAND_WEIGHTS = {
    "publish": 4,
    "promote": 5,
    "roll_back": 3,
    "prune": 5,
    "submit": 3,
    "run_trainer": 5,
    "cancel": 1,
}
EXPECTED_JOB_ERRORS = ("was interrupted", "meanwhile", "after the job was queued", "Refused")


class InterleavedFileSystem:
    """Calls `before_request` before each method of `filesystem`."""

    def __init__(self, filesystem, before_request):
        self._filesystem = filesystem
        self._before_request = before_request

    def __getattr__(self, name):
        self._before_request()
        return getattr(self._filesystem, name)


class Simulation:
    """One deployment, the processes that run against it, and the invariants that must hold."""

    def __init__(self, seed, settings, model, directory, redis_client, *, is_object_store):
        self.random = random.Random(seed)
        self.settings, self.model, self.directory = settings, model, directory
        self.redis_client = redis_client
        self.bucket = ObjectStoreFileSystem(self.choose_fault) if is_object_store else None
        self.choose_version = self.random.choice
        self.failing_request_count = 0
        self.counter = itertools.count()
        self.processes, self.jobs = [], []
        self.checkpoints = {}  # each version's directory and store paths
        self.final_states = {}
        self.lock_owners = {}
        self.observer = self.create_registry()

    def choose_fault(self):
        return self.random.choice([None] * 4 + ["rejected", "landed"])

    def before_request(self):
        if wait_for_turn() and self.failing_request_count:
            self.failing_request_count -= 1
            raise OSError("the store is down")

    def create_registry(self):
        registry = Registry(self.settings)
        store = registry.store
        filesystem = self.bucket or store._filesystem
        store._filesystem = InterleavedFileSystem(filesystem, self.before_request)
        store._is_local = self.bucket is None
        touch_file = store.touch_file

        def touch_lock_file(path):
            self.lock_owners[path] = registry
            wait_for_turn()
            touch_file(path)

        store.touch_file = touch_lock_file
        return registry

    def build_checkpoint(self, data, directory):
        directory.mkdir(parents=True)
        (directory / checkpoint.NGRAM_FILE).write_text(str(next(self.counter)))
        provenance = Provenance(recipe={}, data_sha256=checkpoint.save_source(directory, data))
        manifest = checkpoint.write_manifest(directory, self.model, None, provenance)
        paths = [f"checkpoints/{manifest.version}/{name}" for name in manifest.files]
        self.checkpoints[manifest.version] = (
            directory,
            [*paths, f"objects/{provenance.data_sha256}"],
        )

    # The commands. Each runs in its own process, with its own registry.

    def publish(self, registry, name):
        directories = [path for path, _ in self.checkpoints.values() if "publish" in path.name]
        directory = self.directory / name
        if directories and self.random.random() < 0.3:
            directory = self.random.choice(directories)
        else:
            self.build_checkpoint(self.random.choice(DATA_SETS), directory)
        registry.store.publish_checkpoint(directory)

    def promote(self, registry, name):
        if versions := [manifest.version for manifest in list_manifests(registry.store)]:
            promotion = Promotion(registry, self.settings, self.choose_version(versions), name)
            return promotion.release_candidate(promotion.get_live_release())
        return None

    def roll_back(self, registry, name):
        release = registry.release_log.append_rollback(name)
        registry.notify_workers()
        return release

    def prune(self, registry, _name):
        prune_store(registry, self.random.choice([0, 0, 2]), dry_run=False)

    def submit(self, registry, name):
        objects = [self.random.choice(DATA_SETS), b"recipe"]
        data, recipe = map(store_module.compute_digest, objects)
        generation = registry.release_log.get_last_number()
        job_fields = {"dev": None, "promote": True, "generation": generation, "by": name}
        job = Job(id=fields.generate_id(), data=data, recipe=recipe, **job_fields)
        self.jobs.append(job)
        registry.jobs.submit_job(job, objects)
        assert self.observer.jobs.get_state(job.id)

    def run_trainer(self, registry, name):
        # With a lease of 0 s, it takes over at once from a trainer that may still be running.
        trainer = self.settings.trainer.model_copy(update={"lease_seconds": 0})
        update = {"trainer": trainer, "cache_dir": self.directory / name}
        stop_event = SimpleNamespace(
            is_set=lambda: False, wait=lambda _: wait_for_turn(is_sleeping=True)
        )
        return service.run_next_job(registry, self.settings.model_copy(update=update), stop_event)

    def cancel(self, registry, _name):
        if self.jobs:
            job = self.random.choice(self.jobs[-2:])
            registry.jobs.cancel_job(job.id)
            assert self.observer.jobs.get_state(job.id).state == "cancelled"

    # The scheduler.

    def start_process(self, command):
        name, registry = f"{command}-{next(self.counter)}", self.create_registry()
        process = SimulatedProcess(name, partial(getattr(self, command), registry, name))
        process.registry = registry
        self.processes.append(process)
        return process

    def run_steps(self, process, step_count):
        for _ in range(step_count):
            process.run_step()
            self.check_releases()
            if process.is_finished or process.is_sleeping:
                break
        if process.is_sleeping:
            self.age_files(lambda path: path.startswith("locks/"))
        if process.is_finished:
            self.processes.remove(process)
            self.check_outcome(process)
        self.check_versions_and_jobs()

    def age_files(self, is_selected=lambda _: True):
        """Make files two days old, except the locks that running processes would renew."""
        store, old_time = self.observer.store, time.time() - 2 * 24 * 3600
        running_registries = [process.registry for process in self.processes]
        for directory in ("locks", "objects", "checkpoints", "jobs"):
            for path in (f"{directory}/{name}" for name in store.list_files(directory)):
                if is_selected(path) and self.lock_owners.get(path) not in running_registries:
                    if self.bucket:
                        self.bucket.modified_times[f"{store.root}/{path}"] = old_time
                    else:
                        os.utime(Path(store.root, path), (old_time, old_time))

    def run_commands(self):
        commands = self.random.choices(*zip(*COMMAND_WEIGHTS.items(), strict=True), k=COMMAND_COUNT)
        while commands or self.processes:
            if commands and len(self.processes) < self.random.randint(1, MAX_PROCESS_COUNT):
                self.start_process(commands.pop())
            process = self.random.choice(self.processes)
            event = self.random.random()
            if event < 0.06:
                process.kill()
                self.processes.remove(process)
            elif event < 0.08:
                self.failing_request_count = self.random.randint(1, 4)
            elif event < 0.10:
                self.redis_client.flushall()
            elif event < 0.16:
                self.age_files()
            else:
                self.run_steps(process, self.random.choice([1, 2, 5, 12, 30, 80]))

    def run_to_completion(self, command):
        process = self.start_process(command)
        while not process.is_finished:
            self.run_steps(process, 1000)
        return process.result

    def reset_deployment(self):
        self.jobs.clear()
        self.redis_client.flushall()
        for directory in ("checkpoints", "objects", "releases", "queues"):
            self.observer.store.remove_path(directory)

    # The invariants.

    def require_whole_version(self, version):
        paths = [f"checkpoints/{version}/manifest.json", *self.checkpoints[version][1]]
        assert [path for path in paths if not self.observer.store.exists(path)] == []

    def list_protected_versions(self):
        live = self.observer.release_log.read_latest_record()
        target = self.observer.release_log.get_rollback_target(live)
        return {release.version for release in (live, target) if release}

    def check_releases(self):
        for version in self.list_protected_versions():
            self.require_whole_version(version)

    def check_versions_and_jobs(self):
        store = self.observer.store
        for version in store.list_directory("checkpoints"):
            if store.exists(f"checkpoints/{version}/manifest.json"):
                self.require_whole_version(version)
        authors = Counter(release.by for release in self.observer.release_log.read_records_after())
        for job in self.jobs:
            state = self.observer.jobs.get_state(job.id)
            if authors[job.by]:
                assert (authors[job.by], state.state) == (1, "succeeded")
            if state and state.is_finished:
                assert self.final_states.setdefault(job.id, state.state) == state.state
                assert not state.error or any(text in state.error for text in EXPECTED_JOB_ERRORS)
            elif state:
                assert job.id not in self.final_states
                assert all(store.exists(f"objects/{digest}") for digest in job.sources)

    def check_outcome(self, process):
        if process.error and not isinstance(process.error, SluglineError):
            raise process.error
        if process.name.startswith(("promote", "roll_back")):
            releases = self.observer.release_log.read_records_after()
            if process.result:
                assert process.result in releases
            elif not isinstance(process.error, ServiceUnavailableError):
                assert process.name not in [release.by for release in releases]
            elif process.name in [release.by for release in releases]:
                assert "slugline history" in str(process.error)


@pytest.fixture(params=["directory", "object store"])
def simulation(request, seed, settings, ngram_model, tmp_path, redis_client, monkeypatch):
    manifest = checkpoint.verify_checkpoint(ngram_model)
    model = ModelSpec(**{name: getattr(manifest, name) for name in ModelSpec.model_fields})
    is_object_store = request.param == "object store"
    simulation = Simulation(
        seed, settings, model, tmp_path, redis_client, is_object_store=is_object_store
    )

    def evaluate_candidate(promotion, _live):
        promotion.registry.store.read_manifest(promotion.version)
        if simulation.random.random() < 0.15:
            raise GateRefusedError("Refused")
        return GateReport.model_construct(comparison=None)

    def train_model(data, output_directory, _settings, _progress, upload_snapshot):
        simulation.build_checkpoint(data, output_directory)
        upload_snapshot(output_directory / checkpoint.NGRAM_FILE)

    def open_client(connection, original=RedisConnection.open_client):
        wait_for_turn()
        return original(connection)

    def get_next_time():
        return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=next(simulation.counter))

    clock = SimpleNamespace(
        time=time.time, monotonic=lambda: 0, sleep=lambda _: wait_for_turn(is_sleeping=True)
    )
    monkeypatch.setattr(Promotion, "evaluate_candidate", evaluate_candidate)
    monkeypatch.setattr(attempt, "train", train_model)
    monkeypatch.setattr(
        attempt,
        "load_training_request",
        lambda registry, job, _: registry.store.get_object(job.data),
    )
    monkeypatch.setattr(RedisConnection, "open_client", open_client)
    # Nothing may depend on real time or real randomness, so that a seed reproduces its run.
    for method in ("_send_heartbeats_until", "_check_lease_until"):
        monkeypatch.setattr(attempt.JobAttempt, method, lambda *_: None)
    monkeypatch.setitem(locks.TTL_SECONDS, "delete", locks.TTL_SECONDS["use"])
    monkeypatch.setattr(locks, "time", clock)
    monkeypatch.setattr(store_module, "time", clock)
    monkeypatch.setattr(checkpoint, "get_utc_now", get_next_time)
    monkeypatch.setattr(
        fields, "secrets", SimpleNamespace(token_hex=lambda _: f"{next(simulation.counter):012x}")
    )
    monkeypatch.setattr(atomic_write, "_sync_to_disk", lambda _: None)
    yield simulation
    for process in simulation.processes:
        if not process.is_finished:
            process.kill()


@pytest.mark.parametrize("seed", SEEDS)
def test_releases_stay_whole_and_outcomes_are_true_under_any_interleaving(simulation):
    simulation.run_commands()

    simulation.failing_request_count = 0
    while simulation.run_to_completion("run_trainer"):
        pass
    registry, store = simulation.observer, simulation.observer.store
    released_versions = {release.version for release in registry.release_log.read_records_after()}
    for state in registry.jobs.list_states():
        assert state.is_finished
        assert state.state != "succeeded" or state.version in released_versions

    simulation.age_files()
    prune_store(registry, 0, dry_run=False)
    expected_paths = set()
    for version in simulation.list_protected_versions():
        expected_paths |= {
            f"checkpoints/{version}/manifest.json",
            *simulation.checkpoints[version][1],
        }
    assert expected_paths == {
        f"{directory}/{name}"
        for directory in ("checkpoints", "objects", "jobs", "locks")
        for name in store.list_files(directory)
    }


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("simulation", ["object store"], indirect=True)
@pytest.mark.parametrize("command", ["publish", "promote", "roll_back", "submit", "prune"])
@pytest.mark.parametrize("is_prune_paused", [False, True])
def test_a_command_and_prune_are_safe_with_either_paused_at_any_request(
    simulation, command, is_prune_paused
):
    registry = simulation.observer
    simulation.choose_version = lambda versions: versions[-1]
    simulation.prune = lambda registry, _: prune_store(registry, 0, dry_run=False)
    paused_command, other_command = ("prune", command) if is_prune_paused else (command, "prune")
    for step_count in itertools.count(1):
        # Three versions are released in turn, so the first is one that only `prune` would remove.
        for data in DATA_SETS:
            directory = simulation.directory / f"model-{next(simulation.counter)}"
            simulation.build_checkpoint(data, directory)
            version = registry.store.publish_checkpoint(directory).version
            live = registry.release_log.read_latest_record()
            registry.release_log.append_promotion(version, "0" * 64, after=live, by="setup")
        paused_process = simulation.start_process(paused_command)
        simulation.run_steps(paused_process, step_count)
        was_finished = paused_process.is_finished
        simulation.run_steps(simulation.start_process(other_command), 1000)
        while simulation.processes:
            simulation.run_steps(simulation.processes[0], 1000)
        if was_finished:
            break
        simulation.reset_deployment()
