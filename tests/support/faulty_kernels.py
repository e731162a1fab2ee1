"""Kernels that misuse memory, and healthy ones that look as if they might."""

from typing import NamedTuple

import numpy as np
from support import relax_models
from support.in_place_models import kernel
from tvm import relax


class Case(NamedTuple):
    body: str
    """TVMScript on the inputs A and I, and the output B."""
    shape: tuple = (50,)
    output: tuple | None = None
    indices: tuple | None = None
    dtype: str = "float32"
    in_place: bool = False
    """Whether the model declares that A is overwritten, and returns it too."""


def each(count, statement, loop="range"):
    return f"for i in {loop}({count}):\n    {statement}"


def lookup(width, *indices):
    body = f"for i, j in T.grid({len(indices)}, {width}):\n    B[i, j] = A[I[i], j]"
    return Case(body, (5, width), (len(indices), width), indices)


def through_scratch(size, written, read="(i * 3) % {}"):
    fill = each(written, f"S[i] = A[i % {size}] + T.float32(1)")
    return Case(
        f"S = T.alloc_buffer(({size},), 'float32')\n{fill}\n{each(size, f'B[i] = S[{read.format(size)}]')}", (size,)
    )


def side_by_side(cases):
    """A module that calls each kernel in turn on inputs of its own, and those inputs."""
    inputs = {}
    for name, case in cases.items():
        inputs[name] = np.random.default_rng(0).uniform(1, 9, case.shape).astype(case.dtype)
        if case.indices:
            inputs[f"{name}_indices"] = np.array(case.indices)
    params = {name: relax_models.var(name, array.shape, array.dtype.name) for name, array in inputs.items()}

    def call(builder, name, case):
        output = case.output or case.shape
        indices = {"I": ((len(case.indices),), "int64")} if case.indices else {}
        buffers = {"A": (case.shape, case.dtype), **indices, "B": (output, case.dtype)}
        # Identical kernels would be merged.
        function = kernel(builder, name, buffers, f"T.func_attr({{'case': {name!r}}})\n{case.body}")
        args = [params[each] for each in (name, f"{name}_indices") if each in params]
        result = relax.TensorType(output, case.dtype)
        if not case.in_place:
            return [builder.emit(relax.call_tir(function, args, result))]
        both = builder.emit(relax.call_tir_inplace(function, args, [0, -1], [args[0].ty, result]))
        return [builder.emit(both[0]), builder.emit(both[1])]

    def body(builder, *_):
        return [result for name, case in cases.items() for result in call(builder, name, case)]

    return relax_models.module(list(params.values()), body), inputs
