"""The `create-topics` command."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import initialize_command, report_outcome
from slugline.terminal import print_lines

if TYPE_CHECKING:
    from slugline.settings import Settings
    from slugline_schemas.manifest import ModelSpec

app = typer.Typer()


@app.command("create-topics")
def create_configured_topics(
    context: typer.Context,
    partitions: Annotated[
        int,
        Option(
            min=1,
            help="Give each topic this many partitions. At most that many workers can share it.",
        ),
    ] = 4,
    replicas: Annotated[
        int | None,
        Option(
            min=1,
            help="Use this replication factor. The default is 3, or the number of brokers if that "
            "is less, or the cluster's default if that is more.",
        ),
    ] = None,
    version: Annotated[
        str | None,
        Option(
            help="Create the label topics of this version. The default is the version of the "
            "desired release."
        ),
    ] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Create the configured topics and any label topics."""
    from slugline.kafka.topics import create_topics

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        labels_by_topic = _describe_topics(settings, version)
        created_topics = create_topics(settings.kafka, labels_by_topic, partitions, replicas)
        outcome["created"] = [topic for topic in labels_by_topic if topic in created_topics]
        outcome["existing"] = [topic for topic in labels_by_topic if topic not in created_topics]
    if not as_json:
        print_lines(
            f"{'created' if topic in created_topics else 'exists':<7} {topic} {labels}"
            for topic, labels in labels_by_topic.items()
        )


def _describe_topics(settings: "Settings", version: str | None) -> dict[str, str]:
    """Return each topic to create, with the labels that are routed to it as text."""
    from slugline.kafka.inputs import is_input_topic
    from slugline.kafka.topics import get_configured_topics
    from slugline.routing.required_topics import describe_routing_topics

    kafka, worker = settings.kafka, settings.worker
    # A pattern names no topic, but `feed` writes to a topic of `input_topic` that it matches.
    input_topics = [topic for topic in kafka.input_topics if is_input_topic(settings, topic)]
    if version and not worker.named_topics:
        worker = worker.model_copy(update={"label_topics": True})
    model = _read_model(settings, version) if worker.label_topics or version else None
    routing_topics = describe_routing_topics(settings.model_copy(update={"worker": worker}), model)
    return dict.fromkeys([*input_topics, *get_configured_topics(kafka)], "") | routing_topics


def _read_model(settings: "Settings", version: str | None) -> "ModelSpec | None":
    """Return the manifest of `version`, or else of the desired release. Warn if there is none."""
    import structlog

    from slugline.registry.registry import Registry

    registry = Registry(settings)
    if not version:
        release = registry.get_desired_release()
        if release is None:
            structlog.get_logger().warning("No labels yet: run this again with --version")
            return None
        version = release.version
    return registry.store.read_manifest(version)[0]
