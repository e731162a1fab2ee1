"""Inputs that are not tensors, as arrays for a dump and back."""

import numbers
from collections.abc import Iterator

import numpy as np

from debugexec._base import Array
from debugexec._runtime import compat, tensors
from debugexec._runtime.compat import Value
from debugexec._types.run import InputForm


def form_of(value: Value) -> InputForm:
    if compat.is_tensor(value):
        return InputForm("tensor")
    if isinstance(value, compat.Shape):
        return InputForm("shape")
    if isinstance(value, compat.ARRAY_TYPES):
        return InputForm("tuple", tuple(map(form_of, value)))  # type: ignore[call-overload]
    if isinstance(value, numbers.Real):
        return InputForm("scalar")
    return InputForm("none" if value is None else "text" if isinstance(value, str) else "object")


def item_names(name: str, form: InputForm) -> list[str]:
    """An input's own name, or "name[0]" and so on for the items of nested tuples. None is no item."""

    def count(form: InputForm) -> int:
        return sum(map(count, form.items)) if form.kind == "tuple" else int(form.kind != "none")

    return [f"{name}[{position}]" if form.kind == "tuple" else name for position in range(count(form))]


def named_items(name: str, value: Value) -> Iterator[tuple[str, Value]]:
    return zip(item_names(name, form_of(value)), tensors.leaves(value), strict=True)


def as_array(item: Value) -> Array | None:
    """For a shape, a scalar or a text; None for an opaque object."""
    if isinstance(item, compat.Shape):
        return np.array([int(size) for size in item], np.int64)
    if isinstance(item, str):
        return np.frombuffer(item.encode(errors="replace"), np.uint8)
    for kind, dtype in ((bool, np.bool_), (numbers.Integral, np.int64), (numbers.Real, np.float64)):
        if isinstance(item, kind):
            return np.array(item).astype(dtype)
    return None


def rebuild(form: InputForm, arrays: Iterator[Array]) -> Value:
    """The input again, from the arrays of its items in order."""
    if form.kind == "none":
        return None
    if form.kind == "tuple":
        return tuple([rebuild(item, arrays) for item in form.items])
    array = next(arrays)
    if form.kind == "shape":
        return compat.Shape(tuple(map(int, array.flat)))
    if form.kind == "text":
        return array.tobytes().decode(errors="replace")
    return array.item() if form.kind == "scalar" and array.size == 1 else array
