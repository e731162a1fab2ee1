"""A tensor's values: their stored form, their checksum and their statistics."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._types import TensorStats

_BLOCK_BYTES = 4096
_PIECE_BYTES = 128 * _BLOCK_BYTES
_CHUNK = 1 << 18


def stored_dtype(dtype: str) -> np.dtype[Any]:
    """np.save damages bfloat16, float8 and int4, so they are stored as their bits."""
    real = dtypes.numpy_dtype(dtype)
    return real if dtypes.is_native(dtype) else np.dtype(f"u{real.itemsize}")


def checksum(array: Array, before: int = 0) -> int:
    """CRC-32 of each block's sum of 64-bit words, then of the tail: a quarter of a plain CRC's time.

    `before` is the checksum of the whole blocks that precede `array`.
    """
    raw = array.reshape(-1).view(np.uint8)
    whole = raw.size - raw.size % _BLOCK_BYTES
    if whole:
        sums = np.add.reduce(raw[:whole].view("<u8").reshape(-1, _BLOCK_BYTES // 8), axis=1)
        before = zlib.crc32(sums.data, before)
    return zlib.crc32(raw[whole:].data, before) if whole < raw.size else before


def real_chunks(array: Array) -> Iterator[Array]:
    """The values as float64, a piece at a time so that memory stays flat. Complex gives magnitudes."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            converted = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
        yield converted


def statistics(array: Array, on_piece: Callable[[Array], None] | None = None) -> TensorStats:
    """The statistics, in one pass over memory: `on_piece` gets each piece, in order, while it is in cache."""
    flat, step = array.reshape(-1), _PIECE_BYTES // array.itemsize
    is_float, is_whole = flat.dtype.char in "fd", flat.dtype.kind in "iub"
    is_quick, low, high, total = is_float or is_whole, math.inf, -math.inf, 0.0
    for start in range(0, flat.size, step):
        piece = flat[start : start + step]
        if is_quick:
            least, most = np.minimum.reduce(piece).item(), np.maximum.reduce(piece).item()
            # This is false for NaN and Inf, and wherever the sum could overflow float32.
            if is_quick := (most - least + abs(most)) * piece.size < 1e38:
                low, high = min(low, least), max(high, most)
                total += float(np.add.reduce(piece, dtype=None if is_float else np.float64))
        if on_piece:
            on_piece(piece)
    if not flat.size:
        return TensorStats()
    if not is_quick:
        return _careful_statistics(flat)
    return (
        TensorStats(int(low), int(high), total / flat.size) if is_whole else TensorStats(low, high, total / flat.size)
    )


def _careful_statistics(flat: Array) -> TensorStats:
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
