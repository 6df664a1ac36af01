"""Classifying a range of the input topics again, independently of the workers and their offsets."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.kafka.connection import translate_errors
from slugline.kafka.inputs import is_input_topic
from slugline.kafka.offsets import NextOffsets, get_next_offsets
from slugline.kafka.records import RecordColumns
from slugline.kafka.resumable_writer import WriteBatch, open_resumable_writer
from slugline.kafka.topic_reader import TopicReader, open_topic_readers
from slugline.kafka.topics import require_label_topics, require_topics
from slugline.operations.record_range import RecordRange
from slugline.operations.result_origins import VersionSelection, find_corrected_offsets
from slugline.progress import Progress
from slugline.rate_limiter import RateLimiter
from slugline.registry.registry import Registry
from slugline.routing.required_topics import describe_routing_topics
from slugline.routing.router import TopicRouter
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.pipeline import Pipeline
from slugline.serving.scorer import ScoredBatch, Scorer
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings

RATE_LIMIT_INTERVAL_SECONDS = 0.2
PIPELINE_WAIT_SECONDS = 0.5
SCORING_STOP_TIMEOUT_SECONDS = 15


def relabel_records(
    settings: Settings,
    classifier: Classifier,
    record_range: RecordRange,
    output_topic: str,
    progress: Progress,
    *,
    rate: float | None,
    restart: bool,
) -> Counter[str]:
    """Classify the records in `record_range`, and send the results to `output_topic`.

    The same call resumes a run that was killed, unless `restart` is set; `open_resumable_writer`
    has the guarantee. `rate` is the maximum number of records per second. Blocks until done, and
    raises `SluglineError` on any failure.

    Returns the counts `relabelled`, `unreadable` (invalid records), `corrected` (records that keep
    an editor's label), `done_before` (offsets that an earlier run processed) and `expired` (results
    of `written_by` whose input no longer exists).
    """
    kafka = settings.kafka
    _require_result_topic(settings, classifier, output_topic)
    topics = record_range.resolve_topics(settings)
    scanned_topics = [kafka.output_topic] if record_range.written_by else []
    require_topics(kafka, [*topics, output_topic, *scanned_topics])
    output_settings = _override_output_topic(settings, output_topic)
    router = TopicRouter.from_settings(output_settings, classifier.manifest)
    if router.topics:
        require_label_topics(kafka, router.topics, classifier.version)
    group = _derive_group_name(settings, classifier.version, record_range, output_topic)
    with ExitStack() as cleanup, translate_errors(kafka):
        write_batch = cleanup.enter_context(open_resumable_writer(kafka, group))
        readers = cleanup.enter_context(open_topic_readers(kafka, topics, group))
        run = _RelabelRun(
            settings=output_settings,
            scorer=Scorer(classifier, router),
            record_range=record_range,
            rate_limiter=RateLimiter(rate, RATE_LIMIT_INTERVAL_SECONDS),
            write_batch=write_batch,
        )
        if record_range.written_by:
            run.selection = VersionSelection(kafka, readers, record_range.written_by)
            run.counts["expired"] = run.selection.expired_count
        elif output_topic == kafka.output_topic and _has_reviews(settings):
            run.corrected_offsets = find_corrected_offsets(kafka, readers)
        run.relabel_topics(readers, progress, restart=restart)
    return run.counts


@dataclass(kw_only=True)
class _RelabelRun:
    """Reads and deserializes on the calling thread, while a `Pipeline` scores and writes."""

    settings: Settings
    scorer: Scorer
    record_range: RecordRange
    rate_limiter: RateLimiter
    write_batch: WriteBatch
    selection: VersionSelection | None = None
    corrected_offsets: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """Each key is updated by only one thread."""

    def relabel_topics(
        self, readers: Mapping[str, TopicReader], progress: Progress, *, restart: bool
    ) -> None:
        """Block until every selected record's result is written, or raise the first error."""
        ranges_by_reader = {
            reader: self._find_remaining_ranges(topic, reader, restart=restart)
            for topic, reader in readers.items()
        }
        total_count, read_count = sum(map(_count_offsets, ranges_by_reader.values())), 0
        deserializer = RecordDeserializer(self.settings.worker, self.settings.kafka)
        pipeline = Pipeline()
        try:
            with closing(pipeline):
                for records in self._read_batches(ranges_by_reader):
                    if selected := self._select_records(records):
                        self.rate_limiter.acquire(len(selected))
                        batch = deserializer.deserialize_batch(selected)
                        deliver = partial(self._write_results, get_next_offsets(records[-1:]))
                        while pipeline.is_full:
                            _wait_for_delivery(pipeline, PIPELINE_WAIT_SECONDS)
                        pipeline.submit_batch(batch, self.scorer.submit_batch, deliver)
                    _wait_for_delivery(pipeline, 0)
                    read_count += len(records)
                    progress.report("Relabelling", read_count, total_count)
                while pipeline:
                    _wait_for_delivery(pipeline, PIPELINE_WAIT_SECONDS)
        finally:
            pipeline.wait_until_idle(SCORING_STOP_TIMEOUT_SECONDS)

    def _find_remaining_ranges(
        self, topic: str, reader: TopicReader, *, restart: bool
    ) -> dict[int, range]:
        """Return the requested offsets that no earlier run has processed, or all on `restart`."""
        requested_ranges = self.record_range.resolve_offset_ranges(reader)
        if self.selection:
            requested_ranges = {
                partition: self.selection.narrow_range((topic, partition), offsets)
                for partition, offsets in requested_ranges.items()
            }
        if restart and requested_ranges:
            starts = {partition: offsets.start for partition, offsets in requested_ranges.items()}
            self.write_batch([], reader.build_next_offsets(starts))
            return requested_ranges
        committed_offsets = reader.get_committed_offsets()
        remaining_ranges = {
            partition: range(max(offsets.start, committed_offsets[partition]), offsets.stop)
            for partition, offsets in requested_ranges.items()
        }
        done_count = _count_offsets(requested_ranges) - _count_offsets(remaining_ranges)
        self.counts["done_before"] += done_count
        return remaining_ranges

    def _read_batches(
        self, ranges_by_reader: Mapping[TopicReader, dict[int, range]]
    ) -> Iterator[RecordColumns]:
        """Yield batches of the size that the scorer and the rate limit allow at the time."""
        for reader, ranges in ranges_by_reader.items():
            yield from reader.read_batches(
                ranges, lambda: self.rate_limiter.get_batch_size(self.scorer.batch_size)
            )

    def _select_records(self, records: RecordColumns) -> RecordColumns:
        """Return those of `records`, which are of one partition, that are to be relabelled."""
        mask = self.record_range.get_timestamp_mask(records.timestamps)
        if self.selection:
            mask &= self.selection.get_mask(records)
        if corrected_offsets := self.corrected_offsets.get(records.sources[0][:2]):
            is_corrected = mask & np.isin(records.offsets, corrected_offsets)
            self.counts["corrected"] += int(is_corrected.sum())
            mask &= ~is_corrected
        return records if mask.all() else records.select_rows(np.flatnonzero(mask).tolist())

    def _write_results(self, next_offsets: NextOffsets, scored: ScoredBatch) -> None:
        """Write the results of `scored` and commit `next_offsets`, on the delivery thread."""
        self.counts.update(relabelled=len(scored.batch), unreadable=len(scored.batch.rejects))
        scored.batch.rejects.clear()  # the workers send the dead letters for these
        self.write_batch(serialize_batch(scored, self.settings, relabelled=True), next_offsets)


def _wait_for_delivery(pipeline: Pipeline, timeout_seconds: float) -> None:
    """Block up to `timeout_seconds` for the oldest batch, and raise the error of a failed one."""
    pipeline.wait_for_oldest_batch(timeout_seconds)
    pipeline.pop_delivered_offsets()


def _require_result_topic(settings: Settings, classifier: Classifier, topic: str) -> None:
    """Raise `SluglineError` if the deployment uses `topic` for anything but all of its results."""
    kafka = settings.kafka
    other_topics = [kafka.dead_letter_topic, kafka.corrections_topic]
    other_topics += describe_routing_topics(settings, classifier.manifest)
    if topic != kafka.output_topic and (topic in other_topics or is_input_topic(settings, topic)):
        raise SluglineError(f"{topic} is not a topic for results. Choose another --to.")


def _has_reviews(settings: Settings) -> bool:
    """Return False if no console has logged a review, so that no result can be a corrected one."""
    return Registry(settings).review_state.events.get_last_number() > 0


def _count_offsets(offset_ranges: dict[int, range]) -> int:
    return sum(len(offsets) for offsets in offset_ranges.values())


def _derive_group_name(
    settings: Settings, version: str, record_range: RecordRange, output_topic: str
) -> str:
    """Return a consumer group name that is the same for the same request, so that it resumes."""
    kafka = settings.kafka
    timestamps = [
        bound.timestamp() if bound else None for bound in (record_range.since, record_range.until)
    ]
    offsets = sorted(record_range.offsets)
    request = (
        kafka.input_pattern or ",".join(sorted(kafka.input_topics)),
        version,
        timestamps,
        offsets,
        output_topic,
        *sorted(record_range.written_by),
    )
    digest = hashlib.sha256(repr(request).encode()).hexdigest()[:12]
    return f"{kafka.group}.relabel.{digest}"


def _override_output_topic(settings: Settings, output_topic: str) -> Settings:
    """Return `settings` with `output_topic`. Only the workers' own topic keeps label topics."""
    if output_topic == settings.kafka.output_topic:
        return settings
    kafka = settings.kafka.model_copy(update={"output_topic": output_topic})
    no_routing = {"label_topics": False, "labels": {}, "uncertain_topic": None}
    worker = settings.worker.model_copy(update=no_routing)
    return settings.model_copy(update={"kafka": kafka, "worker": worker})
