"""The `[trainer]` section."""

from pydantic import Field

from slugline.settings.fields import Device, Section


class TrainerSettings(Section):
    """The `[trainer]` section: training jobs and retraining."""

    device: Device = Field(
        default="auto", description="The device that trains. It also applies to `train`."
    )
    snapshot_seconds: float = Field(
        default=120,
        ge=0,
        description="The interval between training snapshots, which is the most work that a kill "
        "can lose. It also applies to `train`.",
    )
    lease_seconds: float = Field(
        default=20, ge=1, description="How long a dead trainer keeps its job."
    )
    max_attempts: int = Field(
        default=3, ge=1, description="How many times a job is started before it fails."
    )
    retrain_after: int = Field(
        default=500,
        ge=0,
        description="The number of waiting corrections that starts a retraining. With 0, no "
        "number does.",
    )
    retrain_hours: float = Field(
        default=24,
        ge=0,
        description="How long a correction waits before it starts a retraining. With 0, it waits "
        "indefinitely.",
    )
    http_host: str = Field(
        default="127.0.0.1",
        description="The address on which the trainer's health and metrics endpoints listen.",
    )
    http_port: int = Field(
        default=0,
        ge=0,
        le=65535,
        description="The port of the trainer's health and metrics endpoints. With 0, any free "
        "port is used.",
    )
