"""Computing a Relax function in NumPy, as evidence that owes nothing to TVM's lowering.

Whatever it does not know, it refuses with an error.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tvm import relax

from debugexec._base import Array, dtypes
from debugexec._build.costs.loop_nests import kind_of
from debugexec._build.foreign import Expr, IRModule, RelaxType, identity
from debugexec._build.parts.script import constant_value
from debugexec._workflows.check.stages import tir_in_numpy
from debugexec._workflows.check.stages.numpy_operators import OPERATORS


def is_constant(expr: Expr) -> bool:
    return kind_of(expr) in ("Constant", "GenericConst") and isinstance(expr.ty, relax.TensorType)


def evaluate(module: IRModule, entry: str, inputs: Sequence[Array]) -> list[Array]:
    """Each operator is computed in float64 and rounded to its dtype. A TIR function is followed to the letter."""
    function, interpreter = module[entry], _Interpreter(module)
    for parameter, value in zip(function.params, inputs, strict=True):
        interpreter.bind(parameter, np.asarray(value))
    with np.errstate(all="ignore"):
        for block in function.body.blocks:
            for binding in block.bindings:
                interpreter.bind(binding.var, interpreter.value(binding.value))
    return list(_leaves(interpreter.value(function.body.body)))


def _leaves(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield np.asarray(value)


class _Interpreter:
    """A tensor is an array, a tuple a list, and a shape a tuple."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._values: dict[int, Any] = {}

    def bind(self, variable: Expr, value: Any) -> None:
        self._values[identity(variable)] = value
        if isinstance(variable.ty, relax.TensorType) and isinstance(variable.ty.shape, relax.ShapeExpr):
            for dimension, size in zip(variable.ty.shape.values, value.shape, strict=True):
                if kind_of(dimension) in ("Var", "SizeVar"):
                    self._values[identity(dimension)] = np.int64(size)

    def value(self, expr: Expr) -> Any:
        kind = kind_of(expr)
        if kind in ("Var", "DataflowVar"):
            return self._values[identity(expr)]
        if is_constant(expr):
            return constant_value(expr)
        if kind == "Tuple":
            return [self.value(each) for each in expr.fields]
        if kind == "TupleGetItem":
            return self.value(expr.tuple_value)[expr.index]
        if kind == "ShapeExpr":
            return tuple(int(tir_in_numpy.value(each, self._values)) for each in expr.values)
        if kind == "Call":
            return self._call(expr)
        return tir_in_numpy.value(expr.value if kind == "PrimValue" else expr, self._values)

    def _call(self, call: Expr) -> Any:
        name = call.op.name.removeprefix("relax.")
        if name == "call_tir":
            is_tuple = not isinstance(call.ty, relax.TensorType)
            outputs = [self._empty(each) for each in (call.ty.fields if is_tuple else [call.ty])]
            tir_in_numpy.call(self._module[call.args[0]], [*self.value(call.args[1]), *outputs])
            return outputs if is_tuple else outputs[0]
        result = OPERATORS[name](call.attrs, *(_widened(self.value(each)) for each in call.args))
        if not isinstance(call.ty, relax.TensorType):
            return result
        return np.asarray(result).astype(dtypes.numpy_dtype(str(call.ty.dtype)))

    def _empty(self, kind: RelaxType) -> Array:
        return np.zeros(self.value(kind.shape), dtypes.numpy_dtype(str(kind.dtype)))


def _widened(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_widened, value))
    return value.astype(np.float64) if isinstance(value, np.ndarray) and dtypes.is_float(value.dtype.name) else value
