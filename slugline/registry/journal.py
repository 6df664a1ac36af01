"""A sequence of numbered JSON records in one directory of the store."""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from slugline.errors import ServiceUnavailableError, UnreadableRecordError
from slugline.registry.store import Store

_RECORD_NAME_PATTERN = re.compile(r"([0-9]{8})\.json")
# A journal this short is listed, which takes one request. A longer one is probed at its end.
MAX_LISTED_RECORDS = 100
PACK_RECORD_COUNT = 256
# These errors concern one file of a local store. An object store's errors have no errno.
_UNREADABLE_FILE_ERRNOS = frozenset({errno.EACCES, errno.EISDIR})


def read_stored_record[RecordT: BaseModel](
    store: Store, path: str, record_class: type[RecordT]
) -> RecordT:
    """Return the record in the file `path`.

    Raise `FileNotFoundError` if it is missing, `UnreadableRecordError` if only this file is
    invalid, and `ServiceUnavailableError` if the store fails.
    """
    try:
        return record_class.model_validate_json(store.read_file(path))
    except ValidationError:
        remedy = "Restore it, or upgrade Slugline if a newer Slugline wrote it."
    except ServiceUnavailableError as error:
        if getattr(error.__cause__, "errno", None) not in _UNREADABLE_FILE_ERRNOS:
            raise
        remedy = "Check that it is a file that this user may read."
    raise UnreadableRecordError(f"The store's {path} is unreadable. {remedy}")


class Journal[RecordT: BaseModel]:
    """Records numbered from 1. Of several writers that create the same number, one succeeds."""

    def __init__(self, store: Store, directory: str, record_class: type[RecordT]) -> None:
        self._store = store
        self._directory = directory
        self._record_class = record_class
        self._known_number = 0

    def get_last_number(self) -> int:
        """Return the highest record number, or 0 if the journal is empty.

        After the first call, the cost depends only on the number of records added since the last.
        """
        number = self._known_number
        # The known record is absent if the store was unmounted, or restored from a backup.
        if number > MAX_LISTED_RECORDS and self._store.exists(self._get_path(number)):
            while self._store.exists(self._get_path(number + 1)):
                number += 1
        else:
            names = self._store.list_directory(self._directory)
            matches = [_RECORD_NAME_PATTERN.fullmatch(name) for name in names]
            number = max((int(match[1]) for match in matches if match), default=0)
        self._known_number = number
        return number

    def read_latest_record(self) -> RecordT | None:
        """Return the record with the highest number, or None if the journal is empty."""
        number = self.get_last_number()
        return self.read_record(number) if number else None

    def read_records_after(self, after_number: int = 0) -> list[RecordT]:
        """Return the records with numbers above `after_number`, oldest first."""
        return list(self.iterate_records_after(after_number))

    def iterate_records_after(self, after_number: int) -> Iterator[RecordT]:
        """Yield the records above `after_number`, oldest first, reading each when it is due."""
        return map(self.read_record, range(after_number + 1, self.get_last_number() + 1))

    def read_last_records(self, count: int) -> list[RecordT]:
        """Return the last `count` records, oldest first."""
        return self.read_records_after(max(0, self.get_last_number() - count))

    def read_record(self, number: int) -> RecordT:
        """Return record `number`. Raise `ServiceUnavailableError` if it is missing or invalid."""
        path = self._get_path(number)
        try:
            return read_stored_record(self._store, path, self._record_class)
        except FileNotFoundError:
            raise ServiceUnavailableError(f"The store's {path} is missing. Restore it.") from None

    def create_record(self, number: int, record: RecordT) -> bool:
        """Write `record` as `number`. Return False and write nothing if that number exists."""
        return self._store.create_file(self._get_path(number), record.model_dump_json().encode())

    def append_record(self, record: RecordT) -> int:
        """Write `record` after the last record, and return its number."""
        while True:
            number = self.get_last_number() + 1
            if self.create_record(number, record):
                return number

    def overwrite_record(self, number: int, record: RecordT) -> None:
        """Atomically replace record `number` with `record`."""
        self._store.write_file(self._get_path(number), record.model_dump_json().encode())

    def _get_path(self, number: int) -> str:
        """Return the store path of record `number`."""
        return f"{self._directory}/{number:08d}.json"


class PackedJournal[RecordT: BaseModel](Journal[RecordT]):
    """A journal of records that are never overwritten, and that are read in bulk.

    A pack is a copy of `PACK_RECORD_COUNT` consecutive records in one file. It only saves
    requests: if it is missing or invalid, the records themselves are read.
    """

    def append_record(self, record: RecordT) -> int:
        """Write `record` after the last record, and any pack that it completes."""
        number = super().append_record(record)
        if number % PACK_RECORD_COUNT == 0:
            with suppress(ServiceUnavailableError):
                self.read_records_after(number - PACK_RECORD_COUNT)
        return number

    def iterate_records_after(self, after_number: int) -> Iterator[RecordT]:
        """Yield the records above `after_number`, oldest first, and write any missing pack."""
        number, last_number = after_number, self.get_last_number()
        while number < last_number:
            if number % PACK_RECORD_COUNT == 0 and number + PACK_RECORD_COUNT <= last_number:
                number += PACK_RECORD_COUNT
                yield from self._load_pack(number)
            else:
                number += 1
                yield self.read_record(number)

    def _load_pack(self, last_number: int) -> list[RecordT]:
        """Return the records of the pack that ends at `last_number`, creating it if necessary."""
        path = f"{self._directory}/packs/{last_number:08d}.jsonl"
        with suppress(FileNotFoundError, ValidationError):
            lines = self._store.read_file(path).splitlines()
            if len(lines) == PACK_RECORD_COUNT:
                return [self._record_class.model_validate_json(line) for line in lines]
        numbers = range(last_number - PACK_RECORD_COUNT + 1, last_number + 1)
        records = [self.read_record(number) for number in numbers]
        with suppress(ServiceUnavailableError):  # the store may be read-only or full
            lines = [record.model_dump_json().encode() for record in records]
            self._store.write_file(path, b"\n".join(lines))
        return records
