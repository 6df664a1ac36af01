"""Subword tokenization with `tokie`, wherever its ids equal those of the reference library.

`tokie` is many times faster than `tokenizers`, but the two have different Unicode tables, and
`tokie` may not implement every option of a `tokenizer.json`. So they are compared twice: on test
texts when a tokenizer is loaded, and on each character when it first occurs in a text.
"""

import hashlib
import random
import string
import threading
import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import orjson
import structlog
import tokie
from tokenizers import Tokenizer

from slugline.classifier.arrays import IntArray
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.tokenizer import SubwordTokenizer, load_reference_tokenizer
from slugline.errors import describe_error

CODE_POINT_COUNT = 0x110000
# Puts a character at each end of a text, and next to each class that a pre-tokenizer separates.
CHARACTER_TEST_TEMPLATE = "{0}a{0}s 1{0}1 {0} .{0}.{0}{0}"
# `tokie` caches each distinct word in about 100 bytes, and never evicts one. To bound that memory,
# an instance is replaced after it has produced this many tokens.
MAX_TOKENS_PER_INSTANCE = 10_000_000
RANDOM_TEST_TEXT_COUNT = 100
FIXED_TEST_TEXTS = (
    "",
    " a  b ",
    string.printable[:95],
    "It's ``U.S.'' we'll DON'T 1,234,567.890 aaaaa 00000 ..... ##ing ▁a",
    "Café İß ΟΔΟΣ Новости 中文，新闻 ニュース 뉴스 خبر ﬁ² 😀𠀀",
    *("a" * length for length in (99, 100, 101, 201)),
    "a b, " * 300,
)

log = structlog.get_logger()


class CharacterStatus(IntEnum):
    """Which library tokenizes the texts that contain a character."""

    UNTESTED = 0
    REFERENCE = 1
    FAST = 2


class UnsupportedTokenizerError(Exception):
    """`tokie` does not reproduce the reference library's ids for a tokenizer."""


class TokieRunner:
    """Runs `tokie` on the calling thread, with no special tokens and no truncation.

    Without the special tokens of the `tokenizer.json` at `path`, "[SEP]" is ordinary text.
    """

    def __init__(self, path: Path) -> None:
        definition = orjson.loads(path.read_bytes())
        if not all(token["special"] for token in definition.get("added_tokens", [])):
            # They match substrings, with options that no test of single characters would cover.
            raise UnsupportedTokenizerError("it has added tokens that are not special tokens")
        overrides: dict[str, object] = {"added_tokens": [], "post_processor": None}
        self._definition_json = orjson.dumps(definition | overrides)
        self._token_count = 0
        self._load_instance()

    def tokenize_texts(self, texts: list[str]) -> TokenBatch:
        """Return the ids of `texts`."""
        ids, ends = self._instance.batch(texts)
        self._token_count += len(ids)
        if self._token_count > MAX_TOKENS_PER_INSTANCE:
            self._token_count = 0
            threading.Thread(target=self._load_instance, name="tokenizer-reload").start()
        offsets = np.zeros(len(texts) + 1, dtype=np.int64)
        offsets[1:] = ends
        return TokenBatch(ids.view(np.int32), offsets)

    def _load_instance(self) -> None:
        """Replace the instance with one whose cache is empty. Parsing releases the GIL."""
        instance = tokie.Tokenizer.json(self._definition_json.decode())
        instance.threads(1)
        self._instance = instance


class FastTokenizer:
    """Gives the same ids as a `SubwordTokenizer` with the same arguments. Threads may share it.

    It starts no thread pool. The constructor raises `UnsupportedTokenizerError` or
    `tokie.TokieError` if `tokie` cannot be used for `path`.
    """

    def __init__(self, path: Path, max_tokens: int, *, lowercase: bool) -> None:
        self._lowercase = lowercase
        self._fast = TokieRunner(path)
        self._reference = load_reference_tokenizer(path, max_tokens)
        self._prefix, self._suffix = _find_template_ids(self._reference)
        self._max_text_tokens = max_tokens - len(self._prefix) - len(self._suffix)
        self._character_statuses = np.zeros(CODE_POINT_COUNT, dtype=np.uint8)

        texts = _create_test_texts(self._reference)
        expected = [self._reference.encode(text).ids for text in texts]
        # From here on, `_apply_template` truncates, so that a character's test is compared whole.
        self._reference.no_truncation()
        actual = self._apply_template(self._tokenize_texts(texts)).to_sequences()
        if actual != expected:
            raise UnsupportedTokenizerError("the ids of a test text differ")

    def get_token_id(self, token: str) -> int | None:
        """Return the id of `token`, or None if it is not in the vocabulary."""
        token_id: int | None = self._reference.token_to_id(token)
        return token_id

    def encode_batch(self, texts: Sequence[str]) -> TokenBatch:
        """Return the token ids of `texts`, including the model's special tokens."""
        cased_texts = list(map(str.lower, texts) if self._lowercase else texts)
        return self._apply_template(self._tokenize_texts(cased_texts))

    def _apply_template(self, batch: TokenBatch) -> TokenBatch:
        """Truncate each sequence of `batch`, and add the special tokens around it."""
        return batch.truncate_rows(self._max_text_tokens).surround_rows(self._prefix, self._suffix)

    def _tokenize_texts(self, texts: list[str]) -> TokenBatch:
        """Return the ids of `texts`, untruncated and without special tokens."""
        batch = self._fast.tokenize_texts(texts)
        code_points = np.frombuffer("".join(texts).encode("utf-32-le"), dtype="<u4")
        statuses = self._character_statuses.take(code_points)
        if statuses.min(initial=CharacterStatus.FAST) == CharacterStatus.FAST:
            return batch
        self._test_characters(np.unique(code_points[statuses == CharacterStatus.UNTESTED]))
        needs_reference = self._character_statuses.take(code_points) != CharacterStatus.FAST
        text_ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
        rows = np.unique(np.searchsorted(text_ends, np.flatnonzero(needs_reference), side="right"))
        sequences = self._run_reference([texts[row] for row in rows])
        return batch.replace_rows(rows, TokenBatch.from_sequences(sequences))

    def _test_characters(self, code_points: IntArray) -> None:
        """Compare the two libraries on each of `code_points`, and record its status.

        A test of one character cannot cover its interaction with others, so combining marks and
        control, format and unassigned characters always go to the reference.
        """
        characters = list(map(chr, code_points.tolist()))
        texts = list(map(CHARACTER_TEST_TEMPLATE.format, characters))
        fast_sequences = self._fast.tokenize_texts(texts).to_sequences()
        outputs = zip(fast_sequences, self._run_reference(texts), strict=True)
        self._character_statuses[code_points] = [
            CharacterStatus.FAST
            if actual == expected and unicodedata.category(character)[0] not in "MC"
            else CharacterStatus.REFERENCE
            for character, (actual, expected) in zip(characters, outputs, strict=True)
        ]

    def _run_reference(self, texts: list[str]) -> list[list[int]]:
        """Return the reference's ids for `texts`. Its batch API would start a thread per core."""
        return [self._reference.encode(text, add_special_tokens=False).ids for text in texts]


_loaded_tokenizers: WeakValueDictionary[
    tuple[bytes, int, bool], FastTokenizer | SubwordTokenizer
] = WeakValueDictionary()


def load_tokenizer(
    path: Path, max_tokens: int, *, lowercase: bool
) -> FastTokenizer | SubwordTokenizer:
    """Return the fastest tokenizer that gives the reference ids for the `tokenizer.json` `path`.

    Loaded models share identical tokenizers. The reference library holds the GIL while it parses
    a vocabulary, so loading one again for a retrained model would pause the live model.
    """
    key = (hashlib.sha256(path.read_bytes()).digest(), max_tokens, lowercase)
    tokenizer = _loaded_tokenizers.get(key)
    if tokenizer is None:
        try:
            tokenizer = FastTokenizer(path, max_tokens, lowercase=lowercase)
        except Exception as error:  # `tokenizers` raises no narrower type
            log.info("Using the slower reference tokenizer", cause=describe_error(error))
            tokenizer = SubwordTokenizer(path, max_tokens, lowercase=lowercase)
        _loaded_tokenizers[key] = tokenizer
    return tokenizer


def _find_template_ids(reference: Tokenizer) -> tuple[IntArray, IntArray]:
    """Return the ids of the special tokens that `reference` adds before and after a text."""
    encoding = reference.encode("a")
    text_indices = np.flatnonzero(np.array(encoding.special_tokens_mask) == 0)
    if not len(text_indices):
        raise UnsupportedTokenizerError("it gives no token for the text 'a'")
    ids = np.array(encoding.ids, dtype=np.int32)
    return ids[: text_indices[0]], ids[text_indices[-1] + 1 :]


def _create_test_texts(reference: Tokenizer) -> list[str]:
    """Return fixed texts, the special tokens as text, and seeded texts from the vocabulary."""
    special_tokens = [token.content for token in reference.get_added_tokens_decoder().values()]
    generator = random.Random(0)
    token_ids = range(reference.get_vocab_size(with_added_tokens=False))
    return [
        *FIXED_TEST_TEXTS,
        *(f"a {token} a{token}" for token in special_tokens),
        *(
            reference.decode(generator.choices(token_ids, k=8))
            for _ in range(RANDOM_TEST_TEXT_COUNT)
        ),
    ]
