"""Journals that are longer than one listing or one pack."""

import pytest
from pydantic import BaseModel

from slugline.registry.journal import PACK_RECORD_COUNT, Journal, PackedJournal
from slugline.registry.store import Store

RECORD_COUNT = PACK_RECORD_COUNT + 3


class Item(BaseModel):
    value: int
    text: str = "line\nbreak\r\u2028"


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path))


def fill_journal(journal):
    items = [Item(value=value) for value in range(RECORD_COUNT)]
    assert [journal.append_record(item) for item in items] == list(range(1, RECORD_COUNT + 1))
    return items


def test_a_long_journal_follows_other_writers_and_a_restored_store(store):
    journal, other = Journal(store, "items", Item), Journal(store, "items", Item)
    fill_journal(journal)
    other.append_record(Item(value=-1))
    assert journal.read_latest_record().value == -1
    for number in range(RECORD_COUNT - 1, RECORD_COUNT + 2):
        store.remove_file(f"items/{number:08d}.json")
    assert journal.get_last_number() == RECORD_COUNT - 2


@pytest.mark.parametrize("pack", ["written", "missing", "truncated"])
def test_a_pack_is_read_in_one_request(store, pack, monkeypatch):
    items = fill_journal((Journal if pack == "missing" else PackedJournal)(store, "items", Item))
    journal, path = (
        PackedJournal(store, "items", Item),
        f"items/packs/{PACK_RECORD_COUNT:08d}.jsonl",
    )
    if pack == "truncated":
        store.write_file(path, store.read_file(path)[:-5])
    if pack != "written":
        assert journal.read_records_after() == items
    paths, read_file = [], store.read_file
    monkeypatch.setattr(store, "read_file", lambda path: paths.append(path) or read_file(path))
    assert journal.read_records_after() == items
    assert len(paths) == 1 + RECORD_COUNT - PACK_RECORD_COUNT
    assert journal.read_records_after(5) == items[5:]
