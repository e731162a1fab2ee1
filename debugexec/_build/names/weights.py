"""Which parameters of a function are a model's weights, and their paths in that model."""

import json
import re
from collections.abc import Sequence

from tvm import relax

from debugexec._build.foreign import IRModule, RelaxFunction, identity
from debugexec._build.names.dataflow import PARAMETER, Value, Weight
from debugexec._build.signature import relax_functions

# What relax.frontend.nn calls the tuple of all weights, and the function in which MLC-LLM lists them.
PACKED = "packed_params"
METADATA = "_metadata"


def listed_weights(metadata: object) -> tuple[str, ...]:
    """The names in MLC-LLM's metadata, or none if it is something else."""
    try:
        return tuple(str(weight["name"]) for weight in json.loads(str(metadata))["params"])
    except (ValueError, KeyError, TypeError):
        return ()


def parameter_values(module: IRModule, function: RelaxFunction, weight_names: Sequence[str]) -> list[Value]:
    """What each parameter is. Without `weight_names`, the module itself must tell."""
    input_count = int((function.attrs or {}).get("num_input", len(function.params)))
    names = [str(parameter.name) for parameter in function.params]
    values: list[Value] = [PARAMETER] * len(names)
    if names[-1:] == [PACKED] and isinstance(function.params[-1].ty, relax.TupleType):
        count = len(function.params[-1].ty.fields)
        listed = weight_names or _names_in_metadata(module)
        values[-1] = tuple(map(Weight, listed)) if len(listed) == count else _named_by_bindings(function, count)
    elif weight_names or any("." in name for name in names[input_count:]):
        values[input_count:] = map(Weight, names[input_count:])
    return values


def _names_in_metadata(module: IRModule) -> tuple[str, ...]:
    function = relax_functions(module).get(METADATA)
    if function is None:
        return ()
    bound = [binding.value for block in function.body.blocks for binding in block.bindings]
    texts = [expr.value for expr in (function.body.body, *bound) if type(expr).__name__ == "StringImm"]
    return listed_weights(texts[0]) if texts else ()


def _named_by_bindings(function: RelaxFunction, count: int) -> tuple[Value, ...]:
    """From the variables that unpack the tuple. TVM wrote their dots as underscores, and only some can be told."""
    values: list[Value] = [PARAMETER] * count
    packed = identity(function.params[-1])
    for block in function.body.blocks:
        for binding in block.bindings:
            if isinstance(item := binding.value, relax.TupleGetItem) and identity(item.tuple_value) == packed:
                dotted = re.sub(r"_(\d+)_", r".\1.", str(binding.var.name))
                values[item.index] = Weight(re.sub(r"_(q_weight|q_scale|weight|bias)[\d_]*$", r".\1", dotted))
    return tuple(values)
