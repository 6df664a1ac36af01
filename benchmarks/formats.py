"""Measure Avro, Protobuf and enriched output against plain JSON, from Kafka to Kafka, on thucnews.

An `ngram` worker drains the same headlines in each format in turn. Its model costs the least, so
decoding weighs the most. A narrow record has an id and a title, and a wide one has ten fields.
Confluent's serializers write the records, with a real schema registry.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

from benchmarks.bench import (
    BenchmarkContext,
    create_parser,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.overhead import measure_consumer, prepare_ngram_checkpoint
from benchmarks.streaming import open_deployment, start_worker
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support import schema_registry
from tests.support.deployment import PARTITION_COUNT, Deployment

DEFAULT_ROW_COUNT = 100_000
DISTINCT_ROW_COUNT = 20_000
WARM_UP_ROW_COUNT = 5000
# For each further field of a wide record, its Avro type and its value.
WIDE_FIELDS: dict[str, tuple[Any, Any]] = {
    "url": ("string", "https://news.example/2027/01/story-123456"),
    "author": (["null", "string"], "City desk"),
    "updated_at": (["null", "long"], None),
    "published_at": ({"type": "long", "logicalType": "timestamp-millis"}, 1_800_000_000_000),
    "language": ({"type": "enum", "name": "Language", "symbols": ["en", "zh"]}, "zh"),
    "tags": ({"type": "array", "items": "string"}, ["wire", "domestic"]),
    "priority": ("double", 0.5),
    "is_premium": ("boolean", False),
}
STORY_PROTO = 'syntax = "proto3"; message Story { int64 id = 1; string title = 2; }'
# For each measurement, the one that it is compared with.
BASELINES = {
    "avro": "json",
    "avro with a header": "json",
    "wide avro": "wide json",
    "protobuf": "json",
    "enriched wide json": "wide json",
}

SerializedRecord = tuple[bytes, list[tuple[str, bytes]]]


def serialize_rows(rows: Sequence[Row], registry_url: str) -> dict[str, list[SerializedRecord]]:
    """Return the value and the headers of each of `rows`, in each format."""
    client = schema_registry.create_registry_client(registry_url)
    narrow = [{"id": index, "title": row.text} for index, row in enumerate(rows)]
    wide = [fields | {name: item[1] for name, item in WIDE_FIELDS.items()} for fields in narrow]
    wide_schema = schema_registry.HEADLINE_FIELDS + [
        {"name": name, "type": item[0]} for name, item in WIDE_FIELDS.items()
    ]
    story_class = schema_registry.compile_message_classes({"story.proto": STORY_PROTO})("Story")
    make_serializer = partial(schema_registry.make_avro_serializer, client)
    formats = {
        "avro": (make_serializer(), narrow, "narrow"),
        "avro with a header": (make_serializer(framing="header"), narrow, "narrow"),
        "wide avro": (make_serializer(wide_schema), wide, "wide"),
        "protobuf": (
            ProtobufSerializer(story_class, client),
            [story_class(**fields) for fields in narrow],
            "protobuf",
        ),
    }
    return {
        "json": [(orjson.dumps(fields), []) for fields in narrow],
        "wide json": [(orjson.dumps(fields), []) for fields in wide],
    } | {
        name: [schema_registry.serialize_value(serializer, value, topic) for value in values]
        for name, (serializer, values, topic) in formats.items()
    }


def send_records(
    deployment: Deployment, records: Sequence[SerializedRecord], rows: Sequence[Row]
) -> None:
    """Send as many of `records` as there are `rows`, repeating them if necessary."""
    for value, headers in itertools.islice(itertools.cycle(records), len(rows)):
        partition = deployment.sent_count % PARTITION_COUNT
        deployment.producer.produce(deployment.input_topic, value, None, partition, headers=headers)
        deployment.sent_count += 1
        if deployment.sent_count % 50_000 == 0:  # before the producer's queue is full
            deployment.producer.flush(30)
    deployment.producer.flush(30)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=DEFAULT_ROW_COUNT, help="the backlog's size")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    checkpoint = prepare_ngram_checkpoint(context)
    rows = context.make_backlog(arguments.rows)
    cpu_times: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as cleanup:
        stack = cleanup.enter_context(open_local_stack(Settings()))
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        registry = cleanup.enter_context(schema_registry.open_schema_registry(directory))
        proxy = cleanup.enter_context(schema_registry.RegistryProxy(registry.url))
        formats = serialize_rows(rows[:DISTINCT_ROW_COUNT], proxy.url)
        formats_by_output = {
            "result": formats,
            "enriched": {"enriched wide json": formats["wide json"]},
        }
        measurements = {}
        for output, output_formats in formats_by_output.items():
            deployment = cleanup.enter_context(open_deployment(stack))
            deployment.env |= schema_registry.make_environment(proxy.url)
            worker = start_worker(deployment, checkpoint, worker__output=output)
            for name, records in output_formats.items():
                send_rows = partial(send_records, deployment, records)
                measure_consumer(deployment, worker, rows[:WARM_UP_ROW_COUNT], [], send_rows)
                measurements[name] = partial(
                    measure_consumer, deployment, worker, rows, cpu_times[name], send_rows
                )
        rates = run_interleaved(dict(measurements))
    context.write_report(
        "formats",
        {
            "rate": {name: summarize_values(values) for name, values in rates.items()},
            "cpu_microseconds": {
                name: summarize_values(values) for name, values in cpu_times.items()
            },
            "rate_ratio": {
                f"{name} over {baseline}": summarize_ratios(rates[name], rates[baseline])
                for name, baseline in BASELINES.items()
            },
        },
    )


if __name__ == "__main__":
    main()
