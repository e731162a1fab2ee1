"""Fitting a user's array to what a model wants, without ever changing a value silently."""

from typing import Any

import numpy as np

from debugexec._base import dtypes
from debugexec._base.dtypes import Array
from debugexec._base.messages import reraised_as, warn
from debugexec.errors import InputError


def fit(value: Any, shape: tuple[int | str, ...] | None, dtype: str | None, what: str, any_kind: bool = False) -> Array:
    """A native, C-ordered array. A string in `shape` takes any length, and None anything at all.

    `any_kind` also converts between integers and floats.
    """
    with reraised_as(
        InputError,
        f"{what} is not an array of numbers (",
        "). Pass a numeric NumPy array.",
        (ValueError, TypeError, RuntimeError),
    ):
        array = np.asarray(value)
        dtypes.numpy_dtype(array.dtype.name)
    if shape is not None:
        wanted: tuple[int | str, ...] = dtypes.numpy_shape(shape, dtype or "bool")  # type: ignore[arg-type]
        fits = all(isinstance(dim, str) or dim == found for dim, found in zip(wanted, array.shape, strict=False))
        if len(wanted) != array.ndim or not fits:
            raise InputError(
                f"{what} has shape {list(array.shape)}, and the model wants [{', '.join(map(str, wanted))}]. "
                "Reshape it, or build the model for that shape."
            )
    target = dtypes.numpy_dtype(dtype or array.dtype.name)
    if array.dtype.name != target.name:
        array = _convert(array, target, what, hasattr(value, "dtype"), any_kind)
    return np.asarray(array, dtype=target, order="C")


def _family(dtype: np.dtype[Any]) -> str:
    return next((family for family in ("float", "int") if family in dtype.name), dtype.name)


def _convert(array: Array, target: np.dtype[Any], what: str, typed: bool, any_kind: bool) -> Array:
    """Python's own numbers have no dtype to be wrong, so they convert without a word."""
    families = _family(array.dtype), _family(target)
    allowed = (not typed and families == ("int", "float")) or (any_kind and set(families) == {"int", "float"})
    if families[0] != families[1] and not allowed:
        raise InputError(
            f"{what} has dtype {array.dtype.name}, and the model wants {target.name}. "
            f"If that is what you mean, convert it with .astype({target.name!r})."
        )
    with np.errstate(all="ignore"):
        converted = array.astype(target)
        if families[1] == "int":
            lost = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
        else:
            lost = np.isfinite(array) & ~np.isfinite(converted)
    if lost.any():
        raise InputError(
            f"{what} has dtype {array.dtype.name} and holds {array[lost].flat[0]}, which does not fit "
            f"the model's {target.name}. Correct the value, or build the model for {array.dtype.name}."
        )
    if typed:
        warn(f"{what} was converted from {array.dtype.name} to the model's {target.name}.")
    return converted
