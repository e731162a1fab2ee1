"""Matching an input dict to an operator's parameters, and giving its tensors values."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import relax

from debugexec._base import Array, arrays, dtypes, listing, reraised_as, suggestion
from debugexec._build.foreign import Expr, Refusal
from debugexec._runtime import compat, tensors
from debugexec._session.generated_inputs import SEED
from debugexec.errors import InputError
from debugexec.opperf._cases import input_dicts
from debugexec.opperf._cases.input_dicts import InputDict
from debugexec.opperf._cases.values import POSITIVE, Indices, Operand, Values
from debugexec.opperf._modules.lookup import Operator

_ONLY_EXPR = re.compile(r"(<class ')?[\w.]*\b(Expr|RelaxExpr|Var)('>)?( \| None)?")
# Relax annotates these as expressions, and wants plain numbers.
_NUMBER_NAMES = frozenset({"min", "max"}) | input_dicts.ATTRIBUTE_NAMES
Apply = Callable[[dict[str, Any]], Expr]
"""Calls the operator on its arguments, with a Relax variable in place of each `Operand`."""


def bind(operator: Operator, given: InputDict, dtype: str) -> tuple[dict[str, Any], Apply]:
    """The arguments, with an `Operand` in place of each tensor, and a function that calls the operator."""
    with reraised_as(Refusal):
        signature = inspect.signature(operator.function)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    parameters = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    named = input_dicts.by_parameter(given, list(parameters))
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    known = [*parameters, *(named if inspect.Parameter.VAR_KEYWORD in kinds else ())]
    check_names(operator, named, known, required)
    values = {name: _argument(operator, name, value, parameters.get(name), dtype) for name, value in named.items()}
    positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_ONLY and name in values]
    bound = signature.bind(*[values.pop(name) for name in positional], **values)
    bound.apply_defaults()

    def apply(arguments: dict[str, Any]) -> Expr:
        bound.arguments.update(arguments)
        return operator.function(*bound.args, **bound.kwargs)

    return dict(bound.arguments), apply


def check_names(operator: Operator, named: InputDict, known: Sequence[str], required: Sequence[str]) -> None:
    for name in named:
        if name not in known:
            close = suggestion(str(name), known)
            raise InputError(f"{operator.name} has no parameter {name!r}.{close} It takes {listing(known, 12)}.")
    if missing := [name for name in required if name not in named]:
        example = dict(operator.entry.inputs[0]) if operator.entry else {missing[0]: (64, 64)}
        raise InputError(f"{operator.name} needs {listing(missing)} in its input, as in {example}.")


def _argument(operator: Operator, name: str, value: Any, parameter: inspect.Parameter | None, dtype: str) -> Any:
    annotation = str(parameter.annotation) if parameter and parameter.annotation is not parameter.empty else ""
    wants_tensor = bool(_ONLY_EXPR.fullmatch(annotation)) and name not in _NUMBER_NAMES
    domain = _domain(operator, name)
    if input_dicts.is_array(value):
        return operand(name, value, domain.dtype_for(dtype))
    if wants_tensor and isinstance(value, numbers.Real):
        with reraised_as(Refusal):
            return relax.const(value, domain.dtype_for(dtype))
    has_default = parameter is not None and parameter.default is not parameter.empty and parameter.default is not None
    is_attribute = (
        name in input_dicts.ATTRIBUTE_NAMES or has_default or ("int" in annotation and "Expr" not in annotation)
    )
    if isinstance(value, (tuple, list)) and (wants_tensor or not is_attribute):
        if input_dicts.is_shape(value):
            return operand(name, value, domain.dtype_for(dtype))
        if not wants_tensor and all(input_dicts.is_shape(item) or input_dicts.is_array(item) for item in value):
            return [operand(name, item, domain.dtype_for(dtype)) for item in value]
    if wants_tensor and value is not None and not isinstance(value, relax.Expr):
        raise _not_a_tensor(name, value)
    return value


def operand(name: str, value: Any, dtype: str) -> Operand:
    """From a shape or an array. Floats are converted to a float `dtype`; other arrays keep their own."""
    if input_dicts.is_array(value):
        what = f"Input {name!r}"
        array = arrays.fit(tensors.read(value) if compat.is_tensor(value) else value, None, None, what)
        if dtypes.is_float(dtype) and dtypes.is_float(array.dtype.name):
            array = arrays.fit(array, None, dtype, what)
        return Operand(array.shape, array.dtype.name, array)
    if not input_dicts.is_shape(value) or any(size < 1 for size in value):
        raise _not_a_tensor(name, value)
    return Operand(tuple(map(int, value)), dtype)


def _not_a_tensor(name: str, value: object) -> InputError:
    return InputError(f"{name!r} must be an array, or a shape of sizes from 1 up such as (64, 64), not {value!r}.")


def _domain(operator: Operator, name: str) -> Values | Indices:
    return operator.entry.values.get(name, Values()) if operator.entry else POSITIVE


def operands(arguments: Mapping[str, Any]) -> Iterator[tuple[str, int | None, Operand]]:
    """Each tensor, with its parameter and its position in that parameter's list."""
    for name, value in arguments.items():
        if isinstance(value, Operand):
            yield name, None, value
        elif isinstance(value, list):
            yield from ((name, position, item) for position, item in enumerate(value) if isinstance(item, Operand))


@reraised_as(Refusal, caught=ValueError)  # NumPy's, for a shape that is too large or a range that is empty
def fill(operator: Operator, arguments: Mapping[str, Any]) -> list[Array]:
    """An array for each of `operands`."""
    generator = np.random.default_rng(SEED)
    filled = []
    for name, position, tensor in operands(arguments):
        domain, array = _domain(operator, name), tensor.array
        if isinstance(domain, Indices):
            limit = domain.limit(arguments, tensor, position)
            if array is None:
                array = np.asarray(generator.integers(0, limit, tensor.shape))
            else:
                _check_range(name, array, limit, arguments)
        elif array is None:
            array = domain.make(tensor, generator)
        filled.append(array)
    return filled


def _check_range(name: str, indices: Array, limit: int | Array, arguments: Mapping[str, Any]) -> None:
    """Refuses an index that is out of range: TVM's kernels check none, and would take the user's process down."""
    outside = ((indices >= limit) | (indices < -limit)) & (indices != arguments.get("ignore_index"))
    if arguments.get("mode", "fast") == "fast" and outside.any():
        raise InputError(f"{name!r} holds the index {indices[outside][0]}, and indices must be below {limit}.")
