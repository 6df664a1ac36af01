"""The columnar decoder and encoder, against kafka-python's own."""

import struct
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.protocol.consumer import IsolationLevel
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder
from kafka.record.util import calc_crc32c

from slugline.kafka import internals, record_format
from slugline.kafka.records import MAX_BATCH_BYTES, OutgoingColumns, PartialValue, RecordColumns

PARTITION = TopicPartition("in", 3)
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
# Each length is beside a point at which its varint gains a byte, or a chunk ends.
BYTES = st.binary(max_size=4) | st.sampled_from([57, 63, 64, 8191, 8192, 70_000]).map(b"x".__mul__)
HEADERS = st.lists(st.tuples(st.text(max_size=3), st.none() | BYTES), max_size=2)
OFFSET_STEPS = st.sampled_from([1, 1, 63, 9000])
RECORDS = st.tuples(
    OFFSET_STEPS, st.integers(0, 2**41), st.none() | BYTES, st.none() | BYTES, HEADERS
)
BATCH_KINDS = st.sampled_from(["plain", "append time", "compacted", "committed", "aborted"])


def build_batch(records, base_offset=0, codec=0, producer_id=-1, flags=0, removed_count=0):
    """Return a batch of (offset step, timestamp, key, value, headers), as a broker stores it."""
    builder = DefaultRecordBatchBuilder(2, codec, producer_id >= 0, producer_id, 0, 0, 2**31)
    offset = -1
    for step, *fields in records:
        offset += step
        builder.append(offset, *fields)
    data = builder.build()
    (attributes,) = struct.unpack_from(">h", data, builder.ATTRIBUTES_OFFSET)
    struct.pack_into(
        ">hi", data, builder.ATTRIBUTES_OFFSET, attributes | flags, offset + removed_count
    )
    struct.pack_into(">I", data, builder.CRC_OFFSET, calc_crc32c(data[builder.ATTRIBUTES_OFFSET :]))
    struct.pack_into(">q", data, 0, base_offset)
    return bytes(data), base_offset + offset + removed_count + 1


def read_polls(data, fetch_offset=0, max_records=4096, **options):
    """Yield the records of each poll of a fetch response, and the position after it."""
    cluster = SimpleNamespace(topic_id=lambda _: None)
    consumer = SimpleNamespace(_fetcher=SimpleNamespace(), _cluster=cluster)
    reader = internals.RecordReader(consumer)
    reader.max_records = max_records
    fetched = consumer._fetcher.PartitionRecords(
        fetch_offset, PARTITION, MemoryRecords(data), **options
    )
    while fetched:
        reader.records = RecordColumns()
        fetched.take(max_records)
        yield reader.records, fetched.next_fetch_offset


def get_fields(record):
    return (
        *record[:2],
        record.offset,
        record.timestamp,
        record.key,
        record.value,
        [*record.headers],
    )


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.lists(RECORDS, min_size=1, max_size=5), st.integers(0, 4), BATCH_KINDS),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 6),
    st.floats(0, 0.99),
)
def test_the_decoder_reads_what_the_library_reads(batches, max_records, start_fraction):
    data, next_offset, aborted_transactions, fetch_offset = b"", 0, [], None
    for records, codec, kind in batches:
        is_transactional = kind in ("committed", "aborted")
        if kind == "aborted":
            aborted_transactions.append(SimpleNamespace(producer_id=5, first_offset=next_offset))
        batch, next_offset = build_batch(
            records,
            next_offset,
            codec,
            producer_id=5 if is_transactional else -1,
            flags=DefaultRecordBatchBuilder.TIMESTAMP_TYPE_MASK * (kind == "append time"),
            removed_count=2 * (kind == "compacted"),
        )
        data += batch
        if fetch_offset is None:
            fetch_offset = int(start_fraction * next_offset)
        if is_transactional:
            marker = (1, 0, struct.pack(">hh", 0, kind == "committed"), b"", [])
            flags = DefaultRecordBatchBuilder.CONTROL_MASK
            batch, next_offset = build_batch([marker], next_offset, producer_id=5, flags=flags)
            data += batch
    data += batch[:-1]  # a response may end inside a batch
    options = {
        "isolation_level": IsolationLevel.READ_COMMITTED,
        "aborted_transactions": aborted_transactions,
    }
    reference = Fetcher.PartitionRecords(fetch_offset, PARTITION, MemoryRecords(data), **options)
    expected = list(map(get_fields, reference.take()))

    actual = []
    for records, position in read_polls(data, fetch_offset, max_records, **options):
        assert len(records) <= max_records
        actual += map(get_fields, records)
        assert actual == [fields for fields in expected if fields[2] < position]
    assert (actual, position) == (expected, reference.next_fetch_offset)


@pytest.mark.parametrize("magic", [0, 1])
def test_the_legacy_formats_are_read(magic):
    builder = MemoryRecordsBuilder(magic, 0, 1000)
    for value in (b"first", b"second", None):
        builder.append(5, b"key", value)
    builder.close()
    ((records, position),) = read_polls(bytes(builder.buffer()), fetch_offset=1)
    assert (records.offsets, records.values, position) == ([1, 2], [b"second", None], 3)


def test_a_control_batch_that_compaction_has_emptied_is_skipped():
    flags = DefaultRecordBatchBuilder.CONTROL_MASK
    empty_batch, next_offset = build_batch([], producer_id=5, flags=flags, removed_count=1)
    batch, _ = build_batch([(1, 0, None, b"value", [])], next_offset)
    ((records, position),) = read_polls(empty_batch + batch)
    assert (records.values, position) == ([b"value"], 2)


def test_a_batch_that_fails_its_checksum_raises():
    data, _ = build_batch([(1, 0, None, b"value", [])])
    with pytest.raises(CorruptRecordError):
        list(read_polls(data.replace(b"value", b"VALUE")))


def test_a_header_name_that_is_not_utf8_is_decoded_with_replacements():
    encoded = record_format.encode_headers([("a?", b"\xff")]).replace(b"?", b"\xfe")
    assert record_format.decode_headers(encoded) == [("a\ufffd", b"\xff")]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_memory_is_bounded_however_much_a_batch_expands(codec):
    large_record = (1, 0, None, bytes(900_000), [])
    oversized_record = (1, 0, b"key", bytes(40_000_000), [("name", b"value")])
    last_record = (1, 0, None, b"last", [])
    data, _ = build_batch(
        [*[large_record] * 40, oversized_record, last_record], codec=CODECS[codec]
    )
    rows = []
    tracemalloc.start()
    for records, _ in read_polls(data):
        assert records.byte_count < MAX_BATCH_BYTES + 1_200_000
        rows += [(row.offset, row.key, type(row.value), row.value[:4]) for row in records]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 5 * MAX_BATCH_BYTES
    assert rows == [
        *[(offset, None, bytes, bytes(4)) for offset in range(40)],
        (40, b"key", PartialValue, bytes(4)),
        (41, None, bytes, b"last"),
    ]


@given(
    st.lists(
        st.tuples(
            st.none() | BYTES, BYTES, st.lists(st.tuples(st.text(max_size=3), BYTES), max_size=2)
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([1, 70]),
)
def test_the_encoder_writes_the_bytes_that_the_library_writes(rows, repeat_count):
    rows = rows * repeat_count
    keys, values, headers = map(list, zip(*rows, strict=True))
    encoded_headers = list(map(record_format.encode_headers, headers))
    columns = OutgoingColumns("out", values, keys, encoded_headers, [0] * len(rows))
    expected, _ = build_batch([(1, 9, *row) for row in rows])
    header_size = DefaultRecordBatchBuilder.HEADER_STRUCT.size
    assert record_format.encode_records(columns) == expected[header_size:]
