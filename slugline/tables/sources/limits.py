"""The limit on how far compressed data may expand."""

from slugline.errors import SluglineError
from slugline.tables.sources.source import MAX_LINE_CHARS

MAX_EXPANSION_RATIO = 100
ALWAYS_ALLOWED_BYTES = 128 * 2**20


def check_expansion(packed_bytes: int, unpacked_bytes: int) -> None:
    """Raise `SluglineError` if a file of `packed_bytes` may not expand to `unpacked_bytes`."""
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION_RATIO * packed_bytes):
        raise SluglineError(
            f"It unpacks to more than the limit, which is {ALWAYS_ALLOWED_BYTES // 2**20} MiB or "
            f"{MAX_EXPANSION_RATIO} times its size. A cell may have {MAX_LINE_CHARS:,} characters. "
            "If the data is intended, save it as an uncompressed CSV file."
        )
