"""A classic graph in a dump's terms."""

import collections
import math
import re
from collections.abc import Mapping, Sequence

from debugexec._dump.classic.graph import ClassicGraph, Entry
from debugexec._types.nodes import Argument, Node, TensorInfo

_RELAY_WEIGHT = re.compile(r"p[0-9]+")


def is_relay_weight(name: str) -> bool:
    """Graph JSON does not mark weights, but relay.build names them p0, p1 and so on."""
    return bool(_RELAY_WEIGHT.fullmatch(name))


def input_sources(graph: ClassicGraph, weights: Sequence[bool]) -> dict[int, Argument]:
    """By node index, each input's role and its name, made unique."""
    seen: collections.Counter[str] = collections.Counter()
    sources = {}
    for index, is_weight in zip(graph.input_nodes, weights, strict=True):
        name = graph.nodes[index].name
        seen[name] += 1
        label = name if seen[name] == 1 else f"{name}#{seen[name]}"
        sources[index] = Argument("weight" if is_weight else "input", name=label)
    return sources


def source_of(entry: Entry, inputs: Mapping[int, Argument], flatten: bool = False) -> Argument:
    shape = _seen_shape(entry, flatten)
    if given := inputs.get(entry.node):
        return Argument(given.role, shape, entry.dtype, name=given.name)
    return Argument("node", shape, entry.dtype, entry.node, entry.output)


def describe_nodes(graph: ClassicGraph, inputs: Mapping[int, Argument]) -> list[Node]:
    """The operator nodes, in order."""
    nodes = []
    for index, node in enumerate(graph.nodes):
        if node.kernel:
            args = [source_of(entry, inputs, node.flatten) for entry in node.inputs]
            args += [Argument("output", _seen_shape(entry, node.flatten), entry.dtype) for entry in node.outputs]
            outputs = tuple(TensorInfo(entry.shape, entry.dtype) for entry in node.outputs)
            shared = bool(node.outputs) and any(entry.storage == node.outputs[0].storage for entry in node.inputs)
            nodes.append(Node(index, node.name, node.kernel, args=tuple(args), outputs=outputs, in_place=int(shared)))
    return nodes


def _seen_shape(entry: Entry, flatten: bool) -> tuple[int, ...]:
    return (math.prod(entry.shape),) if flatten else entry.shape
