"""A TIR function as an operator. The buffers at its end that it writes are the outputs."""

from typing import Any

import tvm
from tvm import relax

from debugexec._base import arrays, listing, reraised_as
from debugexec._build.costs import loop_nests
from debugexec._build.costs.loop_nests import buffer_of, kind_of, read_nests
from debugexec._build.foreign import Buffer, Expr, PrimFunc, Refusal, Var, identity
from debugexec.errors import InputError
from debugexec.opperf._cases import input_dicts
from debugexec.opperf._cases.values import Operand
from debugexec.opperf._modules import binding
from debugexec.opperf._modules.lookup import Operator


def bind(operator: Operator, given: input_dicts.InputDict) -> tuple[dict[str, Operand], binding.Apply]:
    """Its inputs, and a function that calls it on them. Dtypes, and shapes that are fixed, are the function's own."""
    function = operator.function
    described = loop_nests.parameters(function)
    buffers = {str(each.name): each for each in described if _is_buffer(each)}
    parameters = {str(each.name): handle for each, handle in zip(described, function.params, strict=True)}
    named = input_dicts.by_parameter(given, list(parameters))
    binding.check_names(operator, named, list(parameters), [])
    operands = {name: _operand(name, value, buffers[name]) for name, value in named.items() if name in buffers}
    if named and (len(buffers) < len(parameters) or not all(map(_is_fixed, buffers.values()))):
        with reraised_as(Refusal):
            fixed = {name: _fixed_buffer(buffers[name], operand) for name, operand in operands.items()}
            fixed |= {name: _constant(named[name], parameters[name]) for name in named if name not in buffers}
            function = function.specialize({parameters[name]: fixed[name] for name in named})
    types = _types(operator.name, function, list(buffers))
    count = len(types) - _output_count(function)
    inputs = {name: operands.get(name, types[name]) for name in list(types)[:count]}
    outputs = [relax.TensorType(output.shape, output.dtype) for output in list(types.values())[count:]]

    def apply(arguments: dict[str, Var]) -> Expr:
        kernel = relax.BlockBuilder.current().add_func(function.without_attr("global_symbol"), "kernel")
        return relax.call_tir(kernel, list(arguments.values()), outputs)

    return inputs, apply


def _is_buffer(parameter: Buffer | Var) -> bool:
    return getattr(parameter, "shape", None) is not None


def _is_fixed(buffer: Buffer) -> bool:
    return all(kind_of(size) == "IntImm" for size in buffer.shape)


def _operand(name: str, value: Any, buffer: Buffer) -> Operand:
    dtype = str(buffer.dtype)
    operand = binding.operand(name, value, dtype)
    own = tuple(int(size) if kind_of(size) == "IntImm" else str(getattr(size, "name", "any")) for size in buffer.shape)
    fits = all(isinstance(size, str) or size == found for size, found in zip(own, operand.shape, strict=False))
    if len(own) != len(operand.shape) or not fits:
        raise InputError(f"The TIR function's {name!r} has the shape {list(own)}, not {list(operand.shape)}.")
    array = None if operand.array is None else arrays.fit(operand.array, None, dtype, f"Input {name!r}")
    return Operand(operand.shape, dtype, array)


def _constant(value: float, like: Expr) -> Expr:
    return tvm.tirx.const(value, str(like.ty.dtype))


def _fixed_buffer(buffer: Buffer, operand: Operand) -> Buffer:
    return tvm.tirx.decl_buffer(list(map(_constant, operand.shape, buffer.shape)), operand.dtype)


def _types(operator: str, function: PrimFunc, names: list[str]) -> dict[str, Operand]:
    described = loop_nests.parameters(function)
    scalars = [str(each.name) for each in described if not _is_buffer(each)]
    by_name = dict(zip(names, filter(_is_buffer, described), strict=True))
    if missing := [name for name, buffer in by_name.items() if not _is_fixed(buffer)] + scalars:
        raise InputError(
            f"The TIR function {operator} leaves {listing(missing)} open. Give a shape for each of its symbolic "
            "input buffers, and a number for each scalar."
        )
    return {name: Operand(tuple(map(int, buffer.shape)), str(buffer.dtype)) for name, buffer in by_name.items()}


def _output_count(function: PrimFunc) -> int:
    written = {identity(buffer_of(store)) for store, _ in read_nests(function).stores}
    is_written = [identity(buffer) in written for buffer in reversed(loop_nests.parameters(function))]
    # An external routine shows no store.
    return max(1, [*is_written, False].index(False))
