"""What a check reports."""

from typing import Literal, NamedTuple

FaultKind = Literal[
    "dns",
    "network",
    "tls",
    "login",
    "rights",
    "topic",
    "replicas",
    "mapping",
    "store",
    "device",
    "settings",
]


class Finding(NamedTuple):
    """One line of the report. `fault` is None if the check of `subject` passed."""

    subject: str
    detail: str
    fault: FaultKind | None = None
    is_warning: bool = False
    """Whether the check passed, but found something that is probably not intended."""


class CheckFailedError(Exception):
    """A check found a fault of this `kind`, and cannot continue."""

    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind
