"""Learning a vocabulary of whole words, for word vectors and the topic model."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from slugline.classifier.inputs.words import HAN_RANGE, WordTokenizer, mark_words
from slugline.progress import Progress
from slugline_trainer.methods.optional_dependencies import import_optional_module
from slugline_trainer.methods.stop_words import STOP_WORDS

MAX_WORDS = 200_000
# With fewer texts than this, even a word that occurs once is kept.
MIN_TEXTS_FOR_PRUNING = 1000
CHUNK_ROWS = 4096
# A word that `mark_words` has put in angle brackets, or a run of Han characters.
_SPAN_PATTERN = re.compile(rf"<[^\W_{HAN_RANGE}]+>|[{HAN_RANGE}]+")


def learn_vocabulary(texts: Sequence[str], progress: Progress) -> WordTokenizer:
    """Return a tokenizer for the frequent words of `texts`.

    Every Han character is also a word, so a rare Chinese word is split into known ones.
    Raises `SluglineError` if `texts` have Han characters and jieba is not installed.
    """
    counts = _count_words(texts, progress)
    min_count = 2 if len(texts) >= MIN_TEXTS_FOR_PRUNING else 1
    frequent = {word: count for word, count in counts.most_common(MAX_WORDS) if count >= min_count}
    characters = {char: 1 for word in counts if not word.startswith("<") for char in word}
    kept_counts = characters | frequent
    stop_words = sorted(word for word in kept_counts if word.strip("<>") in STOP_WORDS)
    content_words = sorted(kept_counts.keys() - set(stop_words))
    total_count = sum(kept_counts.values())
    log_probabilities = [
        (word, round(math.log(kept_counts[word] / total_count), 3))
        for word in stop_words + content_words
    ]
    unknown_word = ("\0", 0)
    return WordTokenizer([unknown_word, *log_probabilities], first_kept=1 + len(stop_words))


def _count_words(texts: Sequence[str], progress: Progress) -> Counter[str]:
    """Count the words of `texts`. jieba is loaded only if there is Chinese to segment."""
    counts: Counter[str] = Counter()
    segmenter = None
    for chunk in progress.iterate_slices("Finding words", len(texts), CHUNK_ROWS):
        for span in _SPAN_PATTERN.findall(mark_words(" ".join(texts[chunk]))):
            if span.startswith("<"):
                counts[span] += 1
                continue
            if segmenter is None:
                segmenter = _create_segmenter()
            counts.update(segmenter.cut(span))
    return counts


def _create_segmenter() -> Any:
    """Return a jieba tokenizer that is initialized from its dictionary file.

    By default, jieba would unmarshal a cache from the shared temporary directory, which is unsafe.
    """
    segmenter = import_optional_module("jieba").Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
