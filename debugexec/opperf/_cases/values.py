"""Made-up values that are valid for an operator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from debugexec._base import Array, dtypes

COORDINATES = "coordinates"
_LARGEST_INTEGER = 7


@dataclass(frozen=True)
class Operand:
    """A tensor that the operator takes. Without an `array`, its values are made up."""

    shape: tuple[int, ...]
    dtype: str
    array: Array | None = None


@dataclass(frozen=True)
class Values:
    """Uniform from `low` to `high`. Integers are small, and have the sign of `low`."""

    low: float = -1.0
    high: float = 1.0
    dtype: str | None = None
    """For a tensor that does not take the benchmark's dtype."""
    ascending: bool = False

    def dtype_for(self, asked: str) -> str:
        return asked if self.dtype is None or (self.dtype == "int32" and "int" in asked) else self.dtype

    def make(self, operand: Operand, generator: np.random.Generator) -> Array:
        values: Array
        if dtypes.is_float(operand.dtype):
            values = generator.uniform(self.low, self.high, operand.shape)
        elif operand.dtype == "bool":
            values = generator.integers(0, 2, operand.shape)
        else:
            lowest = 1 if self.low > 0 else 0 if operand.dtype.startswith("u") else -_LARGEST_INTEGER
            values = generator.integers(lowest, _LARGEST_INTEGER + 1, operand.shape)
        return np.asarray(np.sort(values) if self.ascending else values).astype(dtypes.numpy_dtype(operand.dtype))


@dataclass(frozen=True)
class Indices:
    """Positions in the parameter `into`: a tensor, or a count."""

    into: str
    axis: int | str = "axis"
    """A number, the attribute that holds it, or COORDINATES where one index is needed for each leading axis."""

    def dtype_for(self, asked: str) -> str:
        return "int64"

    def limit(self, arguments: Mapping[str, Any], operand: Operand, position: int | None) -> int | Array:
        """What the indices stay below. `position` is the operand's place in a list of them."""
        target = arguments[self.into]
        if not isinstance(target, Operand):
            return target
        if self.axis == COORDINATES:
            if position is not None:
                return target.shape[position]
            return np.array(target.shape[arguments.get("batch_dims", 0) :][: operand.shape[-1]])
        axis = arguments[self.axis] if isinstance(self.axis, str) else self.axis
        return math.prod(target.shape) if axis is None else target.shape[axis]


# For an operator that the catalogue lacks: safe under a logarithm or a root, and as a divisor.
POSITIVE = Values(0.1, 1.0)
