"""Seeded inputs for a model that was given none."""

from collections.abc import Mapping, Sequence

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._build.dimensions import made_up_sizes
from debugexec._types import InputSpec
from debugexec.errors import InputError

SEED = 0
SYMBOLIC_BATCH = 1
SYMBOLIC_LENGTH = 32


def generate(specs: Sequence[InputSpec], shapes: Mapping[str, Sequence[int | str]]) -> list[Array]:
    """Floats are positive, for logarithms and roots. Integers are 1: a safe divisor, a full mask, and
    an index into any table of two rows or more."""
    generator = np.random.default_rng(SEED)
    given: dict[str, int | str] = {}
    wanted = [shapes.get(spec.name, shapes.get(spec.source_name or "", spec.shape)) for spec in specs]
    for spec, shape in zip(specs, wanted, strict=True):
        pairs = zip(spec.shape or (), shape or (), strict=False)
        given |= {name: size for name, size in pairs if isinstance(name, str) and isinstance(size, int)}
    symbols = made_up_sizes([shape or () for shape in wanted], given, _default_size)
    arrays = []
    for spec, shape in zip(specs, wanted, strict=True):
        if shape is None or spec.dtype is None:
            raise InputError(
                f"The library does not say the shape and dtype of {spec.name!r}, so no value can be made up "
                "for it. Give it with --inputs."
            )
        sizes = [symbols[size] if isinstance(size, str) else int(size) for size in shape]
        full_shape = dtypes.numpy_shape(sizes, spec.dtype)
        values = generator.uniform(0.1, 1, full_shape) if dtypes.is_float(spec.dtype) else np.ones(full_shape)
        arrays.append(np.asarray(values).astype(dtypes.numpy_dtype(spec.dtype)))
    return arrays


def _default_size(axis: int, rank: int) -> int:
    return SYMBOLIC_BATCH if axis == 0 and rank > 1 else SYMBOLIC_LENGTH
