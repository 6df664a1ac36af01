"""The screening of corrections, tested as a statistical procedure on simulated headlines."""

import random

import pytest

from slugline.tables.rows import Row
from slugline_trainer.corrections.screening import find_suspect_groups

TRIAL_COUNT = 20
MIN_SUCCESS_COUNT = 19
LABELS = ["a", "b", "c", "d", "e"]
TOPIC_WORD_COUNT = 60
WORD_WEIGHTS = [1 / rank for rank in range(2, TOPIC_WORD_COUNT + 2)]


class Corpus:
    """Headlines of Zipf-distributed words. A sixth of the topic words are another label's."""

    def __init__(self, seed, script):
        self.generator = random.Random(seed)
        self._script = script
        self.trusted_rows = [self.make_row() for _ in range(1500)]

    def spell_word(self, number):
        if self._script == "han":
            return chr(0x4E00 + number) + chr(0x6000 + number)
        return f" w{number} "

    def make_row(self, label=None, *, is_error=False, extra_word=None):
        """Return a headline. One that `is_error` has as many words of one other label."""
        generator = self.generator
        label = label or generator.choice(LABELS)
        topic = LABELS.index(label)
        topics = [generator.randrange(5) if generator.random() < 0.2 else topic for _ in range(4)]
        if is_error:
            topics[:2] = [(topic + 1) % len(LABELS)] * 2
        ranks = generator.choices(range(TOPIC_WORD_COUNT), WORD_WEIGHTS, k=6)
        numbers = [100 * index + rank for index, rank in zip([*topics, 5, 5], ranks, strict=True)]
        numbers += [] if extra_word is None else [extra_word]
        generator.shuffle(numbers)
        return Row(0, "".join(map(self.spell_word, numbers)), (label,))

    def make_errors(self, count, label=None):
        return [self.make_row(label, is_error=True) for _ in range(count)]

    def make_wrong_group(self, count):
        """Add a name to the trusted rows of label a, and return `count` that move it to label c."""
        name_rows = [self.make_row("a", extra_word=900) for _ in range(30 + count)]
        self.trusted_rows += name_rows[:30]
        return [row._replace(labels=("c",)) for row in name_rows[30:]]

    def find_held_positions(self, new_rows, earlier_rows=()):
        groups = find_suspect_groups(new_rows, earlier_rows, self.trusted_rows)
        return {position for group in groups for position in group.positions}


def make_corpora():
    return (Corpus(seed, "han" if seed % 2 else "latin") for seed in range(TRIAL_COUNT))


@pytest.mark.parametrize(("wrong_count", "earlier_count"), [(100, 0), (50, 0), (9, 91)])
def test_a_group_that_moves_a_name_is_held_and_the_others_are_not(wrong_count, earlier_count):
    success_count = 0
    for corpus in make_corpora():
        wrong_rows = corpus.make_wrong_group(wrong_count + earlier_count)
        new_rows = wrong_rows[:wrong_count] + corpus.make_errors(400)
        held_positions = corpus.find_held_positions(new_rows, wrong_rows[wrong_count:])
        success_count += held_positions == set(range(wrong_count))
    assert success_count >= MIN_SUCCESS_COUNT


@pytest.mark.parametrize(
    "make_batch",
    [
        lambda corpus: corpus.make_errors(1000),
        lambda corpus: corpus.make_errors(500, "b"),
        lambda corpus: [corpus.make_row() for _ in range(500)],
        lambda corpus: [corpus.make_row("b", is_error=True, extra_word=901) for _ in range(200)],
    ],
    ids=["errors", "errors of one label", "random rows", "a new subject"],
)
def test_valid_corrections_are_not_held(make_batch):
    held_counts = [len(corpus.find_held_positions(make_batch(corpus))) for corpus in make_corpora()]
    assert held_counts.count(0) >= MIN_SUCCESS_COUNT
