"""Decoding and encoding the records inside a Kafka record batch (format v2), as columns.

kafka-python creates several objects for each record, and decompresses a batch whole, whatever its
size. It still reads and writes the batch header. The format of a record is:

    length, attributes (1 byte), timestamp delta, offset delta, key, value, header count, headers

Numbers are zigzag varints. Keys, values and both parts of a header are a length (-1 for null)
followed by that many bytes.
"""

import gzip
import io
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from kafka.codec import snappy_decode
from kafka.record.util import decode_varint as decode_varint
from kafka.record.util import encode_varint as write_varint

from slugline.kafka.records import (
    MAX_BATCH_BYTES,
    InputHeaders,
    OutgoingColumns,
    PartialValue,
    RecordColumns,
)

DECOMPRESSION_CHUNK_BYTES = 64 * 1024
# Of a larger compressed record, only the first `PARTIAL_RECORD_BYTES` are kept.
MAX_DECOMPRESSED_RECORD_BYTES = 4 * 1024 * 1024
PARTIAL_RECORD_BYTES = 1024 * 1024
MIN_RECORD_BYTES = 7
NULL_FIELD = b"\x01"

# By Kafka's codec id. Snappy has no stream reader, but expands its input 22 times at most.
_STREAM_OPENERS: dict[int, Callable[[bytes], Any]] = {
    1: lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)),
    2: lambda data: io.BytesIO(snappy_decode(data)),
    3: lambda data: lz4.frame.LZ4FrameFile(io.BytesIO(data)),
    4: lambda data: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True),
}


class BatchDecoder:
    """Decodes the records of one batch in steps, and decompresses only what a step needs.

    `batch` is kafka-python's `DefaultRecordBatch`, and `payload` is the bytes after its header.
    """

    def __init__(self, batch: Any, payload: bytes) -> None:
        self.remaining_count: int = batch.records_count
        self._base_offset: int = batch.base_offset
        # With the broker's append time, every record has the batch's timestamp.
        self._is_append_time: bool = batch.timestamp_type == batch.LOG_APPEND_TIME
        self._base_timestamp: int = (
            batch.max_timestamp if self._is_append_time else batch.first_timestamp
        )
        codec = batch.compression_type
        self._stream = _STREAM_OPENERS[codec](payload) if codec else io.BytesIO()
        self._buffer = b"" if codec else payload
        self._position = 0

    def decode_records(self, records: RecordColumns, max_records: int) -> None:
        """Append to each column of `records` but `sources`, until it is full or the batch ends."""
        while self.remaining_count and not records.is_full(max_records):
            start_count = len(records.offsets)
            self._fill_buffer(MIN_RECORD_BYTES)
            length, start = decode_varint(self._buffer, self._position)
            if length > MAX_DECOMPRESSED_RECORD_BYTES and start + length > len(self._buffer):
                self._position = start
                self._decode_partial_record(records, length)
            else:
                self._fill_buffer(start - self._position + length)
                max_count = min(self.remaining_count, max_records - start_count)
                self._decode_buffered_records(records, max_count)
            decoded_count = len(records.offsets) - start_count
            self.remaining_count -= decoded_count
            if self._is_append_time:
                records.timestamps[start_count:] = [self._base_timestamp] * decoded_count

    def _fill_buffer(self, byte_count: int) -> None:
        """Decompress until the buffer has `byte_count` unread bytes, or raise `EOFError`."""
        while (missing_count := byte_count - (len(self._buffer) - self._position)) > 0:
            chunk = self._stream.read(max(missing_count, DECOMPRESSION_CHUNK_BYTES))
            if not chunk:
                raise EOFError(f"the batch ends {missing_count} bytes before its last record does")
            self._buffer = self._buffer[self._position :] + chunk
            self._position = 0

    def _decode_buffered_records(self, records: RecordColumns, max_count: int) -> None:
        """Append up to `max_count` records that are whole in the buffer, within the byte limit.

        This loop runs for every record, so it decodes varints of one and two bytes inline.
        """
        buffer, position = self._buffer, self._position
        buffer_size = len(buffer)
        stop = min(
            buffer_size - MIN_RECORD_BYTES + 1, position + MAX_BATCH_BYTES - records.byte_count
        )
        base_offset, base_timestamp = self._base_offset, self._base_timestamp
        offsets, timestamps = records.offsets, records.timestamps
        keys, values, headers = records.keys, records.values, records.headers
        encoded_headers = b""
        decoded_headers: InputHeaders = ()
        for _ in range(max_count):
            if position >= stop:
                break
            if (byte := buffer[position]) < 128:
                length, index = byte >> 1, position + 1
            elif (next_byte := buffer[position + 1]) < 128:
                length, index = (byte - 128 >> 1) + (next_byte << 6), position + 2
            else:
                length, index = decode_varint(buffer, position)
            if index + length > buffer_size:
                break
            position = index + length

            if (byte := buffer[index + 1]) < 128 and not byte & 1:
                delta, index = byte >> 1, index + 2
            else:
                delta, index = decode_varint(buffer, index + 1)
            timestamps.append(base_timestamp + delta)

            if (byte := buffer[index]) < 128:
                delta, index = byte >> 1, index + 1
            elif (next_byte := buffer[index + 1]) < 128:
                delta, index = (byte - 128 >> 1) + (next_byte << 6), index + 2
            else:
                delta, index = decode_varint(buffer, index)
            offsets.append(base_offset + delta)

            if (byte := buffer[index]) == 1:
                key, index = None, index + 1
            elif byte < 128:
                start, index = index + 1, index + 1 + (byte >> 1)
                key = buffer[start:index]
            else:
                key, index = _decode_bytes(buffer, index)
            keys.append(key)

            if (byte := buffer[index]) < 128:
                start, index = index + 1, index + 1 + (byte >> 1)
                values.append(None if byte == 1 else buffer[start:index])
            elif (next_byte := buffer[index + 1]) < 128:
                start, index = index + 2, index + 2 + (byte - 128 >> 1) + (next_byte << 6)
                values.append(buffer[start:index])
            else:
                value, index = _decode_bytes(buffer, index)
                values.append(value)

            if not buffer[index]:
                headers.append(())
                continue
            # Consecutive records often have the same headers, such as a schema's id.
            if buffer[index:position] != encoded_headers:
                encoded_headers = buffer[index:position]
                decoded_headers = decode_headers(buffer, index)
            headers.append(decoded_headers)
        records.byte_count += position - self._position
        self._position = position

    def _decode_partial_record(self, records: RecordColumns, length: int) -> None:
        """Append the start of a record of `length` bytes, and skip the rest of it in chunks."""
        self._fill_buffer(PARTIAL_RECORD_BYTES)
        head = self._buffer[self._position :]
        self._buffer, self._position = b"", 0
        unread_count = length - len(head)
        while unread_count:
            chunk = self._stream.read(min(unread_count, PARTIAL_RECORD_BYTES))
            if not chunk:
                raise EOFError(f"the batch ends {unread_count} bytes before its last record does")
            unread_count -= len(chunk)
        timestamp_delta, index = decode_varint(head, 1)
        offset_delta, index = decode_varint(head, index)
        key, index = _decode_bytes(head, index)
        has_value = index + MIN_RECORD_BYTES < len(head)
        value = PartialValue((has_value and _decode_bytes(head, index)[0]) or b"")
        value.record_size = length
        records.timestamps.append(self._base_timestamp + timestamp_delta)
        records.offsets.append(self._base_offset + offset_delta)
        records.keys.append(key)
        records.values.append(value)
        records.headers.append(())
        records.byte_count += len(head)


def decode_headers(buffer: bytes, index: int = 0) -> InputHeaders:
    """Return the headers whose count is at `index`. Invalid UTF-8 in a name becomes U+FFFD."""
    header_count, index = decode_varint(buffer, index)
    headers = []
    for _ in range(header_count):
        name, index = _decode_bytes(buffer, index)
        value, index = _decode_bytes(buffer, index)
        headers.append(((name or b"").decode(errors="replace"), value))
    return headers


def _decode_bytes(buffer: bytes, index: int) -> tuple[bytes | None, int]:
    """Return the nullable field whose length is at `index`, and the index after the field."""
    length, index = decode_varint(buffer, index)
    return (None, index) if length < 0 else (buffer[index : index + length], index + length)


@lru_cache(maxsize=32_768)
def encode_varint(number: int) -> bytes:
    """Return `number` as a zigzag varint."""
    encoded = bytearray()
    write_varint(number, encoded.append)
    return bytes(encoded)


def encode_headers(headers: Sequence[tuple[str, bytes]]) -> bytes:
    """Return the header count and the `headers` of one record."""
    parts = [encode_varint(len(headers))]
    for name, value in headers:
        encoded_name = name.encode()
        parts += (encode_varint(len(encoded_name)), encoded_name, encode_varint(len(value)), value)
    return b"".join(parts)


def encode_records(records: OutgoingColumns) -> bytes:
    """Return the uncompressed payload of a batch of `records`, which all have its timestamp."""
    keys = records.keys
    if keys.count(None) < len(keys):
        key_fields = [NULL_FIELD if key is None else encode_varint(len(key)) + key for key in keys]
    else:
        key_fields = [NULL_FIELD] * len(keys)
    fields = zip(
        repeat(b"\x00\x00"),  # the attributes and the timestamp delta
        map(encode_varint, range(len(keys))),
        key_fields,
        map(encode_varint, map(len, records.values)),
        records.values,
        records.encoded_headers,
    )
    bodies = list(map(b"".join, fields))
    lengths = map(encode_varint, map(len, bodies))
    return b"".join(chain.from_iterable(zip(lengths, bodies, strict=True)))
