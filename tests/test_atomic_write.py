import pytest

from slugline.atomic_write import write_atomically


def test_the_file_changes_only_when_the_block_ends(tmp_path):
    path = tmp_path / "record"
    path.write_text("old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_no_file(tmp_path):
    def write_and_fail():
        with write_atomically(tmp_path / "record") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_and_fail()
    assert list(tmp_path.iterdir()) == []


def test_without_overwrite_the_first_writer_wins(tmp_path):
    path = tmp_path / "record"
    with write_atomically(path, overwrite=False) as temporary_path:
        temporary_path.write_text("first")
    with pytest.raises(FileExistsError), write_atomically(path, overwrite=False) as temporary_path:
        temporary_path.write_text("second")
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]
