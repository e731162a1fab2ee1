"""The parameters of a Relax module's entry functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relax

from debugexec._build.shapes import Shape, bind_symbols, substitute
from debugexec._types.build_info import InputSpec
from debugexec.errors import InputError


def entry_functions(module: Any) -> dict[str, Any]:
    return {
        str(name.name_hint): function
        for name, function in module.functions_items()
        if isinstance(function, relax.Function) and function.attrs and "global_symbol" in function.attrs
    }


def describe_inputs(module: Any, source_names: Mapping[str, str]) -> dict[str, tuple[InputSpec, ...]]:
    described = {}
    # TVM makes "x_1" of "x.1", and then "x_1_1" of "x_1": its names would send an array to the wrong input.
    misleading = any(source_names.get(source, source) != source for source in source_names.values())
    for function_name, function in entry_functions(module).items():
        input_count = int(function.attrs.get("num_input", len(function.params)))
        specs = []
        for position, parameter in enumerate(function.params):
            name, kind = str(parameter.name), parameter.ty
            dtype = str(kind.dtype) if isinstance(kind, relax.TensorType) and kind.dtype is not None else None
            renamed = source_names.get(name) if source_names.get(name) != name else None
            if misleading:
                name, renamed = renamed or name, None
            specs.append(InputSpec(name, _shape(parameter), dtype or None, position >= input_count, renamed))
        described[function_name] = tuple(specs)
    return described


def _shape(parameter: Any) -> Shape | None:
    if not isinstance(parameter.ty, relax.TensorType) or not isinstance(parameter.ty.shape, relax.ShapeExpr):
        return None
    return tuple(_dimension(dim) for dim in parameter.ty.shape.values)


def _dimension(dim: Any) -> int | str:
    if isinstance(dim, tvm.tirx.IntImm):
        return int(dim.value)
    return str(dim.name) if isinstance(dim, tvm.tirx.Var) else str(dim).strip().splitlines()[-1]


def bind_shapes(module: Any, given: Mapping[str, Shape]) -> Any:
    """Fixes the symbolic dimensions to which `given` gives a size."""
    if not given:
        return module
    entries = entry_functions(module)
    inputs = {name: {str(p.name): _shape(p) for p in function.params} for name, function in entries.items()}
    bind_symbols({name: shape for shapes in inputs.values() for name, shape in shapes.items()}, given)
    for function_name, declared in inputs.items():
        wanted = {name: shape for name, shape in given.items() if name in declared}
        bound = bind_symbols(declared, wanted)
        for name, shape in wanted.items():
            own = declared[name]
            if own is None or substitute(own, bound) != shape:
                raise InputError(
                    f"Input {name!r} is declared as {list(own) if own is not None else 'of unknown shape'}, "
                    f"which cannot become {list(shape)}. In a torch program or a Relax module, only "
                    "symbolic dimensions can be set, each to one size."
                )
        sizes = {name: size for name, size in bound.items() if isinstance(size, int) and name.isidentifier()}
        if sizes:
            module = relax.transform.BindSymbolicVars(sizes, function_name)(module)
    return module
