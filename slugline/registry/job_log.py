"""Jobs in the store: the queue, and each job's append-only history of states."""

import re
from contextlib import suppress

import structlog

from slugline.errors import ServiceUnavailableError, UnreadableRecordError
from slugline.registry.journal import Journal, read_stored_record
from slugline.registry.store import Store
from slugline_schemas.jobs import JobRecord, is_job_id

QUEUES_DIRECTORY = "queues"
SNAPSHOTS_DIRECTORY = "jobs"

_REFERENCE_PATTERN = re.compile(r"[0-9a-f]{64}|[0-9]{8}-[0-9a-f]{8}")

log = structlog.get_logger()


def list_queue_deployments(store: Store) -> list[str]:
    """Return the name of each deployment that has jobs. A stray file is not one."""
    paths = store.list_files(QUEUES_DIRECTORY)
    return sorted({path.partition("/")[0] for path in paths if path.count("/") >= 2})


class JobLog:
    """One deployment's jobs. Every method raises `ServiceUnavailableError` if the store fails.

    A job's record 0 is its entry in the queue, which is removed after the job has finished. Each
    later record is created only if its number is free, so a change of state is a compare-and-set.
    """

    def __init__(self, store: Store, deployment: str) -> None:
        self._store = store
        self._queue_directory = f"{QUEUES_DIRECTORY}/{deployment}/unfinished"
        self._history_directory = f"{QUEUES_DIRECTORY}/{deployment}/history"
        self._logged_job_ids: set[str] = set()

    def enqueue_record(self, record: JobRecord) -> None:
        """Add `record`, a job's record 0, to the queue, unless the queue has that job."""
        path = self._get_queue_path(record.job.id)
        self._store.create_file(path, record.model_dump_json().encode())

    def append_record(self, record: JobRecord) -> bool:
        """Add `record` to its job's history. Return False if `record.number` is taken."""
        return self._open_history(record.job.id).create_record(record.number, record)

    def dequeue_job(self, job_id: str) -> None:
        """Remove a finished job's snapshot and its entry in the queue. Its history remains."""
        self._store.remove_path(f"{SNAPSHOTS_DIRECTORY}/{job_id}")
        self._store.remove_file(self._get_queue_path(job_id))

    def read_latest_record(self, job_id: str) -> JobRecord | None:
        """Return the job's current record, or None if the store has no job `job_id`.

        Raise `UnreadableRecordError` if that record's file is invalid.
        """
        # The queue is read first, because a job leaves it only after it has a history.
        queued_record = None
        try:
            queued_record = read_stored_record(self._store, self._get_queue_path(job_id), JobRecord)
        except FileNotFoundError:
            pass
        except UnreadableRecordError:
            if self._open_history(job_id).get_last_number() == 0:
                raise
        return self._open_history(job_id).read_latest_record() or queued_record

    def list_queue(self) -> list[JobRecord]:
        """Return the current record of each job in the queue that has a readable one, oldest first.

        That includes a finished job whose writer was killed before `dequeue_job`.
        """
        return self._read_directory(self._queue_directory)

    def list_history(self) -> list[JobRecord]:
        """Return the readable current record of each job that has started or ended."""
        return self._read_directory(self._history_directory)

    def list_job_ids(self) -> set[str]:
        """Return the id of every job, including those whose records are unreadable."""
        return {*self._list_ids(self._queue_directory), *self._list_ids(self._history_directory)}

    def collect_unreadable_references(self) -> set[str]:
        """Return whatever looks like a version, digest or id in the queue's unreadable jobs."""
        names = set()
        for job_id in self._list_ids(self._queue_directory):
            try:
                self.read_latest_record(job_id)
            except UnreadableRecordError:
                names.add(job_id)
                directory = f"{self._history_directory}/{job_id}"
                paths = [f"{directory}/{name}" for name in self._store.list_directory(directory)]
                for path in [self._get_queue_path(job_id), *paths]:
                    with suppress(FileNotFoundError, ServiceUnavailableError):
                        text = self._store.read_file(path).decode(errors="replace")
                        names.update(_REFERENCE_PATTERN.findall(text))
        return names

    def _list_ids(self, directory: str) -> list[str]:
        """Return the sorted id of each job that has an entry in `directory`."""
        names = (name.removesuffix(".json") for name in self._store.list_directory(directory))
        return sorted(filter(is_job_id, names))

    def _read_directory(self, directory: str) -> list[JobRecord]:
        """Return the current record of each job that has an entry in `directory`, oldest first.

        A job whose record is unreadable is skipped and logged once, so that it blocks no other.
        """
        records = []
        for job_id in self._list_ids(directory):
            try:
                records.append(self.read_latest_record(job_id))
            except UnreadableRecordError as error:
                if job_id not in self._logged_job_ids:
                    self._logged_job_ids.add(job_id)
                    log.warning("Skipping a job", job=job_id, cause=str(error))
        return sorted(filter(None, records), key=lambda record: record.job.at)

    def _open_history(self, job_id: str) -> Journal[JobRecord]:
        """Return the journal of the job's records from number 1."""
        return Journal(self._store, f"{self._history_directory}/{job_id}", JobRecord)

    def _get_queue_path(self, job_id: str) -> str:
        """Return the store path of the job's record 0."""
        return f"{self._queue_directory}/{job_id}.json"
