"""The two Chinese scripts, and spaces in Chinese."""

from collections import Counter

import pytest

from slugline.classifier.inputs.chinese import build_training_conversion, infer_conversion
from slugline.classifier.inputs.normalization import normalize_text, prepare_texts
from slugline_schemas.manifest import TextPreparation

SIMPLIFIED = "银行发债后,教练为什么看着联赛里的对手"
TRADITIONAL = "銀行發債後,教練為什麼看著聯賽裡的對手"
JAPANESE = "東京の銀行 株価が下落"


def infer_options(training_text):
    counts = Counter(training_text)
    conversion = infer_conversion(
        lambda characters: [counts[character] for character in characters]
    )
    return TextPreparation(script_conversion=conversion)


def test_both_scripts_give_one_text_and_other_languages_are_unchanged():
    options = TextPreparation(script_conversion=build_training_conversion([TRADITIONAL]))
    assert normalize_text(TRADITIONAL, options) == normalize_text(SIMPLIFIED, options) == SIMPLIFIED
    for text in (JAPANESE, "韓 銀行 금리 인상", "Café prices rise, again"):
        assert normalize_text(text, options) == text


def test_a_text_does_not_depend_on_the_others_in_its_batch():
    options = TextPreparation(script_conversion=build_training_conversion([]))
    texts = ["", TRADITIONAL, "a b", JAPANESE, "銀 行 A B", "", "🙂 銀行 A B", "x , y"] * 100
    assert prepare_texts(texts, None, options) == [normalize_text(text, options) for text in texts]


def test_japanese_training_data_gets_no_conversion():
    assert build_training_conversion([JAPANESE, JAPANESE, "東京株式市場"]) is None


@pytest.mark.parametrize("learned", [SIMPLIFIED, TRADITIONAL])
def test_a_trained_model_gets_either_script_as_the_one_it_learned(learned):
    options = infer_options(learned)
    assert normalize_text(SIMPLIFIED, options) == normalize_text(TRADITIONAL, options) == learned


def test_a_trained_model_keeps_characters_that_its_own_script_has():
    assert normalize_text("著名的乾隆", infer_options(SIMPLIFIED)) == "著名的乾隆"


@pytest.mark.parametrize("training_text", ["English", JAPANESE, SIMPLIFIED + TRADITIONAL])
def test_a_model_that_learned_no_single_script_gets_no_conversion(training_text):
    assert infer_options(training_text).script_conversion is None


@pytest.mark.parametrize(
    "text",
    ["NBA 球队 票价 涨 3.5 % ( 图 )", " ".join("NBA球队票价涨3.5%(图)"), "NBA球队　票价涨3.5%(图)"],
)
def test_spaces_in_chinese_make_no_difference(text):
    assert normalize_text(text, TextPreparation()) == "NBA球队票价涨3.5%(图)"


def test_a_space_between_latin_words_is_kept():
    assert normalize_text("新款 Pixel Fold 上市", TextPreparation()) == "新款Pixel Fold上市"
