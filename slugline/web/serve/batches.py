"""Joining several requests into one batch for the scorer, and splitting its results among them."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import cast

from slugline.classifier.results import serialize_results
from slugline.kafka.dead_letters import InvalidRecordError
from slugline.kafka.records import RecordColumns, RecordSource
from slugline.serving.deserializer import RecordBatch, RecordDeserializer
from slugline.serving.scorer import ScoredBatch
from slugline.settings import WorkerSettings
from slugline.web.serve.errors import STATUS_BY_REASON, ErrorReason, RequestError
from slugline.web.serve.requests import Headlines

_SOURCE = RecordSource("", 0, None)


class BatchCodec:
    """Reads headlines and writes results exactly as a worker with `settings` does."""

    def __init__(self, settings: WorkerSettings) -> None:
        # These two settings describe Kafka records, whereas HTTP is always JSON in and results out.
        overrides = {"plain_text": False, "output": "result"}
        self._deserializer = RecordDeserializer(settings.model_copy(update=overrides))
        self._text_field = settings.text_field or "title"
        self._id_field = settings.id_field

    def join_requests(self, requests: Sequence[Headlines]) -> RecordBatch:
        """Return the headlines of `requests` as a batch. A record's offset is its index in it."""
        values: list[bytes | None] = [value for request in requests for value in request.values]
        count = len(values)
        records = RecordColumns(
            [_SOURCE] * count,
            list(range(count)),
            [-1] * count,
            [None] * count,
            values,
            [()] * count,
        )
        return self._deserializer.deserialize_batch(records)

    def split_results(
        self, requests: Sequence[Headlines], scored: ScoredBatch
    ) -> Iterator[tuple[bytes | RequestError, range]]:
        """Yield, for each of `requests`, its response body and its rows in `scored`.

        A request with an invalid headline gets the error of the first one instead, and no rows.
        """
        batch = scored.batch
        columns = [] if batch.carried is None else [repeat(b',"carried":'), batch.carried]
        results = serialize_results(
            batch.titles,
            scored.scores,
            scored.labels,
            scored.version,
            batch.ids,
            columns,
            paths=scored.paths,
        )
        rows_by_offset = {offset: row for row, offset in enumerate(batch.records.offsets)}
        errors_by_offset = {record.offset: error for record, error in batch.rejects}
        start = 0
        for request in requests:
            offsets = range(start, start + len(request.values))
            start = offsets.stop
            invalid = next((offset for offset in offsets if offset not in rows_by_offset), None)
            if invalid is not None:
                index = offsets.index(invalid) if request.is_list else None
                yield self._convert_error(errors_by_offset.get(invalid), index), range(0)
                continue
            rows = range(rows_by_offset[offsets[0]], rows_by_offset[offsets[-1]] + 1)
            body = b",".join(results[rows.start : rows.stop])
            yield (b"[%b]" % body if request.is_list else body), rows

    def _convert_error(self, error: InvalidRecordError | None, index: int | None) -> RequestError:
        """Return the refusal for an invalid headline. `error` is None for a tombstone."""
        reason: ErrorReason = "no_text"
        if error and error.reason in STATUS_BY_REASON:
            reason = cast(ErrorReason, error.reason)
        detail = str(error or f"The record has no text in field {self._text_field}.")
        fields = {"no_text": self._text_field, "unscorable": self._text_field}
        field = self._id_field if reason == "bad_id" else fields.get(reason)
        prefix = "" if index is None else f"Headline {index}: "
        return RequestError(reason, prefix + detail, field, index)
