"""Jobs that release 0.1.0 kept only in Redis: the stream `jobs` and the keys `job:ID`."""

from datetime import datetime
from typing import Literal

from slugline.registry.connection import RedisConnection, parse_record
from slugline_schemas.fields import Contract, JobId, Version
from slugline_schemas.jobs import Job, JobRecord, JobState

SCAN_BATCH_SIZE = 1000


class RedisJobState(Contract):
    """The value of a key `job:ID`. Its only final states are `done` and `failed`."""

    format: Literal[1] = 1
    id: JobId
    state: Literal["queued", "running", "done", "failed"]
    attempt: int = 0
    progress: str | None = None
    version: Version | None = None
    error: str | None = None
    at: datetime


class RedisJobs:
    """Reads those jobs for migration. Every method raises `ServiceUnavailableError` on failure."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._stream_key = connection.build_key("jobs")

    def read_stream(self) -> dict[bytes, JobRecord | None]:
        """Map the id of each stream entry to its job's record 0, or to None if it is malformed."""
        with self._connection.open_client() as client:
            entries = client.xrange(self._stream_key)
        records: dict[bytes, JobRecord | None] = {}
        for entry_id, fields in entries:
            records[entry_id] = None
            if job := parse_record(Job, fields.get(b"job")):
                state = self.get_state(job.id) or JobState(id=job.id, state="queued", at=job.at)
                records[entry_id] = JobRecord(number=0, job=job, state=state)
        return records

    def remove_entry(self, entry_id: bytes) -> None:
        """Delete one entry of the stream."""
        with self._connection.open_client() as client:
            client.xdel(self._stream_key, entry_id)

    def get_state(self, job_id: str) -> JobState | None:
        """Return the state in the key `job:ID`, or None if there is none."""
        with self._connection.open_client() as client:
            return _parse_state(client.get(self._connection.build_key("job", job_id)))

    def list_states(self) -> list[JobState]:
        """Return the state of every job that has a key `job:ID` or an entry in the stream."""
        pattern = self._connection.build_key("job", "*")
        with self._connection.open_client() as client:
            keys = list(client.scan_iter(pattern, count=SCAN_BATCH_SIZE))
        values = self._connection.read_values(keys)
        states = [state for state in map(_parse_state, values) if state]
        states += [record.state for record in self.read_stream().values() if record]
        return list({state.id: state for state in states}.values())

    def save_final_state(self, state: JobState) -> None:
        """Overwrite the key `job:ID` if it exists, so that it agrees with the store."""
        fields = dict(state) | {"state": "done" if state.state == "succeeded" else "failed"}
        value = RedisJobState(**fields).model_dump_json()
        with self._connection.open_client() as client:
            client.set(self._connection.build_key("job", state.id), value, xx=True, keepttl=True)


def _parse_state(data: bytes | None) -> JobState | None:
    """Convert the value of a key `job:ID`, and return None if it is absent or malformed."""
    stored = parse_record(RedisJobState, data)
    if stored is None:
        return None
    state_name = "succeeded" if stored.state == "done" else stored.state
    return JobState(**dict(stored) | {"state": state_name})
