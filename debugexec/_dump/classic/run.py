"""Any dump in the classic debugger's terms: a graph, a time for each node, and tensors by key."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from debugexec._base import Array, dtypes
from debugexec._dump.classic import naming, params
from debugexec._dump.classic.graph import ClassicGraph, input_sources, is_relay_weight, parse_graph
from debugexec._dump.dump import Dump, contents
from debugexec._types import Argument, Node, TensorInfo
from debugexec.errors import DumpError, InputError

WeightReader = Callable[[int], Array]
"""From a node's index to its values, for the weights that a dump leaves out."""


@dataclass(frozen=True)
class ClassicTensor:
    key: str
    info: TensorInfo
    read: Callable[[], Array]


class ClassicRun:
    """`graph` is the one that the dump was made from. Without it, one is made from the dump's nodes."""

    def __init__(self, dump: Dump, graph: ClassicGraph | None = None, read_weight: WeightReader | None = None) -> None:
        self.dump = dump
        self._read_weight = read_weight
        self._sources = _sources_in(graph, dump) if graph else _sources_of(dump)
        try:
            self.graph = graph or parse_graph(_graph_document(dump, self._sources), f"The dump {dump.path}")
        except InputError as error:
            raise DumpError(str(error)) from None

    def seconds(self) -> list[list[float] | None]:
        """For each node, the mean of each repeat; None for one that was not timed. Inputs take no time."""
        timed = contents(self.dump).node_timings
        zeros = [0.0] * max((len(timing.repeats_us) for timing in timed.values()), default=1)

        def of(source: Node | TensorInfo) -> list[float] | None:
            if not isinstance(source, Node):
                return list(zeros)
            return (timed[source.index].repeats_us / 1e6).tolist() if source.index in timed else None

        return [of(source) for source in self._sources]

    def tensors(self) -> Iterator[ClassicTensor]:
        """The tensors whose values can be read, in the graph's order."""
        for index, (node, source) in enumerate(zip(self.graph.nodes, self._sources, strict=True)):
            for output, info in enumerate(source.outputs if isinstance(source, Node) else [source]):
                key = naming.tensor_key(node.name, index, output)
                if info.file:
                    yield ClassicTensor(key, info, functools.partial(contents(self.dump).load, info))
                elif self._read_weight and node.kernel is None:
                    yield ClassicTensor(key, info, functools.partial(self._read_weight, index))


def _stored_inputs(dump: Dump) -> dict[str | None, TensorInfo]:
    return {info.name: info for info in contents(dump).inputs_and_weights}


def _sources_in(graph: ClassicGraph, dump: Dump) -> list[Node | TensorInfo]:
    stored = _stored_inputs(dump)
    given = input_sources(graph, [False] * len(graph.input_nodes))
    ran = {node.index: node for node in dump.nodes}

    def source(index: int) -> Node | TensorInfo:
        node = graph.nodes[index]
        if node.kernel is None:
            return stored.get(given[index].name) or TensorInfo(node.outputs[0].shape, node.outputs[0].dtype)
        return ran.get(index) or Node(index, node.name, node.kernel)

    return [source(index) for index in range(len(graph.nodes))]


def _sources_of(dump: Dump) -> list[Node | TensorInfo]:
    """A classic graph's nodes keep their indices, with the inputs back in the gaps. Otherwise the inputs go first."""
    given = _stored_inputs(dump)
    first_use: dict[str | None, int] = {}
    for index, args in [*((node.index, node.args) for node in dump.nodes), (1 << 62, contents(dump).run.outputs)]:
        for arg in args:
            if arg.role in ("input", "weight") and arg.name and arg.shape is not None and arg.dtype:
                given.setdefault(arg.name, TensorInfo(arg.shape, arg.dtype, arg.name))
                first_use.setdefault(arg.name, index)
    ran = {node.index: node for node in dump.nodes}
    gaps = [index for index in range(len(given) + len(ran)) if index not in ran]
    if dump.conditions.kind == "graph" and len(gaps) == len(given):
        as_relay_numbers = sorted(given, key=_weight_number)
        for names in (as_relay_numbers, sorted(given, key=lambda name: first_use.get(name, 1 << 62))):
            if all(gap < first_use.get(name, 1 << 62) for gap, name in zip(gaps, names, strict=True)):
                placed = ran | {gap: given[name] for gap, name in zip(gaps, names, strict=True)}
                return [placed[index] for index in sorted(placed)]
    return [*given.values(), *dump.nodes]


def _weight_number(name: str | None) -> int:
    return int(name[1:19]) if name and is_relay_weight(name) else -1


def classic_type(info: TensorInfo) -> tuple[tuple[int, ...], str]:
    """Lanes become an axis, and a dtype that classic TVM lacks becomes its bits."""
    element = dtypes.split(info.dtype)[0]
    return dtypes.numpy_shape(info.shape, info.dtype), element if params.classic_dtype(element) else "uint8"


def _graph_document(dump: Dump, sources: list[Node | TensorInfo]) -> dict[str, Any]:
    places = {source.index if isinstance(source, Node) else source.name: i for i, source in enumerate(sources)}

    def references(args: tuple[Argument, ...]) -> list[list[int]]:
        keys = ((arg.node if arg.role == "node" else arg.name, arg) for arg in args)
        return [[places[key], arg.output, 0] for key, arg in keys if key is not None and key in places]

    def listed(source: Node | TensorInfo) -> dict[str, Any]:
        if not isinstance(source, Node):
            return {"op": "null", "name": source.name, "inputs": []}
        reads = references(source.args)
        counts = {"num_inputs": str(len(reads)), "num_outputs": str(len(source.outputs)), "flatten_data": "0"}
        return {"op": "tvm_op", "name": source.name, "attrs": {"func_name": source.kernel, **counts}, "inputs": reads}

    outputs = [source.outputs if isinstance(source, Node) else (source,) for source in sources]
    types = [classic_type(info) for infos in outputs for info in infos]
    return {
        "nodes": [listed(source) for source in sources],
        "arg_nodes": [index for index, source in enumerate(sources) if not isinstance(source, Node)],
        "heads": references(contents(dump).run.outputs),
        "attrs": {
            "dltype": ["list_str", [dtype for _, dtype in types]],
            "storage_id": ["list_int", list(range(len(types)))],
            "shape": ["list_shape", [list(shape) for shape, _ in types]],
        },
        "node_row_ptr": [0, *itertools.accumulate(map(len, outputs))],
    }
