"""The `[worker]` section."""

from typing import Literal

from pydantic import Field

from slugline.settings.fields import Device, Name, Names, Section
from slugline.settings.labels import LabelSettings


class WorkerSettings(Section):
    """The `[worker]` section: how records are read, classified and written."""

    device: Device = Field(
        default="auto",
        description="The device that runs the model. It also applies to `classify`, `evaluate` "
        "and `relabel`.",
    )
    processes: int = Field(
        default=1,
        ge=1,
        le=256,
        description="The number of consumer group members to run. If it is unset and there is a "
        "GPU, it is computed from the cores, the partitions and the free memory.",
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        description="The number of engine threads in each process. If it is unset, the CPU quota "
        "is divided among the processes. It also applies to `classify`, `evaluate` "
        "and `relabel`.",
    )
    max_loss: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The accuracy that the cascade may trade for speed, as a fraction. If it is "
        "unset, a CPU uses the checkpoint's value and a GPU uses 0. It also applies "
        "to `classify`, "
        "`evaluate`, `relabel` and the gate.",
    )
    label_topics: bool = Field(
        default=False, description="Whether each result is also written to its label's own topic."
    )
    labels: dict[str, LabelSettings] = Field(
        default_factory=dict,
        description="A table for each label that has its own threshold or topic. The thresholds "
        "also apply to `serve`, `classify`, `evaluate` and `relabel`.",
    )
    uncertain_topic: Name | None = Field(
        default=None,
        description="The topic that also gets each result that reaches no label topic.",
    )
    text_field: str | None = Field(
        default=None,
        description="The key or dotted path of the headline. If it is unset, the names that an "
        "input file may use are tried, such as `title`, `headline` and `text`.",
    )
    body_field: str | None = Field(
        default=None,
        description="The key or dotted path of the body. If it is unset, `body`, `content` and "
        "similar keys are tried.",
    )
    id_field: str = Field(default="id", description="The key or dotted path of the record's id.")
    plain_text: bool = Field(
        default=False,
        description="Whether each record's value is the headline itself rather than JSON.",
    )
    output: Literal["result", "enriched"] = Field(
        default="result",
        description="What workers and `relabel` write: the result alone, or the input record as "
        "JSON with the result added.",
    )
    enrich_field: str = Field(
        default="slugline", min_length=1, description="The key of the result in an enriched record."
    )
    carry_fields: Names = Field(
        default=(),
        description="The keys or paths to copy into results, as a list or joined by commas.",
    )
    carry_headers: Names = Field(
        default=("traceparent", "tracestate"),
        description="The Kafka headers to copy to results, as a list or joined by commas.",
    )
    exactly_once: bool = Field(
        default=False,
        description="Whether results and offsets are committed together in Kafka transactions.",
    )
    http_host: str = Field(
        default="127.0.0.1",
        description="The address on which the health and metrics endpoints listen. `0.0.0.0` and "
        "`::` both mean every IPv4 and IPv6 address.",
    )
    http_port: int = Field(
        default=0,
        ge=0,
        le=65535,
        description="The port of the health and metrics endpoints. With 0, any free port is used.",
    )
    grace_seconds: float = Field(
        default=15,
        gt=0,
        description="How long a worker may take to finish its in-flight batches at a stop or a "
        "rebalance.",
    )

    @property
    def named_topics(self) -> dict[str, str]:
        """The `topic` of each table in `labels` that has one."""
        return {label: table.topic for label, table in self.labels.items() if table.topic}
