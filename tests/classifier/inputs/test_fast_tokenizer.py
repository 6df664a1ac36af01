"""The fast tokenizer gives the reference library's ids, for WordPiece, BPE and Unigram."""

import shutil
import threading
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from slugline.classifier.inputs import fast_tokenizer
from slugline.classifier.inputs.fast_tokenizer import FastTokenizer, TokieRunner, load_tokenizer
from slugline.classifier.inputs.tokenizer import SubwordTokenizer

SPECIAL_TOKENS = ["[UNK]", "[CLS]", "[SEP]"]
WORDS = [
    *("the", "market", "markets", "It's", "U.S.", "1,200", "Café", "İstanbul", "ΟΔΟΣ", "Новости"),
    *(
        "足球",
        "比赛",
        "，",
        "ニュース",
        "뉴스",
        "خبر",
        "समाचार",
        "ข่าว",
        "😀",
        "👩\u200d🚀",
        "❤\ufe0f",
    ),
]
# The two libraries disagree on whether these are punctuation or Chinese characters.
DISPUTED_CHARACTERS = ["\u061d", "\u2e43", "\u166d", "\U0002b820"]
FRAGMENTS = st.one_of(
    st.sampled_from([*WORDS, *SPECIAL_TOKENS, *DISPUTED_CHARACTERS, "a" * 60, "##s", "▁"]),
    st.sampled_from(" \t\n\r\x00\x1b\x7f\x85\xa0\u0301\u200b\u3000\ufeff\ufffd"),
    st.just(" "),
    st.characters(codec="utf-8"),
)
BATCHES = st.lists(st.lists(FRAGMENTS, max_size=12).map("".join), max_size=12)


def train_tokenizer(algorithm):
    """Return a small tokenizer with the pipeline of BERT, RoBERTa or XLM-R."""
    options = {"vocab_size": 400, "special_tokens": SPECIAL_TOKENS, "show_progress": False}
    if algorithm == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    elif algorithm == "bpe":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        trainer = trainers.UnigramTrainer(unk_token="[UNK]", **options)
    tokenizer.train_from_iterator([" ".join(WORDS[start:]) for start in range(10)], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        # XLNet's template has no prefix.
        single="$A [SEP] [CLS]" if algorithm == "unigram" else "[CLS] $A [SEP]",
        special_tokens=[("[CLS]", 1), ("[SEP]", 2)],
    )
    return tokenizer


@pytest.fixture(scope="module", params=["wordpiece", "bpe", "unigram"])
def path(request, tmp_path_factory):
    tokenizer_path = tmp_path_factory.mktemp(request.param) / "tokenizer.json"
    train_tokenizer(request.param).save(str(tokenizer_path))
    return tokenizer_path


@pytest.mark.parametrize(("max_tokens", "lowercase"), [(5, True), (64, False)])
def test_ids_equal_the_reference_ids(path, max_tokens, lowercase):
    tokenizer = FastTokenizer(path, max_tokens, lowercase=lowercase)
    reference = SubwordTokenizer(path, max_tokens, lowercase=lowercase)

    @given(BATCHES)
    def check_batch(texts):
        assert tokenizer.encode_batch(texts).to_sequences() == reference(texts)

    check_batch()


def test_only_texts_with_a_disputed_character_go_to_the_reference(tmp_path, monkeypatch):
    path = tmp_path / "tokenizer.json"
    train_tokenizer("wordpiece").save(str(path))
    tokenizer = FastTokenizer(path, 64, lowercase=False)
    texts = ["足球 the [SEP] 😀", "", "\u2e43the", "markets", "the\u061d"]
    expected = SubwordTokenizer(path, 64, lowercase=False)(texts)
    assert tokenizer.encode_batch(texts).to_sequences() == expected
    reference_texts = []

    def record_texts(texts):
        reference_texts.extend(texts)
        return [[]] * len(texts)

    monkeypatch.setattr(tokenizer, "_run_reference", record_texts)
    tokenizer.encode_batch(texts)
    assert reference_texts == ["\u2e43the", "the\u061d"]


@pytest.mark.parametrize(
    "modify",
    [
        lambda tokenizer: tokenizer.add_tokens(["the market"]),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", pre_tokenizers.UnicodeScripts()),
    ],
    ids=["added token", "unsupported pre-tokenizer"],
)
def test_an_unsupported_tokenizer_uses_the_reference(tmp_path, modify):
    tokenizer = train_tokenizer("wordpiece")
    modify(tokenizer)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    loaded = load_tokenizer(tmp_path / "tokenizer.json", 64, lowercase=False)
    assert isinstance(loaded, SubwordTokenizer)


def test_a_difference_on_the_test_texts_selects_the_reference(path, monkeypatch):
    tokenize_texts = TokieRunner.tokenize_texts

    def drop_tokens_of_long_texts(runner, texts):
        return tokenize_texts(runner, texts).truncate_rows(50)

    monkeypatch.setattr(TokieRunner, "tokenize_texts", drop_tokens_of_long_texts)
    assert isinstance(load_tokenizer(path, 63, lowercase=False), SubwordTokenizer)


def test_identical_tokenizers_are_shared_until_unused(path, tmp_path):
    tokenizer = load_tokenizer(path, 64, lowercase=False)
    copied_path = shutil.copyfile(path, tmp_path / "tokenizer.json")
    assert load_tokenizer(copied_path, 64, lowercase=False) is tokenizer
    assert load_tokenizer(path, 32, lowercase=False) is not tokenizer
    reference = weakref.ref(tokenizer)
    del tokenizer
    assert reference() is None


def test_the_instance_and_its_word_cache_are_replaced_after_the_token_limit(path, monkeypatch):
    monkeypatch.setattr(fast_tokenizer, "MAX_TOKENS_PER_INSTANCE", 10)
    runner = TokieRunner(path)
    first_instance = runner._instance
    expected = runner.tokenize_texts(WORDS).to_sequences()
    for thread in threading.enumerate():
        if thread.name == "tokenizer-reload":
            thread.join()
    assert runner._instance is not first_instance
    assert runner.tokenize_texts(WORDS).to_sequences() == expected
