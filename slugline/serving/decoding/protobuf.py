"""Decoding Protobuf with the writer's schema, into the values that JSON has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from slugline.kafka.record_format import decode_varint
from slugline.serving.decoding import scalars
from slugline.serving.decoding.proto_files import build_file_descriptors

FILE_NAME = "slugline-value.proto"


class ProtobufDecoder:
    """Decodes the messages of the file `definition`, which may import the files in `references`.

    The constructor blocks, and raises as `build_file_descriptors` does. `decode_payload` raises
    errors of many types for invalid input.
    """

    def __init__(self, definition: str, references: Mapping[str, str]) -> None:
        files = build_file_descriptors(FILE_NAME, {**references, FILE_NAME: definition})
        self._pool = descriptor_pool.DescriptorPool()
        for file in files:
            self._pool.Add(file)
        self._message_classes = {
            indexes: message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))
            for indexes, name in _iterate_message_names(files[-1].message_type, files[-1].package)
        }

    def decode_payload(self, payload: bytes) -> Any:
        """Return the message in `payload`, which starts with the indexes of its type."""
        index_count, position = decode_varint(payload, 0)
        indexes = []
        for _ in range(index_count):
            index, position = decode_varint(payload, position)
            indexes.append(index)
        # A count of 0 abbreviates the first message.
        message_class = self._message_classes.get(tuple(indexes) if index_count else (0,))
        if message_class is None:
            raise ValueError(f"the schema has no message at indexes {indexes[:10]}")
        return self._convert_message(message_class.FromString(payload[position:]))

    def _convert_message(self, message: Any) -> Any:
        """Return `message` by its `.proto` field names. An unset field with presence is omitted.

        Unlike Protobuf's own JSON mapping, this keeps 64-bit integers as numbers, and does not fail
        on an `Any` of an unknown type.
        """
        descriptor = message.DESCRIPTOR
        if descriptor.full_name == "confluent.type.Decimal":
            return scalars.convert_decimal(message.value, message.scale)
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return self._convert_item(descriptor.fields[0], message.value)
        if descriptor.full_name.startswith("google.protobuf."):
            with suppress(TypeError, ValueError, DecodeError, json_format.Error):
                return json_format.MessageToDict(
                    message, preserving_proto_field_name=True, descriptor_pool=self._pool
                )
        fields = {
            field.name: self._convert_field(field, getattr(message, field.name))
            for field in descriptor.fields
            if not field.has_presence or message.HasField(field.name)
        }
        if descriptor.extension_ranges:
            fields |= {
                f"[{field.full_name}]": self._convert_field(field, value)
                for field, value in message.ListFields()
                if field.is_extension
            }
        return fields

    def _convert_field(self, field: Any, value: Any) -> Any:
        """Return the `value` of a single, repeated or map `field`."""
        if not field.is_repeated:
            return self._convert_item(field, value)
        if not isinstance(value, Mapping):
            return [self._convert_item(field, item) for item in value]
        value_field = field.message_type.fields_by_name["value"]
        return {
            key if isinstance(key, str) else str(key).lower(): self._convert_item(value_field, item)
            for key, item in sorted(value.items(), key=lambda entry: entry[0])
        }

    def _convert_item(self, field: Any, value: Any) -> Any:
        """Return one `value` of the type of `field`."""
        if isinstance(value, bytes):
            return scalars.convert_bytes(value)
        if isinstance(value, float):
            is_32_bit = field.type == FieldDescriptor.TYPE_FLOAT
            return scalars.convert_float(value) if is_32_bit else scalars.convert_double(value)
        if field.enum_type:
            symbol = field.enum_type.values_by_number.get(value)
            return symbol.name if symbol else value
        return self._convert_message(value) if field.message_type else value


def _iterate_message_names(
    messages: Sequence[Any], scope: str, parent_indexes: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield the indexes and the full name of each of `messages` and of their nested messages."""
    for index, message in enumerate(messages):
        indexes, name = (*parent_indexes, index), f"{scope}.{message.name}".removeprefix(".")
        yield indexes, name
        yield from _iterate_message_names(message.nested_type, name, indexes)
