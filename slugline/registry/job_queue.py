"""The training job queue: submitting, leasing, finishing and cancelling jobs.

Every change of a job's state is a record in the store. Redis holds only a running attempt's
heartbeat, with its progress. An outage of the store therefore expires no lease, and an emptied
Redis loses no job.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from slugline.errors import (
    NotFoundError,
    ServiceUnavailableError,
    SluglineError,
    UnreadableRecordError,
)
from slugline.registry.connection import RedisConnection, parse_record
from slugline.registry.job_log import JobLog
from slugline.registry.locks import lock_for_use
from slugline.registry.redis_jobs import RedisJobs
from slugline.registry.release_log import ReleaseLog
from slugline.registry.store import Store
from slugline_schemas.fields import generate_id, get_utc_now
from slugline_schemas.jobs import Job, JobRecord, JobState, JobStateName, is_job_id
from slugline_schemas.releases import Release

HEARTBEAT_TTL_SECONDS = 3600


class LeaseLostError(BaseException):
    """The job was cancelled, or another trainer has taken it over.

    It derives from `BaseException` so that no `except Exception` in the training code catches it.
    """


class JobQueue:
    """One deployment's jobs. Methods raise `ServiceUnavailableError` if a service fails.

    A lease is the `JobRecord` that `acquire_lease` returns. It stays valid for as long as the
    job's latest record has the same `lease_id`.
    """

    def __init__(self, store: Store, connection: RedisConnection, deployment: str) -> None:
        self._store = store
        self._connection = connection
        self._job_log = JobLog(store, deployment)
        self._release_log = ReleaseLog(store, deployment)
        self._redis_jobs = RedisJobs(connection)
        # For each lease of another trainer: its last heartbeat, and when that was first seen.
        self._observations: dict[str, tuple[JobState | None, float]] = {}
        # It changes only after an acquisition, so a retry recognizes a write that landed.
        self._next_lease_id = generate_id()

    def submit_job(self, job: Job, objects: Iterable[bytes] = ()) -> None:
        """Store `objects`, which are inputs of `job`, and queue the job. This is idempotent."""
        with lock_for_use(self._store, job.sources) as lock:
            for data in objects:
                self._store.put_object(data)
            lock.require_lock_held()
            self._job_log.enqueue_record(JobRecord(number=0, job=job, state=job.initial_state))

    def migrate_redis_jobs(self) -> None:
        """Move the jobs that are queued only in Redis to the store, and drop malformed ones."""
        for entry_id, record in self._redis_jobs.read_stream().items():
            if record:
                # An interrupted job starts again with all of its attempts.
                state = JobState(id=record.job.id, state="queued", version=record.state.version)
                if record.state.is_finished:
                    state = record.state
                    self._job_log.append_record(record.model_copy(update={"number": 1}))
                self._job_log.enqueue_record(record.model_copy(update={"state": state}))
            self._redis_jobs.remove_entry(entry_id)

    def acquire_lease(self, lease_seconds: float) -> JobRecord | None:
        """Lease the oldest available job, or return None if there is none. Does not block.

        A running job is available once calls of this method have seen no new heartbeat for
        `lease_seconds`. An error restarts that period, so that an outage costs no attempt.
        """
        previous_observations, self._observations = self._observations, {}
        observations = {}
        for record in self._job_log.list_queue():
            if record.state.is_finished:
                self._job_log.dequeue_job(record.job.id)
                continue
            if record.lease_id == self._next_lease_id:
                self._next_lease_id = generate_id()
                return record
            attempt = record.state.attempt + 1
            if record.lease_id:
                heartbeat, now = self._read_heartbeat(record), time.monotonic()
                last_heartbeat, since = previous_observations.get(record.lease_id, (heartbeat, now))
                if heartbeat != last_heartbeat:
                    since = now
                if heartbeat and heartbeat.state == "queued":  # see `release_lease`
                    attempt -= 1
                elif now - since < lease_seconds:
                    observations[record.lease_id] = (heartbeat, since)
                    continue
            lease = _build_next_record(record, state="running", attempt=attempt)
            lease = lease.model_copy(update={"lease_id": self._next_lease_id})
            if self._job_log.append_record(lease):
                self._next_lease_id = generate_id()
                return lease
        self._observations = observations
        return None

    def reset_lease_timers(self) -> None:
        """Restart the period after which `acquire_lease` takes over a job, as after an outage."""
        self._observations = {}

    def send_heartbeat(
        self, lease: JobRecord, progress: str | None, progress_fraction: float | None = None
    ) -> None:
        """Renew `lease` in Redis, and publish the attempt's progress."""
        self._write_heartbeat(lease, progress=progress, progress_fraction=progress_fraction)

    def require_lease(self, lease: JobRecord) -> JobRecord:
        """Return the job's latest record, or raise `LeaseLostError` if it is not under `lease`.

        Raise `ServiceUnavailableError` if the store has no record as new as `lease`.
        """
        try:
            record = self._job_log.read_latest_record(lease.job.id)
        except UnreadableRecordError:
            raise LeaseLostError from None
        if record is None or record.number < lease.number:
            raise ServiceUnavailableError(
                f"The store no longer has job {lease.job.id}. Check that it is mounted."
            )
        if record.lease_id != lease.lease_id:
            raise LeaseLostError
        return record

    def release_lease(self, lease: JobRecord) -> None:
        """Make the job available to other trainers at once, without counting this attempt."""
        try:
            record = _build_next_record(
                self.require_lease(lease), state="queued", attempt=lease.state.attempt - 1
            )
            self._job_log.append_record(record.model_copy(update={"lease_id": None}))
        except ServiceUnavailableError:
            self._write_heartbeat(lease, state="queued")

    def save_version(self, lease: JobRecord, version: str) -> None:
        """Record that the job has published `version`, which `prune` then keeps for it."""
        self._append_under_lease(_build_next_record(self.require_lease(lease), version=version))

    def save_pending_release(self, lease: JobRecord, release: Release) -> None:
        """Record `release` before it is appended to the release log.

        From then on the job cannot be cancelled, and every later attempt appends this same
        release. So the release log alone decides the outcome, whichever attempt writes to it.
        """
        record = _build_next_record(self.require_lease(lease))
        self._append_under_lease(record.model_copy(update={"release": release}))

    def finish_job(
        self, lease: JobRecord, state_name: JobStateName, error: str | None = None
    ) -> JobState:
        """Record and return the job's final state, and dequeue the job. This is idempotent."""
        record = self.require_lease(lease)
        if not record.state.is_finished:
            if self._derive_state(record).state == "succeeded":
                state_name, error = "succeeded", None
            record = _build_next_record(record, state=state_name, error=error)
            self._append_under_lease(record)
        self._clean_up_job(record)
        return record.state

    def cancel_job(self, job_id: str) -> JobState:
        """Cancel a queued or running job, and return its state. This is idempotent.

        Raise `SluglineError` if the job is unknown, has another outcome, or is being released.
        """
        with suppress(ServiceUnavailableError):
            self.migrate_redis_jobs()
        while True:
            record = self._job_log.read_latest_record(job_id) if is_job_id(job_id) else None
            state = self._derive_state(record) if record else self.require_state(job_id)
            if state.state == "cancelled":
                return state
            if state.is_finished or record is None:
                raise SluglineError(
                    f"Job {job_id} cannot be cancelled, because its state is {state.state}."
                )
            if record.release and not self._has_lost_generation(record.release):
                raise SluglineError(
                    f"Job {job_id} cannot be cancelled, because {state.version} has passed the "
                    "gate and is being released. `slugline rollback` withdraws it afterwards."
                )
            record = _build_next_record(record, state="cancelled")
            if self._job_log.append_record(record.model_copy(update={"lease_id": None})):
                self._clean_up_job(record)
                return record.state

    def get_state(self, job_id: str) -> JobState | None:
        """Return a job's state, or None if it is unknown. An unreadable job counts as failed."""
        if not is_job_id(job_id):
            return None
        try:
            record = self._job_log.read_latest_record(job_id)
        except UnreadableRecordError as error:
            return JobState(id=job_id, state="failed", error=str(error))
        return self._derive_state(record) if record else self._redis_jobs.get_state(job_id)

    def require_state(self, job_id: str) -> JobState:
        """Return a job's state, or raise `NotFoundError` if it is unknown."""
        state = self.get_state(job_id)
        if state is None:
            raise NotFoundError(f"There is no job {job_id!r}. `slugline jobs` lists the jobs.")
        return state

    def list_unfinished_records(self) -> list[JobRecord]:
        """Return the current record of each queued or running job, oldest first."""
        # Redis is read first, because a migration moves a job from there to the store.
        records = [*self._redis_jobs.read_stream().values(), *self._job_log.list_queue()]
        records_by_id = {record.job.id: record for record in records if record}
        unfinished = [record for record in records_by_id.values() if not record.state.is_finished]
        return sorted(unfinished, key=lambda record: record.job.at)

    def list_unfinished_jobs(self) -> list[Job]:
        """Return the queued and running jobs, oldest first."""
        return [record.job for record in self.list_unfinished_records()]

    def list_unfinished_states(self) -> list[JobState]:
        """Return the state of each queued or running job, oldest first."""
        states = map(self._derive_state, self.list_unfinished_records())
        return [state for state in states if not state.is_finished]

    def list_states(self) -> list[JobState]:
        """Return the state of every job, most recently changed first. Redis may be down."""
        states = []
        with suppress(ServiceUnavailableError):
            states = self._redis_jobs.list_states()
        states += filter(None, map(self.get_state, self._job_log.list_job_ids()))
        states_by_id = {state.id: state for state in states}
        return sorted(states_by_id.values(), key=lambda state: state.at, reverse=True)

    def _derive_state(self, record: JobRecord) -> JobState:
        """Return the state in `record`, updated from the release log and the heartbeat.

        A job has succeeded once its release is in the log, even if its trainer then died.
        """
        state = record.state
        if state.is_finished:
            return state
        if record.release and self._release_log.has_release(record.release):
            return state.model_copy(update={"state": "succeeded"})
        with suppress(ServiceUnavailableError):
            if record.lease_id and (heartbeat := self._read_heartbeat(record)):
                update = heartbeat.model_dump(include={"progress", "progress_fraction", "at"})
                return state.model_copy(update=update)
        return state

    def _has_lost_generation(self, release: Release) -> bool:
        """Return whether a different release has the generation of `release` in the log."""
        is_taken = self._release_log.get_last_number() >= release.generation
        return is_taken and not self._release_log.has_release(release)

    def _append_under_lease(self, record: JobRecord) -> None:
        """Append `record`, or raise `LeaseLostError` if another writer has taken its number."""
        if not self._job_log.append_record(record):
            raise LeaseLostError

    def _clean_up_job(self, record: JobRecord) -> None:
        """Dequeue a finished job. After a failure here, the next `acquire_lease` does it."""
        with suppress(ServiceUnavailableError):
            self._job_log.dequeue_job(record.job.id)
        with suppress(ServiceUnavailableError):
            self._redis_jobs.save_final_state(record.state)

    def _write_heartbeat(self, lease: JobRecord, **state_fields: Any) -> None:
        """Store the state of `lease` in Redis, with `state_fields` and the current time."""
        heartbeat = lease.state.model_copy(update=state_fields | {"at": get_utc_now()})
        key = self._connection.build_key("lease", str(lease.lease_id))
        with self._connection.open_client() as client:
            client.set(key, heartbeat.model_dump_json(), ex=HEARTBEAT_TTL_SECONDS)

    def _read_heartbeat(self, lease: JobRecord) -> JobState | None:
        """Return the last heartbeat of `lease`, or None if Redis has none."""
        key = self._connection.build_key("lease", str(lease.lease_id))
        with self._connection.open_client() as client:
            return parse_record(JobState, client.get(key))


def _build_next_record(record: JobRecord, **state_fields: Any) -> JobRecord:
    """Return the successor of `record`, whose state has `state_fields` and the current time."""
    state = record.state.model_copy(update=state_fields | {"at": get_utc_now()})
    return record.model_copy(update={"number": record.number + 1, "state": state})
