"""Fitting the parts of text normalization that depend on a model's data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from scipy.stats import binom

from slugline.classifier.inputs.chinese import build_training_conversion, infer_conversion
from slugline.classifier.inputs.normalization import get_normalizer
from slugline.classifier.inputs.wire_markers import MarkerKind, find_prefixes
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation

# A marker is kept if one of its labels is too frequent to be chance at this significance level.
SIGNIFICANCE_LEVEL = 0.001
# The fraction of its rows that one label must exceed for an urgency marker to be kept. A feed may
# add such a marker to any story, so a mere correlation with a label is not enough.
MIN_URGENCY_PRECISION = 0.85


def fit_text_preparation(rows: Sequence[Row], options: TextPreparation) -> TextPreparation:
    """Return `options` with the script conversion and the kept wire markers for training `rows`."""
    conversion = build_training_conversion([row.text for row in rows])
    return _fit_kept_markers(rows, options.model_copy(update={"script_conversion": conversion}))


def fit_imported_text_preparation(
    dev_rows: Sequence[Row], options: TextPreparation
) -> TextPreparation:
    """Return `options` with the conversion to the script of `dev_rows`, and their kept markers."""
    counts = Counter("".join(row.text for row in dev_rows))
    conversion = infer_conversion(
        lambda characters: [counts[character] for character in characters]
    )
    return _fit_kept_markers(dev_rows, options.model_copy(update={"script_conversion": conversion}))


def _fit_kept_markers(rows: Sequence[Row], options: TextPreparation) -> TextPreparation:
    """Return `options` with the wire markers that predict a label of `rows`."""
    normalizer = replace(get_normalizer(options), is_marker_kept=lambda _: True)
    texts = normalizer.prepare_texts(
        [row.text for row in rows], None, [row.publisher for row in rows]
    )
    return options.model_copy(update={"kept_markers": _select_predictive_markers(texts, rows)})


def _select_predictive_markers(texts: Sequence[str], rows: Sequence[Row]) -> tuple[str, ...]:
    """Return the sorted keys of the markers that predict a label, by a one-sided binomial test."""
    rows_by_marker = defaultdict(list)
    for text, row in zip(texts, rows, strict=True):
        for marker, kind in set(find_prefixes(text)):
            if kind is not MarkerKind.REVISION:
                rows_by_marker[marker, kind].append(row)
    label_counts = _count_rows_by_label_key(rows)
    kept_markers = set()
    for (marker, kind), marked_rows in rows_by_marker.items():
        for label, count in _count_rows_by_label_key(marked_rows).items():
            null_fraction = label_counts[label] / len(rows)
            if kind is MarkerKind.URGENCY:
                null_fraction = max(null_fraction, MIN_URGENCY_PRECISION)
            if binom.sf(count - 1, len(marked_rows), null_fraction) < SIGNIFICANCE_LEVEL:
                kept_markers.add(marker)
    return tuple(sorted(kept_markers))


def _count_rows_by_label_key(rows: Sequence[Row]) -> Counter[str]:
    return Counter(key for row in rows for key in set(map(get_label_key, row.labels)))
