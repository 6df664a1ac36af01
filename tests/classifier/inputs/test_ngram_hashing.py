"""The vectorized n-gram hashing, compared with a plain Python implementation."""

from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.inputs.ngram_hashing import SCRIPTS, hash_ngrams


def get_text_hashes(texts, text_index=0):
    """Hash `texts` as one batch, and return the hashes of the text at `text_index`."""
    ngrams = hash_ngrams(texts)
    return ngrams.hashes[ngrams.text_indices == text_index].tolist()


def list_reference_ngrams(text):
    """Return the character n-grams of `text` as strings, and its word n-grams as tuples."""
    padded = f" {text} "
    character_ngrams = [
        padded[start : start + size]
        for size in range(1, 6)
        for start in range(len(padded) - size + 1)
        if size <= 3 or padded[start : start + size].isascii()
    ]
    words = "".join(char if char.isascii() and char.isalnum() else " " for char in text).split()
    return character_ngrams + [(word,) for word in words] + list(pairwise(words))


@given(st.text("abc1 ,中国队", max_size=30))
def test_hash_counts_equal_ngram_counts(text):
    hash_counts = Counter(get_text_hashes([text]))
    ngram_counts = Counter(list_reference_ngrams(text))
    assert sorted(hash_counts.values()) == sorted(ngram_counts.values())


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5))
def test_a_text_has_the_same_hashes_in_any_batch(texts):
    for text_index, text in enumerate(texts):
        assert get_text_hashes(texts, text_index) == get_text_hashes([text])


def test_the_hashes_match_those_stored_in_checkpoints():
    assert sum(get_text_hashes(["Big news 中国队"])) % 2**64 == 12833125482096247424


def test_the_main_script_of_a_mixed_text_is_detected():
    texts_by_script = {
        "han": ["iPhone 15 Pro 发布", "奈雪の茶再开百家门店"],
        "latin": ["Shares fall", "🇺🇸🇨🇳 Trade talks resume"],
        "other": ["Новости дня", "12345", "", "首相が衆院解散を表明", "정부 예산안 발표"],
    }
    for script, texts in texts_by_script.items():
        assert {SCRIPTS[index] for index in hash_ngrams(texts).script_indices} == {script}
