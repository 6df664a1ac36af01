"""Generate the JSON Schema and AsyncAPI files, in the given directory or beside this script."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from slugline.settings import KafkaSettings, WorkerSettings
from slugline_schemas.fields import Contract
from slugline_schemas.messages import (
    MAX_ID_CHARS,
    TEXT_FIELDS,
    Correction,
    DeadLetter,
    Headline,
    Result,
)

Json = dict[str, Any]

FILE_STEMS: dict[type[Contract], str] = {
    Headline: "headline",
    Correction: "correction",
    Result: "result",
    DeadLetter: "dead-letter",
}
HEADERS: dict[type[Contract], list[str]] = {
    Result: ["label", "model_version"],
    DeadLetter: ["reason"],
}
KAFKA_DEFAULTS = KafkaSettings()
CHANNELS: dict[str, tuple[str, type[Contract], str]] = {
    "headlines": (KAFKA_DEFAULTS.input_topic, Headline, "Headlines to label."),
    "corrections": (
        KAFKA_DEFAULTS.corrections_topic,
        Correction,
        "Corrected labels, for the trainer.",
    ),
    "results": (KAFKA_DEFAULTS.output_topic, Result, "Every result, at least once."),
    "resultsByLabel": (
        KAFKA_DEFAULTS.output_topic + ".{label}",
        Result,
        "With worker.label_topics on, the results that have this label or one below it, and are "
        "not uncertain.",
    ),
    "deadLetters": (
        KAFKA_DEFAULTS.dead_letter_topic,
        DeadLetter,
        "Records that could not be used.",
    ),
}
LABEL_PARAMETER_DESCRIPTION = (
    "A label of up to 100 ASCII letters, digits, `_` and `-`, as it is. Any other becomes its "
    "ASCII words and eight hex digits of its SHA-256. `slugline create-topics` lists the names."
)


class WithoutFieldTitles(GenerateJsonSchema):
    """Omits each field's `title`, which would only repeat its name."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def build_schema(model: type[Contract], ref_prefix: str = "#/$defs/") -> Json:
    """Return the JSON Schema of `model`, adjusted to match what Slugline really accepts."""
    schema = model.model_json_schema(
        ref_template=ref_prefix + "{model}", schema_generator=WithoutFieldTitles
    )
    fields = schema["properties"]
    if model in (Headline, Correction):  # pydantic writes only the first of a field's aliases
        schema["required"].remove("title")
        schema["anyOf"] = [
            {"required": [name], "properties": {name: {"type": "string", "pattern": r"\S"}}}
            for name in TEXT_FIELDS
        ]
        names = ", ".join(TEXT_FIELDS)
        fields |= {name: {"description": f"The text is one of {names}."} for name in TEXT_FIELDS}
    if model is Headline:  # the worker takes any number as an id, and ignores a body of other types
        fields["id"] |= {"type": ["string", "number", "null"], "maxLength": MAX_ID_CHARS}
        del fields["id"]["anyOf"], fields["body"]["anyOf"]
    if model is Correction:  # the first name present is read, whatever its value
        for index, choice in enumerate(schema["anyOf"]):
            choice["properties"] |= dict.fromkeys(TEXT_FIELDS[:index], False)
    return schema


def build_message(model: type[Contract], schema: Json) -> Json:
    """Return the AsyncAPI message for `model`, with its Kafka key and headers."""
    header_names = HEADERS.get(model, [])
    key_description = (
        "The input's key, if it had one." if header_names else "Optional, and any bytes."
    )
    message = {
        "summary": schema["description"],
        "payload": {"$ref": f"#/components/schemas/{model.__name__}"},
        "bindings": {
            "kafka": {"key": {"type": ["string", "null"], "description": key_description}}
        },
    }
    if model is not Correction:
        carried_header = {
            "type": "string",
            "description": "Copied from a headline to its result or dead letter.",
        }
        headers = {name: schema["properties"][name] for name in header_names}
        headers |= dict.fromkeys(WorkerSettings().carry_headers, carried_header)
        message["headers"] = {"type": "object", "properties": headers, "required": header_names}
    return message


def build_asyncapi() -> Json:
    """Return the AsyncAPI document, with a channel and an operation for each topic."""
    messages: Json = {}
    schemas: Json = {}
    document: Json = {
        "asyncapi": "3.1.0",
        "info": {
            "title": "Slugline",
            "version": "1",
            "description": "Operations are Slugline's own, and names are the default settings.",
        },
        "defaultContentType": "application/json",
        "servers": {"kafka": {"host": KAFKA_DEFAULTS.bootstrap_servers, "protocol": "kafka"}},
        "channels": {},
        "operations": {},
        "components": {"messages": messages, "schemas": schemas},
    }
    for model in FILE_STEMS:
        schema = build_schema(model, "#/components/schemas/")
        schemas.update(schema.pop("$defs", {}) | {model.__name__: schema})
        messages[model.__name__] = build_message(model, schema)
    for name, (address, model, description) in CHANNELS.items():
        document["channels"][name] = {
            "address": address,
            "description": description,
            "messages": {model.__name__: {"$ref": f"#/components/messages/{model.__name__}"}},
        }
        document["operations"][name] = {
            "action": "send" if model in HEADERS else "receive",
            "channel": {"$ref": f"#/channels/{name}"},
        }
    document["channels"]["resultsByLabel"]["parameters"] = {
        "label": {"description": LABEL_PARAMETER_DESCRIPTION}
    }
    return document


def write_files(output_directory: Path) -> None:
    """Write one JSON Schema for each record type, and `asyncapi.json`."""
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    files = {
        f"{name}.schema.json": dialect | build_schema(model) for model, name in FILE_STEMS.items()
    }
    files["asyncapi.json"] = build_asyncapi()
    for name, document in files.items():
        (output_directory / name).write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
