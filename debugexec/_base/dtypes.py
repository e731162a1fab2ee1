"""TVM's dtype names in NumPy's terms, without importing TVM."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_NAME = re.compile(r"([a-z]+(\d*)(?:_[a-z0-9]+?)?)(?:x([1-9]\d{0,3}))?")
_NATIVE = {"bool", "float16", "float32", "float64", "complex64", "complex128"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_CLASSIC_NAMES = {"uint1": "bool", "e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"}


def canonical(dtype: str) -> str:
    """Today's name for a dtype that classic TVM called something else."""
    return _CLASSIC_NAMES.get(dtype, dtype)


@functools.lru_cache(maxsize=256)
def split(dtype: str) -> tuple[str, int, int]:
    """The element's name, its bits and the lanes: "float32x4" is ("float32", 32, 4)."""
    match = _NAME.fullmatch(dtype)
    if not match or not (match[2] or match[1] == "bool"):
        raise ValueError(f"unknown dtype {dtype!r}")
    return match[1], int(match[2] or 8), int(match[3] or 1)


@functools.lru_cache(maxsize=256)
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """One element a byte at least; lanes become a trailing axis."""
    element = split(dtype)[0]
    if element in _NATIVE:
        return np.dtype(element)
    import ml_dtypes  # slow to import, and most dumps never need it

    if not hasattr(ml_dtypes, element):
        raise ValueError(f"unknown dtype {dtype!r}")
    return np.dtype(getattr(ml_dtypes, element))


def is_native(dtype: str) -> bool:
    return split(dtype)[0] in _NATIVE


def is_float(dtype: str) -> bool:
    return "float" in dtype


def numpy_shape(shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    lanes = split(dtype)[2]
    return tuple(shape) if lanes == 1 else (*shape, lanes)


def device_bytes(shape: Sequence[int], dtype: str) -> int:
    _, bits, lanes = split(dtype)
    return (math.prod(shape) * bits * lanes + 7) // 8


def describe(shape: Sequence[object] | None, dtype: str | None) -> str:
    """As in "float32[1,3,224,224]"."""
    return (dtype or "tensor") + ("" if shape is None else f"[{','.join(map(str, shape))}]")


def unpack(raw: NDArray[np.uint8], shape: Sequence[int], dtype: str) -> Array:
    """A tensor's bytes as an array. TVM packs narrow values with the first in the highest bits."""
    bits, full_shape = split(dtype)[1], numpy_shape(shape, dtype)
    if bits < 8:
        count = math.prod(full_shape)
        raw = np.packbits(np.unpackbits(raw, count=count * bits).reshape(count, bits), axis=1)
        raw >>= 8 - bits
    return raw.view(numpy_dtype(dtype)).reshape(full_shape)


def pack(array: Array, dtype: str) -> NDArray[np.uint8]:
    raw, bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8), split(dtype)[1]
    return raw if bits >= 8 else np.packbits(np.unpackbits(raw[:, None], axis=1)[:, 8 - bits :])
