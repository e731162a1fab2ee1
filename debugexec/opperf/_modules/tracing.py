"""A Relax module whose `main` is one operator on one input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tvm import relax

from debugexec._base import Array, reraised_as
from debugexec._build.foreign import Expr, IRModule, Refusal
from debugexec.errors import InputError
from debugexec.opperf._cases import input_dicts
from debugexec.opperf._modules import binding, tir_function
from debugexec.opperf._modules.lookup import Operator


@dataclass(frozen=True)
class Traced:
    module: IRModule
    arrays: list[Array]
    """A value for each parameter of `main`."""


def trace(operator: Operator, given: input_dicts.InputDict, dtype: str) -> Traced:
    try:
        if operator.is_tir:
            arguments, apply = tir_function.bind(operator, given)
        else:
            arguments, apply = binding.bind(operator, given, dtype)
        return Traced(_module(operator, arguments, apply), binding.fill(operator, arguments))
    except Refusal as error:
        example = f" An input that works: {dict(operator.entry.inputs[0])}." if operator.entry else ""
        reason = str(error).rstrip(".")
        raise InputError(
            f"{operator.name} fails on [{input_dicts.label(given)}] in {dtype}: {reason}.{example}"
        ) from error


def _module(operator: Operator, arguments: Mapping[str, Any], apply: binding.Apply) -> IRModule:
    parameters, expressions = [], dict(arguments)
    for name, position, operand in binding.operands(arguments):
        with reraised_as(Refusal):
            variable = relax.Var(f"{name}{position or ''}", relax.TensorType(operand.shape, operand.dtype))
        parameters.append(variable)
        expressions[name] = [*expressions[name][:position], variable] if position is not None else variable
    builder, failure = relax.BlockBuilder(), None
    with builder.function("main", parameters):
        with builder.dataflow():
            try:
                with reraised_as(Refusal):
                    output = builder.emit_output(_as_output(operator, apply(expressions)))
            except (Refusal, InputError) as error:  # a builder that is left open logs a warning whenever it is freed
                output, failure = builder.emit_output(relax.Tuple([])), error
        builder.emit_func_output(output)
    if failure:
        raise failure
    return builder.get()


def _as_output(operator: Operator, result: object) -> Expr:
    items = result if isinstance(result, (tuple, list)) else [result]
    if not items or not all(isinstance(item, relax.Expr) for item in items):
        raise InputError(
            f"{operator.name} returned {type(result).__name__}. It must return Relax expressions, "
            "such as the result of relax.op.add."
        )
    # Inside a tuple a reshape becomes a view, as it does inside a model. A TIR function must stay as it is.
    return result if operator.is_tir else relax.Tuple(list(items))
