"""What a checkpoint was trained on, and therefore which rows can measure it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slugline.checkpoint import SOURCES_DIRECTORY
from slugline.classifier.arrays import BoolArray
from slugline.classifier.inputs.chinese import build_training_conversion
from slugline.evaluation.fingerprints import (
    compute_fingerprint,
    get_fingerprinted_mask,
    prepare_row_texts,
)
from slugline.tables.rows import Row
from slugline.tables.serialization import deserialize_rows
from slugline_schemas.manifest import Manifest, TextPreparation

RowKeys = NDArray[np.uint64]
SourceFinder = Callable[[str | None], bytes | None]
"""Returns the content of the source that has the given SHA-256, or None if it is absent."""


@dataclass(frozen=True)
class _Source:
    """A source of rows. Two are equal if they have the same content, wherever they are stored."""

    digest: str
    find_source: SourceFinder = field(compare=False)

    def read_rows(self) -> list[Row]:
        """Return the rows, or raise `FileNotFoundError` if the source is absent."""
        data = self.find_source(self.digest)
        if data is None:
            raise FileNotFoundError(self.digest)
        return deserialize_rows(data)


@dataclass(frozen=True)
class TrainingData:
    """The sources of one checkpoint. Each is read on first use, and is empty if it is absent."""

    manifest: Manifest
    find_source: SourceFinder
    resolve_rows: Callable[[list[Row]], list[Row]] = list
    """It is applied to the rows of each source, and may rename their labels."""

    @property
    def is_known(self) -> bool:
        """False for an imported model, and for one whose sources were deleted."""
        provenance = self.manifest.provenance
        has_no_true_labels = bool(provenance.pseudo_labelling) and not provenance.trained_sha256
        return has_no_true_labels or bool(self._packed_fingerprints)

    @cached_property
    def held_out_rows(self) -> list[Row]:
        """The dev rows. They never include corrections."""
        return self._load_rows(self.manifest.provenance.held_out_sha256)

    @cached_property
    def file_rows(self) -> list[Row]:
        """Every labelled row of the training file, including those that were held out."""
        return [row for row in self._load_rows(self.manifest.provenance.data_sha256) if row.labels]

    @cached_property
    def model_labelled_rows(self) -> list[Row]:
        """Rows with pseudo-labels: the held-out ones, or if there are none, those trained on."""
        provenance = self.manifest.provenance
        return self._load_rows(
            provenance.model_labelled_held_out_sha256 or provenance.model_labelled_sha256
        )

    @cached_property
    def corrections(self) -> list[Row]:
        """The corrections that the training was given, oldest first."""
        return self._load_rows(self.manifest.provenance.corrections_sha256)

    @cached_property
    def trained_rows(self) -> list[Row]:
        """The rows of the training file and the corrections that were not held out."""
        rows = self.file_rows + self.corrections
        return list(compress(rows, self._get_fingerprinted_mask(rows)))

    def exclude_trained_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Return `rows` without those that the model was trained on; all of them if not `is_known`.

        A row also counts as trained on if it differs from a training row only in what
        `compute_row_keys` ignores, or is the bare title of a training article.
        """
        provenance, with_bodies = self.manifest.provenance, self.manifest.text.body
        keys = np.array(compute_row_keys(rows, with_bodies=with_bodies), dtype=np.uint64)
        is_trained = self._get_fingerprinted_mask(rows)
        digests = filter(None, (provenance.data_sha256, provenance.corrections_sha256))
        for digest, key_has_body in product(digests, {False, with_bodies}):
            source = _Source(digest, self.find_source)
            with suppress(FileNotFoundError):
                source_keys = _compute_source_keys(source, with_bodies=key_has_body)
                is_trained |= self._get_copy_mask(keys, source, source_keys)
        return list(compress(rows, ~is_trained))

    def _get_copy_mask(self, keys: RowKeys, source: _Source, source_keys: RowKeys) -> BoolArray:
        """Return a mask of the `keys` that belong to a row of `source` that was trained on."""
        is_candidate = np.isin(source_keys, keys)
        candidates = list(compress(source.read_rows(), is_candidate)) if is_candidate.any() else []
        # A source also has rows that were held out, or that have no label.
        is_labelled = np.array([bool(row.labels) for row in candidates], dtype=bool)
        is_trained = is_labelled & self._get_fingerprinted_mask(candidates)
        return np.isin(keys, source_keys[is_candidate][is_trained])

    @cached_property
    def _packed_fingerprints(self) -> bytes:
        return self.find_source(self.manifest.provenance.trained_sha256) or b""

    def _get_fingerprinted_mask(self, rows: Sequence[Row]) -> BoolArray:
        """Return a mask of the rows whose input, as this model prepares it, was a training text."""
        return get_fingerprinted_mask(rows, self.manifest.text, self._packed_fingerprints)

    def _load_rows(self, digest: str | None) -> list[Row]:
        return self.resolve_rows(deserialize_rows(self.find_source(digest) or b""))


def find_directory_source(directory: Path, digest: str | None) -> bytes | None:
    """Return the source `digest` of the checkpoint in `directory`, or None if it is absent."""
    if digest and (path := directory / SOURCES_DIRECTORY / digest).is_file():
        return path.read_bytes()
    return None


def compute_row_keys(rows: Sequence[Row], *, with_bodies: bool = False) -> list[int]:
    """Return a hash of each row under the newest normalization, whichever one a model uses.

    Copies of one headline therefore have one key, despite links, wire markers, letter case or the
    Chinese script.
    """
    conversion = build_training_conversion([])  # the same conversion for any rows
    preparation = TextPreparation(body=with_bodies, script_conversion=conversion)
    return [compute_fingerprint(text) for text in prepare_row_texts(rows, preparation)]


@lru_cache(maxsize=4)
def _compute_source_keys(source: _Source, *, with_bodies: bool) -> RowKeys:
    """Return the keys of a source's rows, which a candidate usually shares with its baseline."""
    return np.array(compute_row_keys(source.read_rows(), with_bodies=with_bodies), dtype=np.uint64)
