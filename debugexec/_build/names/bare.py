"""Layer names for a library that comes with no description, from the weights that its bytecode hands each kernel."""

import re
import sys
from collections.abc import Sequence

import tvm

from debugexec._build.names import modules
from debugexec._build.names.dataflow import PARAMETER, Flow, Output, Step, Value, Weight
from debugexec._build.names.weights import METADATA, PACKED, listed_weights
from debugexec._runtime import compat
from debugexec._runtime.compat import Module
from debugexec._runtime.relax import vm_layout
from debugexec._runtime.relax.listing import Listing
from debugexec._runtime.relax.sites import is_site
from debugexec._types import BuildInfo, Site, fingerprint

_CALL = re.compile(r"^ *call +(\S+) +in: (.*?) *dst: (\S+)$", re.MULTILINE)
_BRANCH = re.compile(r"^ *(if|goto) ", re.MULTILINE | re.IGNORECASE)
# As relax.frontend.nn names a weight. An input such as `input.1` is not one.
_WEIGHT_PATH = re.compile(r".+\.[A-Za-z_]\w*")
_SAME_TENSOR = {"vm.builtin.copy", "vm.builtin.ensure_zero_offset", "vm.builtin.to_device", *compat.VIEW_FUNCTIONS}
_NOTE = "Layers are named after the weights that each kernel reads. Other kernels are placed by their neighbours."


def describe_bare(module: Module, text: str) -> BuildInfo | None:
    """`text` is the module's `as_text()`. None unless a function's parameters, or MLC-LLM's metadata, name weights."""
    listing = Listing(text, "")
    try:
        machine = vm_layout.start_vm(module, [tvm.cpu()])
        weights = tuple(map(Weight, listed_weights(machine[METADATA]()))) if METADATA in listing.functions() else ()
    except Exception:  # Its `_metadata` is something else, or whoever runs it will say why it cannot start.
        return None
    functions: dict[str, tuple[Site, ...]] = {}
    for name in listing.functions():
        names = [machine["get_function_param_name"](name, i) for i in range(machine["get_function_arity"](name))]
        body = text.partition(f"@{name}:\n")[2].partition("\n\n")[0]
        parameters = [weights if each == PACKED else _plain_parameter(str(each)) for each in names]
        is_readable = modules.has_weights(parameters) and not _BRANCH.search(body)
        functions[name] = _sites(_read_bytecode(body, parameters, set(listing.functions()))) if is_readable else ()
    if not any(functions.values()):
        return None
    return BuildInfo(fingerprint(text), tvm.__version__, "", functions, names_note=_NOTE)


def _plain_parameter(name: str) -> Value:
    return Weight(name) if _WEIGHT_PATH.fullmatch(name) else PARAMETER


def _sites(flow: Flow) -> tuple[Site, ...]:
    return tuple(
        Site(step.callee, paths, (modules.operator_label(step.callee),) * len(paths))
        for step, paths in zip(flow.steps, modules.paths_of_calls(flow), strict=True)
    )


def _read_bytecode(body: str, parameters: Sequence[Value], relax_functions: set[str]) -> Flow:
    flow = Flow()
    registers: dict[str, Value] = {f"%{position}": value for position, value in enumerate(parameters)}
    unwritten: set[str] = set()
    for callee, listed, result in _CALL.findall(body):
        operands = re.findall(r"[^,\s]+", listed)
        values = tuple(registers.get(operand) for operand in operands)
        if callee == "vm.builtin.call_tir_dyn":
            callee = operands[0].removeprefix("f[").removesuffix("]")
        if callee == "vm.builtin.alloc_tensor":
            unwritten.add(result)
        elif callee == "vm.builtin.tuple_getitem":
            whole, index = values[0], int(operands[1][1:]) if operands[1][0] == "i" else sys.maxsize
            registers[result] = whole[index] if isinstance(whole, tuple) and index < len(whole) else PARAMETER
        elif callee == "vm.builtin.make_tuple":
            registers[result] = values
        elif callee in _SAME_TENSOR:
            registers[result] = values[0]
        elif callee in relax_functions:
            registers[result] = PARAMETER
        elif is_site(callee):
            flow.steps.append(step := Step(callee, "", values, 1, constant=False))
            registers |= dict.fromkeys([result, *unwritten.intersection(operands)], Output(step, 0))
            unwritten.difference_update(operands)
        else:
            registers[result] = None
    return flow
