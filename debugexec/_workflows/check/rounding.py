"""Telling a wrong result from one that is as right as floating point allows."""

from collections.abc import Sequence

import numpy as np

from debugexec._analysis.numerics import closeness
from debugexec._base import Array, dtypes
from debugexec._build.foreign import Refusal
from debugexec._workflows.check.references.framework import Operation, Values
from debugexec._workflows.check.references.precise import converted, run_precisely
from debugexec._workflows.check.references.run import Reference, operands

_TRIALS = 3
# A sum of thousands of terms, taken in another order, moves by about this many units in the last place.
_JITTER_ULPS = 32
_LARGEST_JITTER = 2.0**-7
_MARGIN = 4


class Judge:
    def __init__(self, reference: Reference, tolerance: closeness.Tolerance) -> None:
        self.tolerance = tolerance
        self._reference = reference

    def measure(self, actual: Array, expected: Array, *, same_shape: bool = False) -> closeness.Errors:
        dtype = closeness.coarsest([actual.dtype.name, expected.dtype.name])
        limits = self.tolerance.limits(dtype, min(1, closeness.magnitude(expected)[0]))
        return closeness.measure(actual, expected, limits, same_shape=same_shape)

    def is_right(
        self, actual: Array, expected: Array, name: str, operations: Sequence[Operation], given: Values | None = None
    ) -> bool:
        """Whether `actual` is a fair result for the tensor `name`, which `operations` make `expected` from `given`.

        Where terms cancel, no tolerance on the result is fair. So an element beyond it still passes if the
        reference itself moves as far when its inputs are jittered in their last bits. A result also passes where it
        is the reference that errs, as a run in higher precision shows.
        """
        errors = self.measure(actual, expected)
        if errors.agrees:
            return True
        if errors.shapes or not self.tolerance.is_default or not _is_float(expected):
            return False
        if not errors.nonfinite_mismatched and self._moves_as_far(actual, expected, errors, name, operations, given):
            return True
        try:
            tensors = run_precisely(self._reference, operations, given)
            exact = next((value for made, value in tensors if made == name), None)
        except Refusal:
            return False
        return exact is not None and self.measure(actual, converted(exact, expected.dtype)).agrees

    def _moves_as_far(
        self,
        actual: Array,
        expected: Array,
        errors: closeness.Errors,
        name: str,
        operations: Sequence[Operation],
        given: Values | None,
    ) -> bool:
        inputs = {**self._reference.values(operands(operations)), **(given or {})}
        inputs = {
            key: value for key, value in inputs.items() if _is_float(value) and not self._reference.is_constant(key)
        }
        wrong = closeness.mismatches(actual, expected, closeness.Limits(errors.rtol, errors.atol))
        wanted = expected.reshape(-1)[wrong].astype(np.float64)
        movement, random = np.zeros(wanted.shape), np.random.default_rng(0)
        with np.errstate(all="ignore"):
            for _ in range(_TRIALS if inputs else 0):
                jittered = {key: _jittered(value, random) for key, value in inputs.items()}
                try:
                    moved = self._reference.evaluate(operations, {**(given or {}), **jittered})[name]
                except Refusal:  # the jitter put an index out of range
                    return False
                if moved.size != expected.size:  # or it changed a shape
                    return False
                movement = np.fmax(movement, np.abs(moved.reshape(-1)[wrong].astype(np.float64) - wanted))
            # A step, as in Floor or Round, moves by far more than rounding does, and excuses nothing.
            peak = max(closeness.magnitude(array)[0] for array in (expected, *inputs.values()))
            movement[~(movement <= errors.rtol * peak)] = 0
            allowed = _MARGIN * np.maximum(movement, np.median(movement))
            return bool(np.all(np.abs(actual.reshape(-1)[wrong].astype(np.float64) - wanted) <= allowed))


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray) and dtypes.is_float(value.dtype.name)


def _jittered(array: Array, random: np.random.Generator) -> Array:
    size = min(_JITTER_ULPS * closeness.precision(array.dtype.name).epsilon, _LARGEST_JITTER)
    noise = random.standard_normal(array.shape, np.float64 if array.itemsize == 8 else np.float32)
    jittered = np.asarray(array * (1 + size * noise)).astype(array.dtype)
    return np.where(np.isfinite(jittered), jittered, array)
