"""A Relax module whose `main` is one operator on one input."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from tvm import relax

from debugexec._model.messages import cause
from debugexec.errors import DebugExecError, InputError
from debugexec.opperf import _arguments, _inputs, _tir
from debugexec.opperf._operators import Operator


@dataclass(frozen=True)
class Traced:
    module: Any
    arrays: list[NDArray[Any]]
    """A value for each parameter of `main`."""


def trace(operator: Operator, given: Mapping[str, Any], dtype: str) -> Traced:
    try:
        if operator.is_tir:
            arguments, apply = _tir.bind(operator, given)
        else:
            bound = _arguments.bind(operator, given, dtype)
            arguments, apply = dict(bound.arguments), _caller(operator.function, bound)
        return Traced(_module(operator, arguments, apply), _arguments.fill(operator, arguments))
    except (DebugExecError, MemoryError):
        raise
    except Exception as error:
        example = f" An input that works: {dict(operator.entry.inputs[0])}." if operator.entry else ""
        raise InputError(
            f"{operator.name} refuses the input {_inputs.label(given)} in {dtype}: {cause(error).rstrip('.')}.{example}"
        ) from error


def _caller(function: Callable[..., Any], bound: inspect.BoundArguments) -> Callable[[dict[str, Any]], Any]:
    def apply(arguments: dict[str, Any]) -> Any:
        bound.arguments.update(arguments)
        return function(*bound.args, **bound.kwargs)

    return apply


def _module(operator: Operator, arguments: Mapping[str, Any], apply: Callable[[dict[str, Any]], Any]) -> Any:
    parameters, expressions = [], dict(arguments)
    for name, position, operand in _arguments.operands(arguments):
        variable = relax.Var(f"{name}{position or ''}", relax.TensorType(operand.shape, operand.dtype))
        parameters.append(variable)
        expressions[name] = [*expressions[name][:position], variable] if position is not None else variable
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = apply(expressions)
            items = result if isinstance(result, (tuple, list)) else [result]
            if not items or not all(isinstance(item, relax.Expr) for item in items):
                raise InputError(
                    f"{operator.name} returned {type(result).__name__}. It must return Relax expressions, "
                    "such as the result of relax.op.add."
                )
            # TVM turns a reshape into a view only where it is not itself the output, as inside a model.
            output = builder.emit_output(builder.emit(relax.Tuple(list(items)) if items is result else result))
        builder.emit_func_output(output)
    return builder.get()
