"""The checkpoint directory: its file names, and writing and verifying its manifest."""

import hashlib
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from slugline.errors import InvalidCheckpointError, describe_error
from slugline_schemas.fields import get_utc_now
from slugline_schemas.manifest import (
    CHECKPOINT_FORMAT,
    READABLE_CHECKPOINT_FORMATS,
    Manifest,
    Metrics,
    ModelSpec,
    Provenance,
)

MANIFEST_FILE = "manifest.json"
NGRAM_FILE = "ngram.safetensors"
TRANSFORMER_DIRECTORY = "transformer"
TOKENIZER_FILE = f"{TRANSFORMER_DIRECTORY}/tokenizer.json"
WORDS_FILE = "words.json"
TOPIC_MODEL_FILE = "topics.safetensors"
GRAPH_FILE = "transformer.onnx"
# The training rows and the recipe, each in a file named by its SHA-256. Serving does not read them.
SOURCES_DIRECTORY = "sources"


def write_manifest(
    directory: Path, model: ModelSpec, metrics: Metrics | None, provenance: Provenance
) -> Manifest:
    """Hash the files in `directory`, then write and return the manifest.

    The manifest makes `directory` a checkpoint. Its version is the date and a digest prefix.
    """
    created_at = get_utc_now()
    files = sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and path.name != MANIFEST_FILE
        and path.parent != directory / SOURCES_DIRECTORY
    )
    fields = Manifest(
        **dict(model),
        format=CHECKPOINT_FORMAT,
        version="00000000-00000000",  # a placeholder until the digest is known
        created_at=created_at,
        metrics=metrics,
        provenance=provenance,
        files={path.relative_to(directory).as_posix(): _hash_file(path) for path in files},
    ).model_dump(mode="json")
    fields["version"] = f"{created_at:%Y%m%d}-{_compute_digest(fields)[:8]}"
    (directory / MANIFEST_FILE).write_bytes(orjson.dumps(fields, option=orjson.OPT_INDENT_2))
    return Manifest.model_validate(fields)


def save_source(directory: Path, data: bytes) -> str | None:
    """Store `data` as one of the checkpoint's sources. Return its SHA-256, or None if empty."""
    if not data:
        return None
    digest = hashlib.sha256(data).hexdigest()
    (directory / SOURCES_DIRECTORY).mkdir(exist_ok=True)
    (directory / SOURCES_DIRECTORY / digest).write_bytes(data)
    return digest


def list_sources(directory: Path, manifest: Manifest) -> list[Path]:
    """Return the paths of the checkpoint's stored training rows and recipe that exist.

    A missing source is not an error, because a user may delete sources to share the model. Raises
    InvalidCheckpointError if a source does not match its SHA-256.
    """
    digests = sorted(manifest.provenance.sources)
    paths = [directory / SOURCES_DIRECTORY / digest for digest in digests]
    existing_paths = [path for path in paths if path.is_file()]
    for path in existing_paths:
        if _hash_file(path) != path.name:
            raise _build_damage_error(
                f"{SOURCES_DIRECTORY}/{path.name[:12]} does not match its SHA-256"
            )
    return existing_paths


def parse_manifest(data: bytes) -> tuple[Manifest, str]:
    """Return the manifest in `data` and its digest, which covers every file through its hash.

    Raises InvalidCheckpointError if `data` is invalid, was edited, or has an unsupported format.
    """
    try:
        fields = orjson.loads(data)
        stored_format = fields.get("format") if isinstance(fields, dict) else None
        if stored_format not in (*READABLE_CHECKPOINT_FORMATS, None):
            raise InvalidCheckpointError(
                f"The checkpoint has format {stored_format!r}, and this release reads "
                f"only formats {READABLE_CHECKPOINT_FORMATS[0]} to {CHECKPOINT_FORMAT}. "
                "Upgrade Slugline."
            )
        manifest = Manifest.model_validate(fields)
    except (orjson.JSONDecodeError, ValidationError) as error:
        raise _build_damage_error(
            f"{MANIFEST_FILE} cannot be read ({describe_error(error)})"
        ) from None
    digest = _compute_digest(fields)
    if not manifest.version.endswith(digest[:8]):
        raise _build_damage_error(f"{MANIFEST_FILE} was changed after it was written")
    return manifest, digest


def verify_checkpoint(directory: Path, expected_digest: str | None = None) -> Manifest:
    """Check each file's hash against the manifest, and return the manifest.

    If `expected_digest` is given, the manifest must have that digest. Reads every file in full,
    and raises InvalidCheckpointError at the first mismatch.
    """
    if not (directory / MANIFEST_FILE).is_file():
        raise InvalidCheckpointError(
            f"{directory} is not a checkpoint: it has no {MANIFEST_FILE}. "
            "Make one with `slugline train`, or `slugline import` for a Transformers model."
        )
    manifest, digest = parse_manifest((directory / MANIFEST_FILE).read_bytes())
    if expected_digest not in (None, digest):
        raise _build_damage_error(f"{MANIFEST_FILE} is not the one that was promoted")
    for name, expected_hash in manifest.files.items():
        if not (directory / name).is_file():
            raise _build_damage_error(f"{name} is missing")
        if _hash_file(directory / name) != expected_hash:
            raise _build_damage_error(f"{name} does not match its SHA-256")
    return manifest


def _build_damage_error(cause: str) -> InvalidCheckpointError:
    return InvalidCheckpointError(
        f"The checkpoint is damaged: {cause}. Restore it, or train it again."
    )


def _compute_digest(fields: dict[str, Any]) -> str:
    """Return the SHA-256 of a manifest's `fields`, excluding the version that derives from it.

    `fields` must be as stored, because parsing adds the defaults of fields from later releases.
    """
    content = {key: value for key, value in fields.items() if key != "version"}
    return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
