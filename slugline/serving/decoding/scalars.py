"""The JSON form of the Avro and Protobuf values that JSON lacks."""

import base64
import math
from decimal import Decimal

import numpy as np


def convert_bytes(data: bytes) -> str:
    """Return `data` in base64."""
    return base64.b64encode(data).decode()


def convert_double(number: float) -> float | str:
    """Return `number`, or `NaN`, `Infinity` or `-Infinity`, which orjson would write as null."""
    return number if math.isfinite(number) else str(Decimal(number))


def convert_float(number: float) -> float | str:
    """Return a 32-bit `number` with the fewest digits that identify it, as `convert_double` does.

    Widened to 64 bits, the producer's 0.1 would be written as 0.10000000149011612.
    """
    return convert_double(float(str(np.float32(number))))


def convert_decimal(unscaled: bytes, scale: int) -> str:
    """Return the exact decimal for a big-endian, two's-complement integer and its `scale`."""
    return str(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"))
