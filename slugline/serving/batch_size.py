"""Adaptive batch size: how many records to put in the next batch."""

INITIAL_BATCH_SIZE = 32
MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 4096
MAX_GROWTH_FACTOR = 4
TARGET_BATCH_SECONDS = 0.15


def compute_next_batch_size(batch_size: int, headline_count: int, elapsed_seconds: float) -> int:
    """Return `batch_size` moved halfway to the size that would take `TARGET_BATCH_SECONDS`.

    The last batch had `headline_count` headlines and took `elapsed_seconds` to score. Models
    differ a thousandfold in speed, so no fixed size gives both a prompt stop or swap on a slow
    model and full throughput on a fast one.
    """
    if headline_count < batch_size / 2 and elapsed_seconds < TARGET_BATCH_SECONDS:
        return batch_size  # a small, fast batch does not show what a full one would cost
    target_size = headline_count * TARGET_BATCH_SECONDS / max(elapsed_seconds, 1e-6)
    smoothed_size = (batch_size + target_size) / 2
    upper_bound = min(MAX_BATCH_SIZE, MAX_GROWTH_FACTOR * batch_size)
    return int(max(MIN_BATCH_SIZE, min(upper_bound, smoothed_size)))
