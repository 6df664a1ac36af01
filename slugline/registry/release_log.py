"""The release log: the append-only history of a deployment's promotions and rollbacks."""

import getpass
import os
import socket
from typing import Any

from slugline.checkpoint import MANIFEST_FILE
from slugline.errors import (
    InvalidCheckpointError,
    ReleaseConflictError,
    ServiceUnavailableError,
    SluglineError,
)
from slugline.registry.journal import Journal
from slugline.registry.locks import lock_for_use
from slugline.registry.store import Store
from slugline_schemas.releases import Release

RELEASES_DIRECTORY = "releases"


def get_user_at_host() -> str:
    """Return `USER@HOST` for this process, to record as the author of a release or a job."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's uid often has no user name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def build_promotion(
    version: str, digest: str, *, after: Release | None, **release_fields: Any
) -> Release:
    """Return a promotion of `version` that directly follows the release `after`.

    `release_fields` are the remaining fields of `Release`, such as `by` and `reason`.
    """
    if after is None:
        previous_generation = None
    elif after.version == version:
        # Promoting the live version again must not make it its own rollback target.
        previous_generation = after.previous
    else:
        previous_generation = after.generation
    return Release(
        generation=after.generation + 1 if after else 1,
        version=version,
        digest=digest,
        previous=previous_generation,
        action="promote",
        **release_fields,
    )


def is_same_release(first: Release | None, second: Release | None) -> bool:
    """Return whether both are the same entry of a log, ignoring fields that a copy may lack."""
    if first is None or second is None:
        return False
    return (first.generation, first.version, first.digest, first.at) == (
        second.generation,
        second.version,
        second.digest,
        second.at,
    )


def require_generation(live: Release | None, expected_generation: int | None) -> None:
    """Raise `ReleaseConflictError` unless `live` has `expected_generation`, where 0 means none.

    If `expected_generation` is None, any release is accepted.
    """
    generation = live.generation if live else 0
    if expected_generation not in (None, generation):
        raise ReleaseConflictError(
            f"The latest release is {generation}, not {expected_generation}, so nothing was "
            "changed. Check `slugline history`, then retry."
        )


class ReleaseLog(Journal[Release]):
    """One deployment's releases, numbered by generation. The latest is the desired release."""

    def __init__(self, store: Store, deployment: str) -> None:
        super().__init__(store, f"{RELEASES_DIRECTORY}/{deployment}", Release)

    def get_rollback_target(self, release: Release | None) -> Release | None:
        """Return the release that a rollback from `release` restores, or None if there is none."""
        if release and release.previous and release.previous < release.generation:
            return self.read_record(release.previous)
        return None

    def has_release(self, release: Release) -> bool:
        """Return whether the log contains `release`."""
        return release.generation <= self.get_last_number() and is_same_release(
            self.read_record(release.generation), release
        )

    def append_release(self, release: Release) -> bool:
        """Append `release`. Return False if a different release has its generation.

        Appending the same release again returns True, so a failed call can be repeated.
        """
        try:
            return self.create_record(release.generation, release) or self.has_release(release)
        except ServiceUnavailableError as error:
            raise ServiceUnavailableError(
                f"{error} Before you retry, check in `slugline history` that release "
                f"{release.generation} was not recorded."
            ) from error

    def append_promotion(
        self, version: str, digest: str, *, after: Release | None, **release_fields: Any
    ) -> Release | None:
        """Append and return `build_promotion(...)`; return None if `after` is not the latest.

        The caller must keep `prune` from removing `version` meanwhile.
        """
        release = build_promotion(version, digest, after=after, **release_fields)
        return release if self.append_release(release) else None

    def append_rollback(
        self,
        by: str,
        reason: str | None = None,
        *,
        to_version: str | None = None,
        expected_generation: int | None = None,
    ) -> Release:
        """Append and return a release that undoes the last promotion not yet undone.

        With `to_version`, restore that version's last release instead; if that is the latest
        release, return it and append nothing. `by` identifies the requester. Raise `SluglineError`
        if there is no target or the store lacks its checkpoint, and `ReleaseConflictError` if the
        latest release is not `expected_generation` or another is appended concurrently.
        """
        latest = self.read_latest_record()
        if latest and latest.version == to_version:
            return latest
        require_generation(latest, expected_generation)
        if to_version is None:
            target = self.get_rollback_target(latest)
        else:
            target = self._require_last_release(to_version)
        if latest is None or target is None:
            raise SluglineError(
                "There is no earlier release to roll back to, or its version was pruned. "
                "Promote a version that `slugline versions` lists."
            )
        next_target = self.get_rollback_target(target)
        # `prune` keeps the default target, but neither `to_version` nor the next target.
        versions = [target.version, *([next_target.version] if next_target else [])]
        with lock_for_use(self._store, versions) as lock:
            self._require_checkpoint(target.version)
            previous_generation = None
            if next_target and self._store.exists(
                f"checkpoints/{next_target.version}/{MANIFEST_FILE}"
            ):
                previous_generation = next_target.generation
            release = Release(
                generation=latest.generation + 1,
                version=target.version,
                digest=target.digest,
                previous=previous_generation,
                action="rollback",
                reason=reason,
                slipped=target.slipped,
                by=by,
            )
            lock.require_lock_held()
            if self.append_release(release):
                return release
        concurrent_release = self.read_record(release.generation)
        if concurrent_release.version != to_version:
            raise ReleaseConflictError(
                f"Release {release.generation} was made concurrently. "
                "Check `slugline history`, then retry."
            )
        return concurrent_release

    def _require_last_release(self, version: str) -> Release:
        """Return the last release of `version`, or raise `SluglineError` if it was never live."""
        for generation in range(self.get_last_number(), 0, -1):
            if (release := self.read_record(generation)).version == version:
                return release
        raise SluglineError(
            f"{version!r} was never live, so it has not passed the gate. Give a version that "
            "`slugline history` shows as released, or use `slugline promote`."
        )

    def _require_checkpoint(self, version: str) -> None:
        """Raise `SluglineError` unless the store has the rollback target `version`."""
        try:
            self._store.read_manifest(version)
        except InvalidCheckpointError:
            raise SluglineError(
                f"The rollback target, {version}, is pruned or corrupt. "
                "Publish it again, or promote a version that `slugline versions` lists."
            ) from None
