"""A TIR function as an operator. The buffers at its end that it writes are the outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import tvm
from tvm import relax

from debugexec._base import arrays
from debugexec._base.messages import listing
from debugexec._build.costs.loop_nests import buffer_of, kind_of, read_nests
from debugexec._build.handles import identity
from debugexec.errors import InputError
from debugexec.opperf._cases import input_dicts
from debugexec.opperf._cases.values import Operand
from debugexec.opperf._modules import binding
from debugexec.opperf._modules.lookup import Operator


def bind(operator: Operator, given: Mapping[str, Any]) -> tuple[dict[str, Operand], Callable[[dict[str, Any]], Any]]:
    """Its inputs, and a function that calls it on them. Dtypes, and shapes that are fixed, are the function's own."""
    function = operator.function
    buffers = _buffers(function)
    parameters = {str(_described(function, each).name): each for each in function.params}
    named = input_dicts.by_parameter(given, list(parameters))
    binding.check_names(operator, named, list(parameters), [])
    operands, fixed = {}, {}
    for name, value in named.items():
        if name in buffers:
            operands[name] = _operand(name, value, buffers[name])
            fixed[parameters[name]] = tvm.tirx.decl_buffer(_sizes(buffers[name], operands[name]), operands[name].dtype)
        else:
            fixed[parameters[name]] = tvm.tirx.const(value, str(parameters[name].ty.dtype))
    is_open = len(buffers) < len(parameters) or not all(map(_is_fixed, buffers.values()))
    function = function.specialize(fixed) if is_open and fixed else function
    types = _types(operator.name, function, list(buffers))
    count = len(types) - _output_count(function)
    inputs = {name: operands.get(name, types[name]) for name in list(types)[:count]}
    outputs = [relax.TensorType(output.shape, output.dtype) for output in list(types.values())[count:]]

    def apply(arguments: dict[str, Any]) -> Any:
        kernel = relax.BlockBuilder.current().add_func(function.without_attr("global_symbol"), "kernel")
        return relax.call_tir(kernel, list(arguments.values()), outputs)

    return inputs, apply


def _described(function: Any, parameter: Any) -> Any:
    """Up to TVM 0.26 a parameter is only a handle to its buffer."""
    return getattr(function, "buffer_map", {}).get(parameter, parameter)


def _buffer(function: Any, parameter: Any) -> Any:
    """None for a scalar."""
    buffer = _described(function, parameter)
    return buffer if getattr(buffer, "shape", None) is not None else None


def _buffers(function: Any) -> dict[str, Any]:
    found = (_buffer(function, parameter) for parameter in function.params)
    return {str(buffer.name): buffer for buffer in found if buffer is not None}


def _is_fixed(buffer: Any) -> bool:
    return all(kind_of(size) == "IntImm" for size in buffer.shape)


def _operand(name: str, value: Any, buffer: Any) -> Operand:
    dtype = str(buffer.dtype)
    operand = binding.operand(name, value, dtype)
    own = tuple(int(size) if kind_of(size) == "IntImm" else str(getattr(size, "name", "any")) for size in buffer.shape)
    fits = all(isinstance(size, str) or size == found for size, found in zip(own, operand.shape, strict=False))
    if len(own) != len(operand.shape) or not fits:
        raise InputError(f"The TIR function's {name!r} has the shape {list(own)}, not {list(operand.shape)}.")
    array = None if operand.array is None else arrays.fit(operand.array, None, dtype, f"Input {name!r}")
    return Operand(operand.shape, dtype, array)


def _sizes(buffer: Any, operand: Operand) -> list[Any]:
    return [tvm.tirx.const(size, str(own.ty.dtype)) for own, size in zip(buffer.shape, operand.shape, strict=True)]


def _types(operator: str, function: Any, names: list[str]) -> dict[str, Operand]:
    buffers = [_buffer(function, parameter) for parameter in function.params]
    scalars = [str(each.name) for each, buffer in zip(function.params, buffers, strict=True) if buffer is None]
    by_name = dict(zip(names, (buffer for buffer in buffers if buffer is not None), strict=True))
    if missing := [name for name, buffer in by_name.items() if not _is_fixed(buffer)] + scalars:
        raise InputError(
            f"The TIR function {operator} leaves {listing(missing)} open. Give a shape for each of its symbolic "
            "input buffers, and a number for each scalar."
        )
    return {name: Operand(tuple(map(int, buffer.shape)), str(buffer.dtype)) for name, buffer in by_name.items()}


def _output_count(function: Any) -> int:
    written = {identity(buffer_of(store)) for store, _ in read_nests(function).stores}
    is_written = [identity(_buffer(function, parameter)) in written for parameter in reversed(function.params)]
    # An external routine shows no store.
    return max(1, [*is_written, False].index(False))
