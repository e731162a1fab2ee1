"""A tensor's values: their stored form, their checksum and their statistics."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from debugexec._model import dtypes
from debugexec._model.graph import TensorStats

_BLOCK_BYTES = 4096
_CHUNK = 1 << 18


def stored_dtype(dtype: str) -> np.dtype[Any]:
    """np.save damages bfloat16, float8 and int4, so they are stored as their bits."""
    real = dtypes.numpy_dtype(dtype)
    return real if dtypes.is_native(dtype) else np.dtype(f"u{real.itemsize}")


def checksum(array: NDArray[Any]) -> int:
    """CRC-32 of each block's sum of 64-bit words, then of the tail: a quarter of a plain CRC's time."""
    raw = array.reshape(-1).view(np.uint8)
    whole = raw.size - raw.size % _BLOCK_BYTES
    if not whole:
        return zlib.crc32(raw.data)
    sums = np.add.reduce(raw[:whole].view("<u8").reshape(-1, _BLOCK_BYTES // 8), axis=1)
    return zlib.crc32(raw[whole:].data, zlib.crc32(sums.data))


def real_chunks(array: NDArray[Any]) -> Iterator[NDArray[np.float64]]:
    """The values as float64, a piece at a time so that memory stays flat. Complex gives magnitudes."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            converted = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
        yield converted


def statistics(array: NDArray[Any]) -> TensorStats:
    flat = array.reshape(-1)
    if not flat.size:
        return TensorStats()
    if flat.dtype.kind in "iub":
        return TensorStats(int(flat.min()), int(flat.max()), float(flat.mean(dtype=np.float64)))
    if flat.dtype.char in "fd":
        low, high = float(np.minimum.reduce(flat)), float(np.maximum.reduce(flat))
        # This is false for NaN and Inf, and wherever the sum could overflow float32.
        if (high - low + abs(high)) * flat.size < 1e38:
            return TensorStats(low, high, float(np.add.reduce(flat)) / flat.size)
    return _careful_statistics(flat)


def _careful_statistics(flat: NDArray[Any]) -> TensorStats:
    low, high, scaled_sum, finite_count, nan = math.inf, -math.inf, 0.0, 0, 0
    for chunk in real_chunks(flat):
        finite = chunk[np.isfinite(chunk)]
        nan += int(np.isnan(chunk).sum())
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
            scaled_sum += float((finite / (2 * flat.size)).sum())
            finite_count += finite.size
    inf = flat.size - finite_count - nan
    if not finite_count:
        return TensorStats(nan=nan, inf=inf)
    return TensorStats(low, high, min(high, max(low, scaled_sum * (2 * flat.size / finite_count))), nan, inf)
