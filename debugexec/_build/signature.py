"""The parameters of a Relax module's entry functions."""

from collections.abc import Mapping

import tvm
from tvm import relax

from debugexec._base import listing
from debugexec._build.dimensions import plain_text
from debugexec._build.foreign import Expr, IRModule, RelaxFunction, Var
from debugexec._build.shapes import Shape
from debugexec._types import InputSpec
from debugexec.errors import InputError


def relax_functions(module: IRModule) -> dict[str, RelaxFunction]:
    return {str(name.name_hint): each for name, each in module.functions_items() if isinstance(each, relax.Function)}


def entry_functions(module: IRModule) -> dict[str, RelaxFunction]:
    return {name: each for name, each in relax_functions(module).items() if "global_symbol" in (each.attrs or ())}


def entry_name(module: IRModule) -> str:
    """The function that runs when none is chosen."""
    names = list(entry_functions(module))
    if "main" not in names and len(names) != 1:
        raise InputError(f"The module has the public functions {listing(names)}. Keep one, or call one of them main.")
    return "main" if "main" in names else names[0]


def describe_inputs(module: IRModule, source_names: Mapping[str, str]) -> dict[str, tuple[InputSpec, ...]]:
    described = {}
    # TVM makes "x_1" of "x.1", and then "x_1_1" of "x_1": its names would send an array to the wrong input.
    names_collide = any(source_names.get(source, source) != source for source in source_names.values())
    for function_name, function in entry_functions(module).items():
        input_count = int(function.attrs.get("num_input", len(function.params)))
        specs = []
        for position, parameter in enumerate(function.params):
            name, kind = str(parameter.name), parameter.ty
            dtype = str(kind.dtype) if isinstance(kind, relax.TensorType) and kind.dtype is not None else None
            renamed = source_names.get(name) if source_names.get(name) != name else None
            if names_collide:
                name, renamed = renamed or name, None
            specs.append(InputSpec(name, declared_shape(parameter), dtype or None, position >= input_count, renamed))
        described[function_name] = tuple(specs)
    return described


def declared_shape(parameter: Var) -> Shape | None:
    if not isinstance(parameter.ty, relax.TensorType) or not isinstance(parameter.ty.shape, relax.ShapeExpr):
        return None
    return tuple(_dimension(dim) for dim in parameter.ty.shape.values)


def _dimension(dim: Expr) -> int | str:
    if isinstance(dim, tvm.tirx.IntImm):
        return int(dim.value)
    return str(dim.name) if isinstance(dim, tvm.tirx.Var) else plain_text(str(dim).strip().splitlines()[-1])
