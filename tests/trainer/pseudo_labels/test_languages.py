"""A description's language does not attract the rows of that language."""

import random
import re
import zlib

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation
from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from slugline_trainer.pseudo_labels.dataset import build_pseudo_labelled_data
from slugline_trainer.pseudo_labels.languages import group_rows_by_script, is_bilingual
from slugline_trainer.recipe import TrainingRequest, load_recipe

ENGLISH_WORDS = {"a": ["goal", "match", "coach"], "b": ["chip", "phone", "app"]}
CHINESE_WORDS = {"a": ["进球", "比赛", "教练"], "b": ["芯片", "手机", "应用"]}
LABELS_BY_WORD = {
    word: label
    for words in (ENGLISH_WORDS, CHINESE_WORDS)
    for label in words
    for word in words[label]
}


def encode_texts(texts):
    """Return vectors in which the language is a far larger component than the subject."""
    vectors = []
    for text in texts:
        vector = np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.05, 16)
        vector[0] += 3 if text.isascii() else -3
        for label in {LABELS_BY_WORD.get(word) for word in re.findall(r"\w+", text)} - {None}:
            vector["ab".index(label) + 1] += 1
        vectors.append(vector)
    return normalize(np.array(vectors, dtype=np.float32))


@pytest.mark.parametrize("row_count", [20, 400])
def test_rows_in_both_languages_follow_their_subject(row_count):
    generator = random.Random(0)
    labels = ["ab"[index % 2] for index in range(row_count)]
    texts = [
        f"{generator.choice(generator.choice([ENGLISH_WORDS, CHINESE_WORDS])[label])} {index}"
        for index, label in enumerate(labels)
    ]
    entries = [
        TaxonomyEntry(label="a", description=", ".join(ENGLISH_WORDS["a"])),
        TaxonomyEntry(label="b", description="、".join(CHINESE_WORDS["b"])),
    ]
    recipe, rows = load_recipe("taxonomy"), [Row(0, text) for text in texts]
    request = TrainingRequest(recipe, rows, taxonomy=Taxonomy(entries=entries))
    _, head = build_pseudo_labelled_data(
        request, recipe, TextPreparation(), "test", encode_texts, Progress()
    )
    classes = (encode_texts(texts) @ head[:, :-1].T + head[:, -1]).argmax(axis=1)
    assert ["ab"[index] for index in classes] == labels


def test_a_few_rows_in_another_script_leave_the_data_monolingual():
    texts = ["央行宣布降息"] * 99 + ["NBA finals"]
    assert not is_bilingual(texts, ["财经", "体育"])
    assert is_bilingual(texts, ["财经", "sports"])
    assert [len(rows) for rows in group_rows_by_script(texts)] == [100]
