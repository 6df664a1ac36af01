"""Converts a batch's scores to results, with the fields of `slugline_schemas.messages.Result`.

`build_results` returns dicts, and `serialize_results` returns the JSON of the same dicts without
building them. Both convert a whole column at a time, because they run for every record.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import islice, repeat
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.cascade import Scores
from slugline_schemas.fields import get_utc_now
from slugline_schemas.messages import MAX_TITLE_CHARS

MAX_ALTERNATIVES = 3
# A confidence is rounded to a multiple of 1 / CONFIDENCE_STEPS.
CONFIDENCE_STEPS = 10_000

LabelPaths = tuple[tuple[str, ...], ...]
"""For each of a model's labels, the labels from the root of its hierarchy to it."""


def build_results(
    texts: Sequence[str],
    scores: Scores,
    labels: Sequence[str],
    version: str,
    *,
    paths: LabelPaths | None = None,
) -> list[dict[str, Any]]:
    """Return a dict of result fields for each of `texts`, with `id` set to None.

    `labels` names the columns of `scores`, and `version` is the model's version. With `paths`,
    each result has a `path`.
    """
    top_indices, confidence_steps = _rank_labels(scores)
    top_labels = np.array(labels, dtype=object)[top_indices]
    confidences = confidence_steps / CONFIDENCE_STEPS

    # One flat list for the batch, of which each text takes `alternative_count` entries.
    alternative_count = top_indices.shape[1] - 1
    alternatives = [
        {"label": label, "confidence": confidence}
        for label, confidence in zip(
            top_labels[:, 1:].ravel().tolist(), confidences[:, 1:].ravel().tolist(), strict=True
        )
    ]
    classified_at = _format_current_time()
    rows = zip(
        texts,
        top_labels[:, 0].tolist(),
        confidences[:, 0].tolist(),
        scores.uncertain.tolist(),
        scores.escalated.tolist(),
        strict=True,
    )
    results = [
        {
            "schema_version": 1,
            "id": None,
            "title": text[:MAX_TITLE_CHARS],
            "label": label,
            "confidence": confidence,
            "alternatives": alternatives[row * alternative_count : (row + 1) * alternative_count],
            "uncertain": uncertain,
            "tier": "transformer" if escalated else "ngram",
            "model_version": version,
            "classified_at": classified_at,
        }
        for row, (text, label, confidence, uncertain, escalated) in enumerate(rows)
    ]
    if scores.selected_labels is not None:
        for result, names in zip(results, _list_selected_labels(scores, labels), strict=True):
            result["labels"] = names
    if paths:
        for result, label_index in zip(results, top_indices[:, 0].tolist(), strict=True):
            result["path"] = list(paths[label_index])
    return results


def serialize_results(
    texts: Sequence[str],
    scores: Scores,
    labels: Sequence[str],
    version: str,
    ids: Sequence[str | None] | None = None,
    extra_columns: Sequence[Iterable[bytes]] = (),
    *,
    paths: LabelPaths | None = None,
) -> list[bytes]:
    """Return the compact JSON of each result of `build_results`, with its entry of `ids`.

    Each of `extra_columns` has a fragment of JSON for each text. A text's fragments are joined and
    inserted before the closing brace, so together they must be members with leading commas.
    """
    if not texts:
        return []
    if max(map(len, texts)) > MAX_TITLE_CHARS:
        texts = [text[:MAX_TITLE_CHARS] for text in texts]
    columns: list[Iterable[bytes]] = [
        repeat(b'{"schema_version":1,"id":'),
        repeat(b"null") if ids is None else serialize_scalars(ids),
        repeat(b',"title":'),
        serialize_scalars(texts),
    ]
    top_indices, confidence_steps = _rank_labels(scores)
    label_fragments = _get_label_fragments(tuple(labels))
    for rank in range(top_indices.shape[1]):
        columns.append(label_fragments[rank, top_indices[:, rank]].tolist())
        columns.append(_get_confidence_fragments()[confidence_steps[:, rank]].tolist())
    list_end = b"}]," if top_indices.shape[1] > 1 else b',"alternatives":[],'
    last_fields = {"model_version": version, "classified_at": _format_current_time()}
    last_fragments = [
        list_end + orjson.dumps({"uncertain": uncertain, "tier": tier} | last_fields)[1:-1]
        for uncertain in (False, True)
        for tier in ("ngram", "transformer")
    ]
    fragment_indices = 2 * scores.uncertain + scores.escalated
    columns.append(np.array(last_fragments, dtype=object)[fragment_indices].tolist())
    if scores.selected_labels is not None:
        selected_labels = _list_selected_labels(scores, labels)
        columns.append([b',"labels":%b' % orjson.dumps(names) for names in selected_labels])
    if paths:
        columns.append(_get_path_fragments(paths)[top_indices[:, 0]].tolist())
    return list(map(b"".join, zip(*columns, *extra_columns, repeat(b"}"))))


def serialize_scalars(values: Sequence[str | int | None]) -> list[bytes]:
    """Return the JSON of each of `values`, which must not be empty, from one call of orjson."""
    # Indentation puts each value on its own line, and a newline in a string is escaped.
    return orjson.dumps(list(values), option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")


def round_confidences(probabilities: FloatArray) -> FloatArray:
    """Return `probabilities` as results show them."""
    return _count_confidence_steps(probabilities) / CONFIDENCE_STEPS


def _count_confidence_steps(probabilities: FloatArray) -> IntArray:
    steps: IntArray = np.rint(probabilities.astype(float) * CONFIDENCE_STEPS).astype(np.intp)
    return steps


def _rank_labels(scores: Scores) -> tuple[IntArray, IntArray]:
    """Return each text's label and alternatives, best first, and their confidences in steps.

    Of two labels with equal probabilities, the first column ranks higher.
    """
    remaining = scores.probabilities.copy()
    row_indices = np.arange(len(remaining))
    top_indices = np.empty((len(remaining), min(remaining.shape[1], MAX_ALTERNATIVES + 1)), np.intp)
    for rank in range(top_indices.shape[1]):
        top_indices[:, rank] = remaining.argmax(axis=1)
        remaining[row_indices, top_indices[:, rank]] = -np.inf
    top_probabilities = scores.probabilities[row_indices[:, None], top_indices]
    return top_indices, _count_confidence_steps(top_probabilities)


def _list_selected_labels(scores: Scores, labels: Sequence[str]) -> list[list[str]]:
    """Return the names of each text's `selected_labels`, best first."""
    assert scores.selected_labels is not None
    row_indices, label_indices = np.nonzero(scores.selected_labels)
    order = np.lexsort((-scores.probabilities[row_indices, label_indices], row_indices))
    names = map(labels.__getitem__, label_indices[order].tolist())
    return [list(islice(names, count)) for count in scores.selected_labels.sum(axis=1).tolist()]


@lru_cache(maxsize=4)
def _get_label_fragments(labels: tuple[str, ...]) -> NDArray[np.object_]:
    """Return, for each rank and label, the JSON between the previous value and the confidence."""
    prefixes = [b",", b',"alternatives":[{', *[b"},{"] * (MAX_ALTERNATIVES - 1)]
    members = [b'"label":%b,"confidence":' % orjson.dumps(label) for label in labels]
    return np.array([[prefix + member for member in members] for prefix in prefixes], dtype=object)


@lru_cache(maxsize=4)
def _get_path_fragments(paths: LabelPaths) -> NDArray[np.object_]:
    """Return the JSON of each label's `path` member, with a leading comma."""
    return np.array([b',"path":%b' % orjson.dumps(path) for path in paths], dtype=object)


@cache
def _get_confidence_fragments() -> NDArray[np.object_]:
    """Return the JSON of each confidence, indexed by its number of steps."""
    confidences = [step / CONFIDENCE_STEPS for step in range(CONFIDENCE_STEPS + 1)]
    return np.array(orjson.dumps(confidences)[1:-1].split(b","), dtype=object)


def _format_current_time() -> str:
    return get_utc_now().isoformat(timespec="milliseconds").replace("+00:00", "Z")
