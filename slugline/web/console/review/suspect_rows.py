"""The rows of `find-label-errors`, as items of the review queue."""

import tempfile
from pathlib import Path

from slugline.errors import SluglineError
from slugline.registry.journal import Journal
from slugline.tables.labels import parse_labels
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_rows
from slugline.tables.rows import Row
from slugline.web.console.recent_results import compute_story_keys
from slugline_schemas.messages import MAX_BODY_CHARS
from slugline_schemas.reviews import MAX_ITEM_LABELS, ReviewItem, SuspectRows

MAX_SUSPECT_ROWS = 20_000
SUGGESTION_COLUMN = "suggested_label"


def parse_suspect_rows(data: bytes) -> list[ReviewItem]:
    """Return an item for each row of the table `data`. Raise `SluglineError` if it is invalid."""
    options = ReadOptions(text_column="text", label_column="label", keep_fields=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "upload")
        path.write_bytes(data)
        try:
            rows = read_labelled_rows(path, options)
        except SluglineError as error:
            cause = str(error).replace(str(path), "the file").rstrip(".")
            raise SluglineError(f"Expected the output of `find-label-errors`: {cause}.") from None
    if len(rows) > MAX_SUSPECT_ROWS:
        raise SluglineError(
            f"The file has {len(rows):,} rows. Upload its first {MAX_SUSPECT_ROWS:,} at most."
        )
    return list(map(_build_row_item, rows))


def _build_row_item(row: Row) -> ReviewItem:
    return ReviewItem(
        title=row.text[:MAX_BODY_CHARS],
        labels=list(row.labels[:MAX_ITEM_LABELS]),
        suggested_labels=list(parse_labels((row.fields or {}).get(SUGGESTION_COLUMN)))[
            :MAX_ITEM_LABELS
        ],
    )


class SuspectRowCache:
    """Reads the latest upload from the store once."""

    def __init__(self, uploads: Journal[SuspectRows]) -> None:
        self._uploads = uploads
        self._cached: tuple[int, dict[int, ReviewItem]] = (0, {})

    def read_items(self) -> dict[int, ReviewItem]:
        """Return the first item of each story by its key, worst first."""
        number = self._uploads.get_last_number()
        if number != self._cached[0]:
            items = self._uploads.read_record(number).items if number else []
            items_by_story: dict[int, ReviewItem] = {}
            stories = compute_story_keys(item.title for item in items)
            for story, item in zip(stories, items, strict=True):
                items_by_story.setdefault(story, item)
            self._cached = (number, items_by_story)
        return self._cached[1]
