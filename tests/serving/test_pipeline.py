"""The order of delivery and of offsets in the pipeline, as a property test."""

import threading
from contextlib import ExitStack, closing, suppress

from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.pending import Pending
from slugline.errors import ModelError
from slugline.serving.deserializer import RecordBatch
from slugline.serving.pipeline import Pipeline


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=12), st.data())
def test_offsets_never_pass_an_undelivered_batch(batches, data):
    """Each batch is (partition, whether a rejoin follows it). At most one batch fails."""
    failing_index = data.draw(st.integers(0, len(batches)))
    delivery_permits = threading.Semaphore(0)
    delivered_indices, discarded_indices, popped_offsets = [], set(), {}

    def deliver_batch(index):
        delivery_permits.acquire()
        if index == failing_index:
            raise ModelError
        delivered_indices.append(index)

    pipeline = Pipeline()
    with suppress(ModelError), ExitStack() as cleanup:
        # This also unblocks the delivery thread if Hypothesis abandons the example.
        cleanup.callback(delivery_permits.release, len(batches))
        cleanup.callback(pipeline.close)
        for index, (partition, rejoins) in enumerate(batches):
            batch = RecordBatch(next_offsets={partition: index + 1})
            pipeline.submit_batch(
                batch, lambda _, index=index: Pending(lambda: index), deliver_batch
            )
            if rejoins:
                discarded_indices |= set(range(index + 1 - len(pipeline), index + 1))
                pipeline.discard_offsets()
            for _ in range(data.draw(st.integers(0, len(pipeline)))):
                delivery_permits.release()
                pipeline.wait_for_oldest_batch(timeout_seconds=5)
                popped_offsets |= pipeline.pop_delivered_offsets()
                assert popped_offsets == {
                    batches[delivered_index][0]: delivered_index + 1
                    for delivered_index in delivered_indices
                    if delivered_index not in discarded_indices
                }
    assert delivered_indices == list(range(len(delivered_indices)))
    assert len(delivered_indices) <= failing_index


def test_the_next_batch_is_submitted_while_the_device_computes_the_first():
    events, second_submitted = [], threading.Event()

    def submit_for_scoring(batch):
        index = batch.tombstone_count
        events.append(f"submit {index}")
        if index == 1:
            second_submitted.set()
        return Pending(lambda: second_submitted.wait(5) and index)

    with closing(Pipeline()) as pipeline:
        for index in range(2):
            batch = RecordBatch(tombstone_count=index)
            pipeline.submit_batch(batch, submit_for_scoring, events.append)
        while pipeline:
            pipeline.wait_for_oldest_batch(timeout_seconds=10)
            pipeline.pop_delivered_offsets()
    assert events == ["submit 0", "submit 1", 0, 1]
