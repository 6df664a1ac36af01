"""The offsets to commit after a batch of records."""

from slugline.kafka.offsets import get_next_offsets
from slugline.kafka.records import Record


def test_each_partition_gets_the_offset_after_its_last_record():
    origins = [("a", 0, 5), ("a", 2, 0), ("b", 0, 1), ("a", 0, 9)]
    records = [Record(*origin, -1, None, None) for origin in origins]
    assert get_next_offsets(records) == {("a", 0): 10, ("a", 2): 1, ("b", 0): 2}


def test_no_records_give_no_offsets():
    assert get_next_offsets([]) == {}
