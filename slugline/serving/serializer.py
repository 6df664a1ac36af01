"""Serialization of a scored batch into the Kafka records to send."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, repeat
from operator import itemgetter

import orjson

from slugline.classifier.results import serialize_results, serialize_scalars
from slugline.kafka.dead_letters import Headers, build_dead_letter, select_carried_headers
from slugline.kafka.partitioning import group_by_topic
from slugline.kafka.record_format import encode_headers
from slugline.kafka.records import OutgoingColumns
from slugline.serving.enrichment import enrich_records
from slugline.serving.scorer import ScoredBatch
from slugline.settings import Settings


def serialize_batch(
    scored: ScoredBatch, settings: Settings, *, relabelled: bool = False
) -> list[OutgoingColumns]:
    """Return the results of `scored`, then their copies for label topics, then the dead letters.

    `scored.router` decides the copies. `relabelled` sets that field in each result.
    """
    carried_header_names = frozenset(settings.worker.carry_headers)
    outgoing = []
    if scored.batch.titles:
        results = _serialize_results(scored, settings, carried_header_names, relabelled)
        outgoing.append(results)
        for topic, rows in scored.router.route_scores(scored.scores).items():
            outgoing.append(results.select_rows(rows, topic))
    dead_letters = [
        build_dead_letter(record, error, settings.kafka.dead_letter_topic, carried_header_names)
        for record, error in scored.batch.rejects
    ]
    return outgoing + group_by_topic(dead_letters)


def _serialize_results(
    scored: ScoredBatch, settings: Settings, carried_header_names: frozenset[str], relabelled: bool
) -> OutgoingColumns:
    """Return the records for the output topic, one for each headline."""
    batch, records = scored.batch, scored.batch.records
    origin_starts: list[bytes] = []
    origin_ends: list[bytes] = []
    partition_hints: list[int] = []
    for source, run in groupby(records.sources):
        record_count = len(list(run))
        start = b',"origin":{"topic":%b,"partition":%d,"offset":'
        end = b',"topic_id":%b}' % orjson.dumps(source.topic_id) if source.topic_id else b"}"
        origin_starts += [start % (orjson.dumps(source.topic), source.partition)] * record_count
        origin_ends += [end] * record_count
        partition_hints += [source.partition] * record_count
    columns: list[Iterable[bytes]] = [repeat(b',"relabelled":true')] if relabelled else []
    columns += [origin_starts, serialize_scalars(records.offsets), origin_ends]
    if batch.carried is not None:
        columns += [repeat(b',"carried":'), batch.carried]
    values = serialize_results(
        batch.titles,
        scored.scores,
        scored.labels,
        scored.version,
        batch.ids,
        columns,
        paths=scored.paths,
    )
    if batch.templates is not None:
        values = enrich_records(batch.templates, values)
    headers = _encode_result_headers(scored, carried_header_names)
    return OutgoingColumns(
        settings.kafka.output_topic, values, records.keys, headers, partition_hints
    )


def _encode_result_headers(scored: ScoredBatch, carried_names: frozenset[str]) -> list[bytes]:
    """Return each result's `label` and `model_version` headers, and then its carried headers."""
    label_headers, encoded_label_headers = _build_label_headers(scored.labels, scored.version)
    label_indices = scored.label_indices.tolist()
    input_headers = scored.batch.records.headers
    if not any(input_headers):
        return [encoded_label_headers[index] for index in label_indices]
    result_headers = []
    rows = zip(input_headers, label_indices, strict=True)
    for headers, run in groupby(rows, itemgetter(0)):
        carried = select_carried_headers(headers, carried_names)
        result_headers += [
            encode_headers(label_headers[index] + carried)
            if carried
            else encoded_label_headers[index]
            for _, index in run
        ]
    return result_headers


@lru_cache(maxsize=4)
def _build_label_headers(
    labels: tuple[str, ...], version: str
) -> tuple[list[Headers], list[bytes]]:
    """Return the `label` and `model_version` headers of each label, as pairs and encoded."""
    headers: list[Headers] = [
        (("label", label.encode()), ("model_version", version.encode())) for label in labels
    ]
    return headers, list(map(encode_headers, headers))
