"""Consumed records and scored batches, for tests that need no broker."""

import time

from slugline.kafka.records import Record, RecordColumns
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import WorkerSettings


def make_records(values, **fields):
    """Return a record of partition 0 for each of `values`, with `fields` overriding any field."""
    now_ms = int(time.time() * 1000)
    return RecordColumns.from_records(
        Record("in", 0, offset, now_ms, None, value)._replace(**fields)
        for offset, value in enumerate(values)
    )


def make_title_batch(titles):
    """Return a batch with a headline for each of `titles`, whose offset is its index."""
    records = make_records(title.encode() for title in titles)
    return RecordDeserializer(WorkerSettings(plain_text=True)).deserialize_batch(records)
