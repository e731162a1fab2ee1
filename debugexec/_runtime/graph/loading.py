"""A classic graph and its kernels as a program, with whatever weights came with them."""

from collections.abc import Mapping, Sequence

from debugexec._base import as_path, parse_document
from debugexec._dump.classic.graph import ClassicGraph, parse_graph
from debugexec._runtime import compat
from debugexec._runtime.compat import Device, Library, Module, Tensor
from debugexec._runtime.graph.debug_module import DebugModuleProgram
from debugexec._runtime.graph.program import GraphProgram, make_executor
from debugexec._runtime.program import Program
from debugexec.errors import InputError


def load_graph_program(graph: ClassicGraph | None, lib: Library, module: Module, devices: Sequence[Device]) -> Program:
    """`lib` is what the user passed, and `module` is that loaded, on the device's side."""
    embedded = _embedded_graph(module)
    graph = graph or embedded
    if graph is None:
        raise InputError(
            f"{as_path(lib) or 'The library'} holds kernels but no Relax executable. Give its graph JSON too: "
            "create(graph_json, lib, ...), or `debugexec profile graph.json --lib FILE`."
        )
    if embedded is None and _has(module, "get_num_outputs"):
        return _from_executor(graph, module, devices)
    _require_flat_memory(graph)
    remote = compat.is_remote(devices[0])
    weights = _weights(lib, module if embedded and not remote else None)
    if remote and weights is None and graph == embedded and _has(module, "default"):
        # The weights cannot be fetched from a remote library, but its own executor comes with them.
        return _with_weights_in_place(GraphProgram(graph, module, devices, module["default"](*devices)))
    program = GraphProgram(graph, module, devices, make_executor(graph, module, devices) if remote else None)
    if weights:
        _set_weights(program, weights)
    if source := getattr(lib, "ir_mod", None):
        mains = (function for name, function in source.functions.items() if name.name_hint == "main")
        program.source_parameters = frozenset(str(each.name_hint) for main in mains for each in main.params)
    return program


def _has(module: Module, name: str) -> bool:
    return compat.GRAPH_EXECUTOR is not None and compat.find_function(module, name) is not None


def _embedded_graph(module: Module) -> ClassicGraph | None:
    """What relay.build returns, and a library exported from that, carry the graph and the weights."""
    if not _has(module, "get_graph_json"):
        return None
    what = "The library's graph"
    return parse_graph(parse_document(str(module["get_graph_json"]()), what), what)


def _weights(lib: Library, factory: Module | None) -> Mapping[str, Tensor] | None:
    if hasattr(lib, "get_params"):
        return dict(lib.get_params())
    if factory is None or not _has(factory, "get_graph_params"):
        return None
    return {str(name): tensor for name, tensor in factory["get_graph_params"]().items()}


def _set_weights(program: GraphProgram, weights: Mapping[str, Tensor]) -> None:
    for position, spec in enumerate(program.inputs.specs):
        program.inputs.mark_as_weight(position, spec.name in weights)
        if spec.name in weights:
            program.inputs.set({position: weights[spec.name]})


def _from_executor(graph: ClassicGraph, module: Module, devices: Sequence[Device]) -> Program:
    if not _has(module, "execute_node"):
        raise InputError(
            "This module is a plain graph executor, which cannot run a node alone. "
            "Pass the library itself: create(lib.get_graph_json(), lib, device)."
        )
    return _with_weights_in_place(DebugModuleProgram(graph, module, devices))


def _with_weights_in_place(program: GraphProgram) -> GraphProgram:
    for position, spec in enumerate(program.inputs.specs):
        if spec.is_weight:
            program.inputs.adopt(position)
    return program


def _require_flat_memory(graph: ClassicGraph) -> None:
    if "texture" in str(graph.document["attrs"].get("storage_scope", "")):
        raise InputError(
            "This graph keeps tensors in texture memory, which debugexec cannot lay out. "
            'Let TVM do it: GraphModuleDebug(lib["debug_create"]("default", device), [device], graph_json, dump_root).'
        )
