"""Text fingerprints, which identify the rows that a model was trained on."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation

FINGERPRINT_DTYPE = np.dtype(">u8")


def prepare_row_texts(rows: Sequence[Row], preparation: TextPreparation) -> list[str]:
    """Return the normalized model input of each row, built from its text and its body."""
    bodies, publishers = (row.body for row in rows), (row.publisher for row in rows)
    return prepare_texts([row.text for row in rows], bodies, preparation, publishers)


def compute_fingerprint(text: str) -> int:
    """Return a case-insensitive 64-bit hash of a text from `prepare_row_texts`.

    Checkpoints store these hashes, so the algorithm must not change.
    """
    return int.from_bytes(hashlib.sha256(text.casefold().encode()).digest()[:8])


def pack_fingerprints(texts: Iterable[str]) -> bytes:
    """Return the distinct fingerprints of `texts` as sorted big-endian 64-bit integers."""
    fingerprints = {compute_fingerprint(text) for text in texts}
    return np.array(sorted(fingerprints), FINGERPRINT_DTYPE).tobytes()


def get_fingerprinted_mask(
    rows: Sequence[Row], preparation: TextPreparation, packed_fingerprints: bytes
) -> BoolArray:
    """Return a mask of the rows whose fingerprint is in `packed_fingerprints`.

    `packed_fingerprints` is the output of `pack_fingerprints` for texts that were normalized
    with the same `preparation`.
    """
    texts = prepare_row_texts(rows, preparation)
    row_fingerprints = np.array([compute_fingerprint(text) for text in texts], FINGERPRINT_DTYPE)
    return np.isin(row_fingerprints, np.frombuffer(packed_fingerprints, FINGERPRINT_DTYPE))
