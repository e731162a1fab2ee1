"""Following an unscheduled TIR function in NumPy, in its own dtypes and with its sums in their own order.

Whatever it does not know, it refuses with an error.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._build.costs.loop_nests import REDUCTION_AXIS, buffer_of, kind_of, parameters
from debugexec._build.foreign import Expr, PrimFunc, Stmt, identity
from debugexec._workflows.check.stages.numpy_operators import FUNCTIONS

Values = dict[int, Any]  # of variables and buffers, by identity
_MOST_POINTS = 1 << 24
_MOST_REDUCTION_STEPS = 1 << 14


def _divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "EQ", "NE", "LT", "LE", "GT", "GE")},
    "Div": _divide,
    "Mod": np.fmod,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "And": np.logical_and,
    "Or": np.logical_or,
    # TIR's are a comparison and a choice, so they drop a NaN that comes first.
    "Max": lambda a, b: np.where(a > b, a, b),
    "Min": lambda a, b: np.where(a < b, a, b),
}
_CALLS: dict[str, Callable[..., Any]] = dict(FUNCTIONS, fabs=np.abs, pow=np.power, nearbyint=np.rint)
_CALLS["if_then_else"] = np.where


def _dtype(expr: Expr) -> Any:
    return dtypes.numpy_dtype(str(expr.dtype if hasattr(expr, "dtype") else expr.ty.dtype))


def value(expr: Expr, values: Values) -> Any:
    kind = kind_of(expr)
    if kind in ("Var", "SizeVar"):
        return values[identity(expr)]
    if kind == "BufferLoad":
        array = values[identity(buffer_of(expr))]
        # Both sides of a choice are computed, and the one that is not taken may be out of range, as in padding.
        indices = zip(expr.indices, array.shape, strict=True)
        return array[tuple(np.clip(value(index, values), 0, size - 1) for index, size in indices)]
    if kind in ("IntImm", "FloatImm"):
        result = expr.value
    elif kind == "Cast":
        result = value(expr.value, values)
    elif kind == "Not":
        result = np.logical_not(value(expr.a, values))
    elif kind == "Select":
        result = np.where(*(value(each, values) for each in (expr.condition, expr.true_value, expr.false_value)))
    elif kind == "Call":
        result = _CALLS[expr.op.name.rpartition(".")[2]](*(value(each, values) for each in expr.args))
    else:
        result = _BINARY[kind](value(expr.a, values), value(expr.b, values))
    return np.asarray(result).astype(_dtype(expr), copy=False)


def call(function: PrimFunc, arguments: Sequence[Array]) -> None:
    """Writes the results into the last arguments."""
    values: Values = {}
    for buffer, array in zip(parameters(function), arguments, strict=True):
        values[identity(buffer)] = array
        for dimension, size in zip(buffer.shape, array.shape, strict=True):
            if kind_of(dimension) in ("Var", "SizeVar"):
                values[identity(dimension)] = np.int64(size)
    root = function.body.block
    for buffer in root.alloc_buffers:
        values[identity(buffer)] = np.zeros([int(value(size, values)) for size in buffer.shape], _dtype(buffer))
    for nest in root.body.seq if kind_of(root.body) == "SeqStmt" else [root.body]:
        _run_nest(nest, values)


def _run_nest(nest: Stmt, values: Values) -> None:
    """All spatial points are computed at once, for one step of the reduction after another."""
    loops = []
    while kind_of(nest) == "For":
        loops.append(nest)
        nest = nest.body
    block = nest.block
    bindings = list(zip(block.iter_vars, nest.iter_values, strict=True))
    reduced = {identity(each) for axis, each in bindings if int(axis.iter_type) == REDUCTION_AXIS}
    spatial = [loop for loop in loops if identity(loop.loop_var) not in reduced]
    summed = [loop for loop in loops if identity(loop.loop_var) in reduced]
    points, steps = ([int(value(loop.extent, values)) for loop in each] for each in (spatial, summed))
    is_plain = len(summed) == len(reduced) and not any(value(loop.min, values) for loop in loops)
    is_small = np.prod(points) <= _MOST_POINTS and np.prod(steps) <= _MOST_REDUCTION_STEPS
    if not (is_plain and is_small and kind_of(nest.predicate) == "IntImm" and nest.predicate.value):
        raise NotImplementedError("this form of loop")
    values.update(zip((identity(loop.loop_var) for loop in spatial), np.indices(points, sparse=True), strict=True))
    for step in np.ndindex(*steps):
        values.update(zip((identity(loop.loop_var) for loop in summed), map(np.int64, step), strict=True))
        values.update({identity(axis.var): value(each, values) for axis, each in bindings})
        if block.init is not None and not any(step):
            _run(block.init, values)
        _run(block.body, values)


def _run(statement: Stmt, values: Values) -> None:
    kind = kind_of(statement)
    if kind == "SeqStmt":
        for part in statement.seq:
            _run(part, values)
    elif kind == "Bind":
        values[identity(statement.var)] = value(statement.value, values)
    elif kind == "BufferStore":
        *indices, stored = np.broadcast_arrays(*(value(each, values) for each in (*statement.indices, statement.value)))
        values[identity(statement.buffer)][tuple(indices)] = stored
    else:
        raise NotImplementedError(kind)
