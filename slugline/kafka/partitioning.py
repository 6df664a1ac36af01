"""Dividing outgoing records into batches: by topic, then by partition, then by size."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from operator import add

import numpy as np
from kafka.partitioner import murmur2

from slugline.kafka.record_format import encode_headers
from slugline.kafka.records import OutgoingColumns, OutgoingRecord

# At least the bytes that a batch adds to each record's key, value and headers.
RECORD_OVERHEAD_BYTES = 16
BATCH_HEADER_BYTES = 61
# Fewer keys than this, or longer ones, are faster to hash one at a time.
MIN_VECTORIZED_KEY_COUNT = 32
MAX_VECTORIZED_KEY_BYTES = 512
MURMUR_SEED = np.uint32(0x9747B28C)
MURMUR_MULTIPLIER = np.uint32(0x5BD1E995)

type Outgoing = Sequence[OutgoingRecord | OutgoingColumns]


def group_by_topic(records: Outgoing) -> list[OutgoingColumns]:
    """Return `records` as columns that are not empty, in the same order within each topic."""
    groups: list[OutgoingColumns] = []
    latest_groups: dict[str, OutgoingColumns] = {}
    for record in records:
        if isinstance(record, OutgoingColumns):
            groups.append(record)
            latest_groups.pop(record.topic, None)
            continue
        if record.topic not in latest_groups:
            latest_groups[record.topic] = OutgoingColumns(record.topic, [], [], [], [])
            groups.append(latest_groups[record.topic])
        group = latest_groups[record.topic]
        group.values.append(record.value)
        group.keys.append(record.key)
        group.encoded_headers.append(encode_headers(record.headers))
        group.partition_hints.append(record.partition_hint)
    return [group for group in groups if group]


def split_by_partition(
    records: OutgoingColumns, partition_count: int
) -> Iterator[tuple[int, OutgoingColumns]]:
    """Yield each partition with its records: by the hash of the key, or else by the hint."""
    selectors = records.partition_hints
    if records.keys.count(None) < len(records):
        hashes = iter(hash_keys([key for key in records.keys if key is not None]))
        selectors = [
            hint if key is None else next(hashes)
            for key, hint in zip(records.keys, selectors, strict=True)
        ]
    partitions = [selector % partition_count for selector in selectors]
    order = sorted(range(len(partitions)), key=partitions.__getitem__)
    for partition, group in groupby(order, key=partitions.__getitem__):
        indices = list(group)
        span = range(indices[0], indices[-1] + 1)
        yield partition, records.select_rows(span if len(span) == len(indices) else indices)


def split_by_size(records: OutgoingColumns, max_bytes: int) -> Iterator[OutgoingColumns]:
    """Yield consecutive parts of `records`, each of one record or else of at most `max_bytes`."""
    sizes = map(add, map(len, records.values), map(len, records.encoded_headers))
    if any(records.keys):
        sizes = map(add, sizes, [len(key or b"") for key in records.keys])
    totals = list(accumulate(map(RECORD_OVERHEAD_BYTES.__add__, sizes), initial=0))
    start = 0
    while start < len(records):
        limit = totals[start] + max_bytes - BATCH_HEADER_BYTES
        stop = max(start + 1, bisect_right(totals, limit) - 1)
        yield records.select_rows(range(start, stop))
        start = stop


def hash_keys(keys: list[bytes]) -> list[int]:
    """Return the non-negative MurmurHash2 by which Kafka's Java client partitions each key."""
    max_length = max(map(len, keys))
    if len(keys) < MIN_VECTORIZED_KEY_COUNT or max_length > MAX_VECTORIZED_KEY_BYTES:
        return [murmur2(key) & 0x7FFFFFFF for key in keys]
    lengths = np.fromiter(map(len, keys), np.uint32, len(keys))
    word_counts = lengths // 4
    # Each row is a key padded with zeros, so its last, partial word is the hash's tail.
    padded_keys = np.array(keys, dtype=f"S{max_length // 4 * 4 + 4}")
    words = padded_keys.view("<u4").reshape(len(keys), -1)
    mixed_words = words * MURMUR_MULTIPLIER
    mixed_words = (mixed_words ^ (mixed_words >> 24)) * MURMUR_MULTIPLIER
    hashes = lengths ^ MURMUR_SEED
    for index in range(max_length // 4):
        updated_hashes = (hashes * MURMUR_MULTIPLIER) ^ mixed_words[:, index]
        hashes = np.where(index < word_counts, updated_hashes, hashes)
    tails = words[np.arange(len(keys)), word_counts]
    hashes = np.where(lengths % 4, (hashes ^ tails) * MURMUR_MULTIPLIER, hashes)
    hashes = (hashes ^ (hashes >> 13)) * MURMUR_MULTIPLIER
    positive_hashes: list[int] = ((hashes ^ (hashes >> 15)) & 0x7FFFFFFF).tolist()
    return positive_hashes
