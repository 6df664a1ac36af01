"""Reducing delivered batches to each partition's `PredictionTotals`."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.classifier import Classifier
from slugline.kafka.records import RecordSource
from slugline.serving.scorer import ScoredBatch
from slugline_worker.monitoring.drift import Partition, PredictionTotals, TotalsByPartition

# Unknown tokens are counted in a sample of the headlines, which bounds the cost.
MAX_SAMPLES_PER_INTERVAL = 200
MAX_SAMPLES_PER_BATCH = 128
MAX_SAMPLE_CHARS = 512


class BatchSummary(NamedTuple):
    """What `compute_partition_totals` needs of one delivered batch."""

    version: str
    source_runs: list[tuple[RecordSource, int]]
    """Each run of consecutive headlines from one partition, with its length."""
    label_indices: IntArray
    confidences: FloatArray
    escalated: BoolArray
    sampled_titles: list[str]
    sampled_sources: list[RecordSource]


def summarize_batch(scored: ScoredBatch) -> BatchSummary:
    """Return the summary of a batch. This runs on the record path, so it computes nothing."""
    titles, sources = scored.batch.titles, scored.batch.records.sources
    stride = 1 + len(titles) // MAX_SAMPLES_PER_BATCH
    return BatchSummary(
        scored.version,
        [(source, len(list(run))) for source, run in groupby(sources)],
        scored.label_indices,
        scored.confidences,
        scored.scores.escalated,
        [title[:MAX_SAMPLE_CHARS] for title in titles[::stride]],
        sources[::stride],
    )


def compute_partition_totals(
    summaries: Sequence[BatchSummary], classifier: Classifier
) -> TotalsByPartition:
    """Return the totals of each partition in `summaries`, which `classifier` scored."""
    index_by_partition: dict[Partition, int] = {}
    run_indices, run_lengths = [], []
    for summary in summaries:
        for source, length in summary.source_runs:
            run_indices.append(index_by_partition.setdefault(source[:2], len(index_by_partition)))
            run_lengths.append(length)
    partition_indices = np.repeat(run_indices, run_lengths)
    label_count = len(classifier.labels)
    label_counts = np.bincount(
        partition_indices * label_count
        + np.concatenate([item.label_indices for item in summaries]),
        minlength=len(index_by_partition) * label_count,
    ).reshape(-1, label_count)
    confidence_sums = np.bincount(
        partition_indices, np.concatenate([item.confidences for item in summaries])
    )
    escalated_counts = np.bincount(
        partition_indices, np.concatenate([item.escalated for item in summaries])
    )
    samples = _draw_titles(summaries)
    unknown_fractions = {
        partition: classifier.compute_unknown_fraction(titles)
        for partition, titles in samples.items()
    }
    sample_sizes = [len(titles) for titles in samples.values()]
    mean_unknown_fraction = np.average(list(unknown_fractions.values()), weights=sample_sizes)
    totals_by_partition = {}
    for partition, index in index_by_partition.items():
        headline_count = float(label_counts[index].sum())
        unknown_fraction = float(unknown_fractions.get(partition, mean_unknown_fraction))
        totals_by_partition[partition] = PredictionTotals(
            label_counts[index].astype(np.float64),
            scored_count=headline_count,
            confidence_sum=float(confidence_sums[index]),
            escalated_count=float(escalated_counts[index]),
            unknown_fraction_sum=headline_count * unknown_fraction,
            sampled_count=len(samples.get(partition, ())),
        )
    return totals_by_partition


def _draw_titles(summaries: Sequence[BatchSummary]) -> dict[Partition, list[str]]:
    """Return up to `MAX_SAMPLES_PER_INTERVAL` titles in all, each batch weighted by its size."""
    titles = [title for summary in summaries for title in summary.sampled_titles]
    sources = [source for summary in summaries for source in summary.sampled_sources]
    sample_sizes = np.array([len(summary.sampled_titles) for summary in summaries])
    batch_sizes = np.array([len(summary.label_indices) for summary in summaries])
    weights = np.repeat(batch_sizes / sample_sizes, sample_sizes).tolist()
    draw_count = min(MAX_SAMPLES_PER_INTERVAL, len(titles))
    titles_by_partition = defaultdict(list)
    for index in random.choices(range(len(titles)), weights, k=draw_count):
        titles_by_partition[sources[index][:2]].append(titles[index])
    return dict(titles_by_partition)
