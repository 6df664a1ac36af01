"""The rows that the demo trains on and streams.

The built-in headlines are invented and model-labelled: a language model wrote both the texts and
their labels. They report no real events.
"""

import random
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from slugline.errors import SluglineError
from slugline.feeds.http_client import FeedClient
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_all_rows, read_labelled_rows
from slugline.tables.rows import Row
from slugline.taxonomy.reader import load_taxonomy
from slugline_trainer.data.splits import collect_labels
from slugline_trainer.recipe import TrainingRequest, load_recipe

MAX_TRAINING_ROWS = 2000


@dataclass(frozen=True)
class DemoData:
    """The training rows of the demo's two versions, and the rows that it sends through Kafka."""

    source: str
    """Where the rows came from, in words for the user."""
    first_training_rows: list[Row]
    """Half of `second_training_rows`, including every label."""
    second_training_rows: list[Row]
    stream_rows: list[Row]


@dataclass(frozen=True)
class FeedDemoData:
    """A feed's unlabelled items, which the demo both trains on and sends through Kafka."""

    source: str
    """Where the items came from, in words for the user. It has no secret part of a URL."""
    request: TrainingRequest


def load_sample_rows(name: str) -> list[Row]:
    """Return the rows of a built-in sample. `name` is `train` or `stream`."""
    with resources.as_file(resources.files(__package__) / f"sample_{name}.tsv") as path:
        return read_labelled_rows(path, ReadOptions())


def load_demo_data(path: Path | None, read_options: ReadOptions) -> DemoData:
    """Return the demo's rows from the labelled file at `path`, or the built-in ones if it is None.

    Four fifths of a file, up to `MAX_TRAINING_ROWS`, are for training, and the rest are streamed.
    Raises `SluglineError` if the file cannot be read or trained on.
    """
    shuffle = random.Random(0).shuffle
    if path is None:
        source = "a small built-in sample of invented, model-labelled headlines"
        training_rows, stream_rows = load_sample_rows("train"), load_sample_rows("stream")
    else:
        source = str(path)
        rows = read_labelled_rows(path, read_options)
        collect_labels(rows)  # rejects unusable labels before any server starts
        shuffle(rows)
        rows = _move_one_row_per_label_to_front(rows)
        training_count = min(MAX_TRAINING_ROWS, max(len(rows) * 4 // 5, _count_label_sets(rows)))
        training_rows = rows[:training_count]
        stream_rows = rows[training_count:] or rows.copy()
    shuffle(training_rows)
    shuffle(stream_rows)
    training_rows = _move_one_row_per_label_to_front(training_rows)
    first_count = max(len(training_rows) // 2, _count_label_sets(training_rows))
    return DemoData(source, training_rows[:first_count], training_rows, stream_rows)


def load_feed_demo_data(url_or_file: str, read_options: ReadOptions) -> FeedDemoData:
    """Return the last `MAX_TRAINING_ROWS` items of a feed, to be labelled with `news`.

    A URL is fetched once. Raises `SluglineError` if the feed cannot be read or has no item.
    """
    if "://" in url_or_file:
        client = FeedClient(url_or_file)
        source = client.display_name
        response = client.fetch_feed({})
        feed = response and client.parse_response(response, read_options.encoding)
        rows = list(feed.rows_by_key.values()) if feed else []
        if not rows:
            raise SluglineError(f"There are no items in {source}. Give another feed.")
    else:
        source = url_or_file
        rows = read_all_rows(Path(source), replace(read_options, oldest_first=True))
    recipe, taxonomy = load_recipe("taxonomy"), load_taxonomy("news")
    request = TrainingRequest(recipe, rows[-MAX_TRAINING_ROWS:], taxonomy=taxonomy)
    return FeedDemoData(source, request)


def _count_label_sets(rows: list[Row]) -> int:
    return len({row.labels for row in rows})


def _move_one_row_per_label_to_front(rows: list[Row]) -> list[Row]:
    """Return `rows` with one row of each distinct set of labels first, so a prefix has them all."""
    line_by_labels = {row.labels: row.line for row in rows}
    front_lines = set(line_by_labels.values())
    front_rows = [row for row in rows if row.line in front_lines]
    return front_rows + [row for row in rows if row.line not in front_lines]
