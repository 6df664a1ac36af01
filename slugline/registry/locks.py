"""Locks that keep `prune` from deleting a version or an object that another process is using.

A lock is one empty file for each locked name, `locks/MODE.OWNER.NAME`, so it can be taken on a
full disk. Each side writes its own files first, and then lists those of the other mode, so at
least one of two concurrent processes sees the other. `prune` skips a name that is locked for use,
and a user waits while its name is locked for deletion.

The owner renews its lock in a thread, and the lock of a killed owner expires. Expiry compares
modification times in the store, so it does not depend on the hosts' clocks being synchronized.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from slugline.errors import ServiceUnavailableError
from slugline_schemas.fields import generate_id

if TYPE_CHECKING:
    from slugline.registry.store import Store

LOCKS_DIRECTORY = "locks"
# An abandoned use lock only delays a deletion, whereas an abandoned delete lock blocks a user.
TTL_SECONDS = {"use": 600, "delete": 30}
ACQUIRE_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.2

LockMode = Literal["use", "delete"]


class StoreLock:
    """One process's lock on `names`, which are versions, object digests or job ids."""

    def __init__(self, store: "Store", mode: LockMode, names: Iterable[str]) -> None:
        self._store = store
        self._mode = mode
        self._ttl_seconds = TTL_SECONDS[mode]
        owner = generate_id()
        self._file_names = [f"{mode}.{owner}.{name}" for name in sorted(set(names))]
        self._renewed_at = time.time()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Write the lock's files, renew them during the block, and remove them afterwards."""
        released_event = threading.Event()
        thread = threading.Thread(
            target=self._renew_lock_until, args=(released_event,), daemon=True
        )
        thread.start()
        try:
            for file_name in self._file_names:
                self._store.touch_file(f"{LOCKS_DIRECTORY}/{file_name}")
            yield
        finally:
            released_event.set()
            thread.join()
            with suppress(ServiceUnavailableError):  # the remaining files expire
                for file_name in self._file_names:
                    self._store.remove_file(f"{LOCKS_DIRECTORY}/{file_name}")

    def require_lock_held(self) -> None:
        """Raise `ServiceUnavailableError` if other processes may soon regard the lock as expired.

        Call it directly before each write or deletion that the lock protects.
        """
        if time.time() - self._renewed_at > self._ttl_seconds / 2:
            raise ServiceUnavailableError(
                f"A lock in the store was not renewed for {self._ttl_seconds / 2:g} s, because "
                "the store or this process stalled. Run the command again."
            )

    def list_conflicting_names(self) -> set[str]:
        """Return the names that are locked in the other mode by an unexpired lock."""
        self.renew()
        modified_times = self._store.list_files(LOCKS_DIRECTORY)
        own_time = modified_times.get(self._file_names[0])
        if own_time is None:
            raise ServiceUnavailableError(
                "A lock file is missing from the store's listing. Run the command again."
            )
        conflicting_mode: LockMode = "delete" if self._mode == "use" else "use"
        return select_locked_names(modified_times, conflicting_mode, own_time)

    def renew(self) -> None:
        """Restart the lock's TTL. Raise as `require_lock_held` does: expiry is permanent."""
        start_time = time.time()
        self._store.touch_file(f"{LOCKS_DIRECTORY}/{self._file_names[0]}")
        self.require_lock_held()
        self._renewed_at = start_time

    def _renew_lock_until(self, released_event: threading.Event) -> None:
        """Renew the lock periodically until `released_event` is set."""
        while not released_event.wait(self._ttl_seconds / 10):
            with suppress(ServiceUnavailableError):
                self.renew()


@contextmanager
def lock_for_use(store: "Store", names: Iterable[str]) -> Iterator[StoreLock]:
    """Keep `prune` from deleting `names` (at least one) during the block, and yield the lock.

    Block while `prune` is deleting one of them. They may therefore be absent when the block
    starts, so the block must write them or check that they exist.
    """
    names = set(names)
    lock = StoreLock(store, "use", names)
    with lock.hold():
        deadline = time.monotonic() + ACQUIRE_TIMEOUT_SECONDS
        while conflicting_names := names & lock.list_conflicting_names():
            if time.monotonic() > deadline:
                raise ServiceUnavailableError(
                    f"`slugline prune` has been removing {min(conflicting_names)[:17]} for "
                    f"{ACQUIRE_TIMEOUT_SECONDS} s. Run the command again when it has finished."
                )
            time.sleep(POLL_INTERVAL_SECONDS)
        yield lock


def select_locked_names(modified_times: dict[str, float], mode: LockMode, now: float) -> set[str]:
    """Return the names locked in `mode` at the time `now`, given each lock file's mtime.

    An owner renews only one of its files, which keeps all of them in effect.
    """
    names_by_owner: dict[str, set[str]] = {}
    active_owners = set()
    for file_name, modified_time in modified_times.items():
        if file_name.startswith(f"{mode}."):
            owner, _, name = file_name.removeprefix(f"{mode}.").partition(".")
            names_by_owner.setdefault(owner, set()).add(name)
            if now - modified_time <= TTL_SECONDS[mode]:
                active_owners.add(owner)
    return {name for owner in active_owners for name in names_by_owner[owner]}


def remove_abandoned_locks(store: "Store", min_age_seconds: float) -> None:
    """Remove the files of each lock that was last renewed at least `min_age_seconds` ago."""
    modified_times = store.list_files(LOCKS_DIRECTORY)
    active_prefixes = tuple(
        ".".join(file_name.split(".")[:2])
        for file_name, modified_time in modified_times.items()
        if time.time() - modified_time < min_age_seconds
    )
    for file_name in modified_times:
        if not file_name.startswith(active_prefixes):
            store.remove_file(f"{LOCKS_DIRECTORY}/{file_name}")
