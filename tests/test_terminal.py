import json

from slugline.terminal import format_table, print_json


def test_table_columns_align_and_cells_stay_text():
    lines = format_table(["Label", "Rows"], [["体育", 12], ["[red]a\x1b", 3]])
    assert lines == ["Label       Rows", "体育        12", "[red]a\\x1b  3"]


def test_a_long_cell_is_neither_wrapped_nor_truncated():
    assert format_table(["Title"], [["word " * 100 + "end"]])[1] == "word " * 100 + "end"


def test_json_output_escapes_every_control_character(capsys):
    title = "".join(map(chr, range(0xA0))) + "新闻"
    print_json({"title": title})
    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line) == {"title": title}
