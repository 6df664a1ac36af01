"""The order of corrections across partitions and producers' clocks."""

from slugline.kafka.records import Record
from slugline_trainer.corrections.ordering import SendTimeEstimator


def make_record(partition, offset, seconds):
    return Record("corrections", partition, offset, seconds * 1000, None, b"")


def list_send_times(estimator, records, now):
    return [send_time for send_time, _ in estimator.order_records(records, now)]


def test_offsets_order_a_partition_and_timestamps_order_a_backlog():
    first, slow, other = make_record(0, 0, 100), make_record(0, 1, 95), make_record(1, 0, 98)
    estimator = SendTimeEstimator()
    estimator.record_end_offsets({0: 2, 1: 1}, 200)
    ordered = estimator.order_records([first, slow, other], 201)
    assert ordered == [(98, other), (100, first), (100, slow)]


def test_a_record_is_not_older_than_a_time_at_which_its_partition_ended_before_it():
    estimator = SendTimeEstimator()
    for end_offset, request_time in [(1, 200), (1, 201), (2, 202)]:
        estimator.record_end_offsets({0: end_offset}, request_time)
    records = [make_record(0, offset, 100) for offset in range(3)]
    assert list_send_times(estimator, records, 203) == [100, 201, 202]


def test_a_fast_clock_does_not_outrank_later_corrections():
    estimator = SendTimeEstimator()
    assert list_send_times(estimator, [make_record(0, 0, 10**9)], 100) == [100]
    assert list_send_times(estimator, [make_record(0, 1, 105)], 106) == [105]
