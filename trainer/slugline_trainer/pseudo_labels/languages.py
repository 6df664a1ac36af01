"""Keeping a text's language from deciding its label, in data that has Chinese and English.

A multilingual encoder puts texts of one language near each other, so a Chinese description would
attract Chinese rows whatever their subject.
"""

from collections.abc import Sequence

import numpy as np

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.ngram_hashing import SCRIPTS, hash_ngrams

# A script with a smaller fraction of the rows is incidental, such as Latin brand names in Chinese.
MIN_SCRIPT_FRACTION = 0.05
CHUNK_ROWS = 8192
# Invented translations. Their vectors differ by language alone, which the data's own might not.
TRANSLATIONS = (
    ("Government announces new plan", "政府宣布新计划"),
    ("Home team wins the final", "主队赢得决赛"),
    ("Bank shares fall sharply", "银行股大幅下跌"),
    ("New phone goes on sale today", "新款手机今日开售"),
    ("Man arrested after car crash", "男子在车祸后被捕"),
    ("Singer to star in a new film", "歌手将主演新电影"),
    ("Students prepare for exams", "学生准备考试"),
    ("Doctors warn of winter flu", "医生警告冬季流感"),
    ("Heavy rain delays flights", "暴雨导致航班延误"),
    ("House prices rise again", "房价再次上涨"),
    ("Leaders meet for peace talks", "领导人举行和平会谈"),
    ("Museum opens an art exhibition", "博物馆举办艺术展"),
    ("weather, climate, environment", "天气、气候、环境"),
    ("jobs, wages, workers", "就业、工资、工人"),
    ("law, courts, police", "法律、法院、警察"),
    ("food, travel, family", "美食、旅游、家庭"),
    ("business", "商业"),
    ("science", "科学"),
    ("sports", "体育"),
    ("politics", "政治"),
)


def group_rows_by_script(texts: Sequence[str]) -> list[IntArray]:
    """Return the indices of each script's texts. An incidental script joins the most common one."""
    scripts = _detect_scripts(texts)
    counts = np.bincount(scripts)
    scripts[counts[scripts] < MIN_SCRIPT_FRACTION * len(texts)] = counts.argmax()
    return [np.flatnonzero(scripts == script) for script in np.unique(scripts)]


def is_bilingual(row_texts: Sequence[str], description_texts: Sequence[str]) -> bool:
    """Return True if the rows and the descriptions together have both Han and Latin script."""
    counts = np.bincount(_detect_scripts(row_texts), minlength=len(SCRIPTS))
    script_indices = {
        *np.flatnonzero(counts >= MIN_SCRIPT_FRACTION * len(row_texts)),
        *_detect_scripts(description_texts),
    }
    return {SCRIPTS.index("han"), SCRIPTS.index("latin")} <= script_indices


def list_translation_texts() -> list[str]:
    """Return the texts whose vectors `remove_language` needs."""
    return [text for pair in TRANSLATIONS for text in pair]


def remove_language(vectors: FloatArray, translation_vectors: FloatArray) -> FloatArray:
    """Return `vectors` without the direction in which a text differs most from its translation.

    A linear model that is fitted to the result ignores it too, so it takes unchanged vectors.
    """
    differences = translation_vectors[::2] - translation_vectors[1::2]
    direction = np.linalg.svd(differences, full_matrices=False).Vh[0]
    projected: FloatArray = vectors - np.outer(vectors @ direction, direction)
    return projected


def _detect_scripts(texts: Sequence[str]) -> IntArray:
    starts = range(0, len(texts), CHUNK_ROWS)
    return np.concatenate(
        [hash_ngrams(texts[start : start + CHUNK_ROWS]).script_indices for start in starts]
    )
