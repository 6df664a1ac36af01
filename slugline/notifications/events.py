"""The event of each occurrence. Any process that reports the same occurrence gets the same id."""

import hashlib
from datetime import datetime
from typing import Any

from slugline_schemas.events import Event, EventType
from slugline_schemas.fields import get_utc_now
from slugline_schemas.jobs import JobState
from slugline_schemas.releases import Refusal, Release
from slugline_schemas.workers import TrafficStats

MAX_TEXT_CHARS = 1000


def build_release_event(deployment: str, release: Release) -> Event:
    """Return the event of a promotion or a rollback."""
    event_type: EventType = "release.promoted"
    action = "promoted, skipping the gate," if release.forced else "promoted"
    if release.action == "rollback":
        event_type, action = "release.rolled_back", "rolled back to"
    text = f"{release.by} {action} {release.version}."
    if release.reason:
        text += f" Reason: {release.reason}"
    return _build_event(deployment, event_type, release.at, text, release.model_dump(mode="json"))


def build_refusal_event(deployment: str, refusal: Refusal) -> Event:
    """Return the event of a promotion that the gate refused."""
    text = f"The gate refused {refusal.by}'s promotion of {refusal.version}. {refusal.error}"
    data = refusal.model_dump(mode="json")
    return _build_event(deployment, "promotion.refused", refusal.at, text, data)


def build_job_event(deployment: str, state: JobState) -> Event:
    """Return the event of a job that has reached the final `state`."""
    text = f"Job {state.id} has finished: {state.state}."
    if state.version:
        text += f" Its version is {state.version}."
    if state.error:
        text += f" {state.error}"
    return _build_event(deployment, "job.finished", state.at, text, state.model_dump(mode="json"))


def build_drift_event(deployment: str, version: str, traffic: TrafficStats) -> Event:
    """Return the event of the drift in `traffic`, which the model `version` labelled."""
    shifts = {signal: traffic.shifts[signal] for signal in traffic.drift}
    text = f"The feed of {version} has drifted: {traffic.format_drift()}."
    data = {
        "version": version,
        "shifts": {signal: shift.model_dump() for signal, shift in shifts.items()},
    }
    return _build_event(deployment, "drift.started", get_utc_now(), text, data)


def _build_event(
    deployment: str, event_type: EventType, timestamp: datetime, text: str, data: dict[str, Any]
) -> Event:
    """Return an event whose id is a hash of its deployment, type, time and text."""
    text = f"[{deployment}] {text}"[:MAX_TEXT_CHARS]
    identity = ascii((event_type, timestamp.timestamp(), text))
    return Event(
        id=hashlib.sha256(identity.encode()).hexdigest()[:32],
        type=event_type,
        timestamp=timestamp,
        deployment=deployment,
        text=text,
        data=data,
    )
