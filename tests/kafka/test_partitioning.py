"""The division of outgoing records into batches."""

from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from slugline.kafka import partitioning
from slugline.kafka.record_format import encode_records
from slugline.kafka.records import OutgoingRecord


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=8))
def test_keys_are_hashed_as_the_library_hashes_them(keys):
    keys = [*keys, b"", b"a\0\0"] * partitioning.MIN_VECTORIZED_KEY_COUNT
    assert partitioning.hash_keys(keys) == [murmur2(key) & 0x7FFFFFFF for key in keys]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.binary(), st.integers(0, 9))),
    st.integers(1, 4),
    st.integers(0, 400),
)
def test_each_record_reaches_its_partition_in_order_within_the_size_limit(
    rows, partition_count, max_bytes
):
    records = [
        OutgoingRecord(topic, b"%d" % index, key, (), hint)
        for index, (topic, key, hint) in enumerate(rows)
    ]
    expected, actual = {}, {}
    for topic, value, key, _, hint in records:
        selector = hint if key is None else murmur2(key) & 0x7FFFFFFF
        expected.setdefault((topic, selector % partition_count), []).append((key, value))
    for group in partitioning.group_by_topic(records):
        for partition, partition_records in partitioning.split_by_partition(group, partition_count):
            for batch in partitioning.split_by_size(partition_records, max_bytes):
                size = partitioning.BATCH_HEADER_BYTES + len(encode_records(batch))
                assert len(batch) == 1 or size <= max_bytes
                pairs = zip(batch.keys, batch.values, strict=True)
                actual.setdefault((batch.topic, partition), []).extend(pairs)
    assert actual == expected
