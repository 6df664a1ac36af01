"""The states of a stored correction. The CLI imports this module at startup."""

from enum import StrEnum


class CorrectionState(StrEnum):
    """Names are `--json` keys, and values are for `--show`."""

    accepted = "accepted"
    """The live version was trained on it."""
    gate_evidence = "gate-evidence"
    """The live version has few true labels, so its training left it out for the gate to measure."""
    waiting = "waiting"
    """The next retraining includes it."""
    held = "held"
    """It contradicts the training data, and no person has reviewed it."""
    set_aside = "set-aside"
    """It was new to a version that was refused or withdrawn, or a person discarded it."""
    unknown = "unknown"
    """It has a label that the live version lacks."""
    superseded = "superseded"
    """A later correction has the same title, or it was retracted."""
    dev_row = "dev-row"
    """Its title is one of the live version's dev rows, on which no retraining may train."""
