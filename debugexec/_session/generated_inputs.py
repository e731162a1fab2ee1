"""Seeded inputs for a model that was given none."""

from collections.abc import Mapping, Sequence

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._types import InputSpec
from debugexec.errors import InputError

SEED = 0
SYMBOLIC_BATCH = 1
SYMBOLIC_LENGTH = 32


def generate(specs: Sequence[InputSpec], shapes: Mapping[str, Sequence[int | str]]) -> list[Array]:
    """Floats are positive, for logarithms and roots. Integers are 1: a safe divisor, a full mask, and
    an index into any table of two rows or more."""
    generator = np.random.default_rng(SEED)
    symbols: dict[int | str, int | str] = {}
    for spec in specs:
        given = shapes.get(spec.name, shapes.get(spec.source_name or "", ()))
        symbols.update(zip(spec.shape or (), given, strict=False))
    arrays = []
    for spec in specs:
        shape = shapes.get(spec.name, shapes.get(spec.source_name or "", spec.shape))
        if shape is None or spec.dtype is None:
            raise InputError(
                f"The library does not say the shape and dtype of {spec.name!r}, so no value can be made up "
                "for it. Give it with --inputs."
            )
        sizes = []
        for axis, dimension in enumerate(shape):
            if isinstance(dimension, str) and not isinstance(symbols.get(dimension), int):
                symbols[dimension] = SYMBOLIC_BATCH if axis == 0 and len(shape) > 1 else SYMBOLIC_LENGTH
            sizes.append(int(symbols[dimension] if isinstance(dimension, str) else dimension))
        full_shape = dtypes.numpy_shape(sizes, spec.dtype)
        values = generator.uniform(0.1, 1, full_shape) if dtypes.is_float(spec.dtype) else np.ones(full_shape)
        arrays.append(np.asarray(values).astype(dtypes.numpy_dtype(spec.dtype)))
    return arrays
