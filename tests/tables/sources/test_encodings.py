"""Decoding: detection, `--encoding`, and undecodable bytes."""

import pytest

from slugline.errors import SluglineError
from slugline.tables.rows import SkippedRow
from tests.support.tables import format_csv, get_examples, read_bytes, read_text

TRADITIONAL = [("主隊在決賽中贏得冠軍", "體育"), ("央行宣布調降利率", "財經")]
SIMPLIFIED = [("主队在决赛中赢得冠军", "体育"), ("央行宣布下调利率", "财经")]
JAPANESE = [("日本代表がワールドカップで勝利", "スポーツ"), ("日銀が金利を引き上げ", "経済")]
RUSSIAN = [("Сборная выиграла финал кубка", "спорт"), ("Банк повысил ставку", "бизнес")]
ASCII_ROWS = [("Bank lifts its rates again", "business")]


@pytest.mark.parametrize(
    ("encoding", "examples"),
    [
        ("big5", TRADITIONAL),
        ("gbk", TRADITIONAL),
        ("gbk", SIMPLIFIED),
        ("gbk", [("Team wins", "体育"), ("Rates rise", "财经")]),
        ("gbk", ASCII_ROWS * 20 + SIMPLIFIED),
        ("gbk", [*ASCII_ROWS * 500, ("Team wins", "体育")]),
        ("big5", ASCII_ROWS * 20 + TRADITIONAL),
        ("cp1252", [*ASCII_ROWS * 20, ("« Un été à Paris »".replace(" ", "\xa0"), "société")]),
        ("cp932", JAPANESE),
        ("euc_jp", JAPANESE),
        ("iso2022_jp", JAPANESE),
        ("cp949", [("한국 대표팀이 월드컵에서 승리했다", "스포츠")]),
        ("cp1251", RUSSIAN),
        ("koi8_r", RUSSIAN),
        ("cp1250", [("Drużyna wygrała finał pucharu w środę", "sport")]),
        ("utf-16-le", ASCII_ROWS),
    ],
)
def test_a_legacy_encoding_is_detected(tmp_path, encoding, examples):
    rows = read_text(tmp_path, format_csv([("title", "label"), *examples]), encoding=encoding)
    assert get_examples(rows) == examples


@pytest.mark.parametrize(
    "word", ["El Niño", "São Paulo", "£5", "naïve", "it’s", "Sørensen", "½", "€5", "CAFÉ", "Škoda"]
)
@pytest.mark.parametrize("ascii_row_count", [20, 8000])
def test_one_windows_1252_character_among_ascii_is_decoded(tmp_path, word, ascii_row_count):
    examples = [*ASCII_ROWS * ascii_row_count, (f"Fans cheer {word} at the final", "sport")]
    rows = read_text(tmp_path, format_csv([("title", "label"), *examples]), encoding="cp1252")
    assert get_examples(rows) == examples


def test_one_invalid_byte_in_utf_8_costs_only_its_row(tmp_path):
    content = format_csv([("title", "label"), *SIMPLIFIED]).encode() + b"cut \xe4\xb8,x\n"
    *rows, last_row = read_bytes(tmp_path, content)
    assert get_examples(rows) == SIMPLIFIED
    assert last_row == SkippedRow(4, "it has undecodable characters (see --encoding)")


@pytest.mark.parametrize("examples", [SIMPLIFIED, SIMPLIFIED * 20, ASCII_ROWS * 20 + SIMPLIFIED])
def test_gbk_with_a_euro_sign_is_detected(tmp_path, examples):
    table = format_csv([("title", "label"), *examples]).encode("gbk")
    content = table + b"\x805,x\n"  # Windows writes the euro sign so.
    assert get_examples(read_bytes(tmp_path, content)) == [*examples, ("€5", "x")]


@pytest.mark.parametrize("word", ["Café", "Müller", "São Paulo", "it’s", "Beyoncé’s “tour”"])
def test_mostly_ascii_mac_roman_is_refused_until_it_is_named(tmp_path, word):
    examples = [*ASCII_ROWS * 20, (f"Fans cheer {word} at the final", "sport")]
    content = format_csv([("title", "label"), *examples]).encode("mac_roman")
    with pytest.raises(SluglineError, match="--encoding, such as mac_roman"):
        read_bytes(tmp_path, content)
    assert get_examples(read_bytes(tmp_path, content, encoding="mac_roman")) == examples


@pytest.mark.parametrize("encoding", ["klingon", "hex", "rot13", "utf-16"])
def test_an_unknown_or_unfitting_encoding_is_an_error(tmp_path, encoding):
    with pytest.raises(SluglineError, match="--encoding"):
        read_bytes(tmp_path, b"title,label\na,b\n", encoding=encoding)
