"""Reading an input dict: which parameter each key means, and which values are shapes. It imports no TVM."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from debugexec.errors import InputError

InputDict = Mapping[str, Any]  # shapes, arrays and attributes, by parameter
# MXNet's names, and the position of the parameter that each stands for.
ALIASES = {"lhs": 0, "rhs": 1, "data": 0}
# Under these names, as Relax uses them, a tuple of integers is no tensor's shape.
_ATTRIBUTES = """axes axis begin dilation end indices_or_sections kernel_size output_padding output_size pad_width
    padding pool_size pooled_size repeats roi shape size stride strides"""
ATTRIBUTE_NAMES = frozenset(_ATTRIBUTES.split())


def is_shape(value: object) -> bool:
    return isinstance(value, (tuple, list)) and all(isinstance(size, numbers.Integral) for size in value)


def is_array(value: object) -> bool:
    return (hasattr(value, "__array__") or hasattr(value, "__dlpack__")) and not isinstance(value, numbers.Number)


def by_parameter(given: InputDict, parameters: Sequence[str]) -> dict[str, Any]:
    """`given`, with `lhs`, `rhs` and `data` renamed where no parameter has that name."""
    keys: dict[str, str] = {}
    for key in given:
        is_alias = key not in parameters and ALIASES.get(key, len(parameters)) < len(parameters)
        name = parameters[ALIASES[key]] if is_alias else key
        if keys.setdefault(name, key) != key:
            raise InputError(f"{keys[name]!r} and {key!r} both mean the parameter {name!r}. Give only one of them.")
    return {name: given[key] for name, key in keys.items()}


def without_arrays(given: InputDict) -> dict[str, Any]:
    """For a result, where a shape stands for each array."""

    def brief(value: Any) -> Any:
        if isinstance(value, (tuple, list)) and any(map(is_array, value)):
            return [brief(item) for item in value]
        return tuple(map(int, value.shape)) if is_array(value) else value

    return {name: brief(value) for name, value in given.items()}


def as_json(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(name): as_json(item) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [as_json(item) for item in value]
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) and abs(float(value)) < float("inf") else str(value)


def label(given: InputDict) -> str:
    """As in "1x3x8x8 4x3x3x3 strides=2,2"."""
    words = []
    for name, value in without_arrays(given).items():
        shapes = [value] if is_shape(value) else value
        if name not in ATTRIBUTE_NAMES and isinstance(shapes, (tuple, list)) and all(map(is_shape, shapes)):
            words += ["x".join(map(str, shape)) or "scalar" for shape in shapes]
        else:
            words.append(f"{name}={','.join(map(str, value)) if is_shape(value) else value}")
    return " ".join(words)
