"""Classic graph JSON, checked so that nothing later can index out of it, and put in a dump's terms."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from debugexec._base import dtypes, reraised_as
from debugexec._dump.layout import MAX_DIMENSIONS
from debugexec._types import Argument, Node, TensorInfo
from debugexec.errors import InputError

NOP = "__nop"
COPY = "__copy"
MAX_TENSOR_BYTES = 1 << 42
_RELAY_WEIGHT = re.compile(r"p[0-9]+")


@dataclass(frozen=True)
class Entry:
    """One output of one node."""

    node: int
    output: int
    shape: tuple[int, ...]
    dtype: str
    storage: int
    device_type: int | None


@dataclass(frozen=True)
class GraphNode:
    name: str
    kernel: str | None
    """None for an input or a weight."""
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    flatten: bool = False


@dataclass(frozen=True)
class ClassicGraph:
    nodes: tuple[GraphNode, ...]
    input_nodes: tuple[int, ...]
    heads: tuple[Entry, ...]
    document: dict[str, Any]


def parse_graph(document: dict[str, Any], what: str = "The graph JSON") -> ClassicGraph:
    with reraised_as(InputError, f"{what} is not a usable graph: ", ". Export it again from the build.", ValueError):
        return _parse(document)


def _field(holder: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(key), kind):
        raise ValueError(f"{where} has no {key!r} {'text' if kind is str else kind.__name__}")
    return holder[key]


def _whole(value: Any, where: str) -> int:
    """Attributes hold numbers as text, and some editors write 3 as 3.0."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    if type(value) in (int, float) and 0 <= value < 1 << 63 and value == int(value):
        return int(value)
    raise ValueError(f"{where} is {repr(value)[:40]}, not a whole number from 0")


def _column(attrs: dict[str, Any], key: str) -> list[Any]:
    tagged = _field(attrs, key, list, "'attrs'")
    if len(tagged) != 2 or not isinstance(tagged[1], list):
        raise ValueError(f"attrs.{key} is not a [type, values] pair")
    return tagged[1]


def _entry_types(attrs: dict[str, Any]) -> list[tuple[tuple[int, ...], str, int, int | None]]:
    shapes, names, storages = (_column(attrs, key) for key in ("shape", "dltype", "storage_id"))
    devices = _column(attrs, "device_index") if "device_index" in attrs else [None] * len(shapes)
    if not len(shapes) == len(names) == len(storages) == len(devices):
        raise ValueError("the lists under 'attrs' differ in length")
    types = []
    for position, (shape, name, storage, device) in enumerate(zip(shapes, names, storages, devices, strict=True)):
        if not isinstance(shape, list) or len(shape) > MAX_DIMENSIONS or not isinstance(name, str):
            raise ValueError(f"tensor {position} has no proper shape and dtype")
        dims = tuple(_whole(dim, f"a dimension of tensor {position}") for dim in shape)
        dtype = dtypes.canonical(name)
        dtypes.numpy_dtype(dtype)
        if dtypes.device_bytes([math.prod(max(dim, 1) for dim in dims)], dtype) > MAX_TENSOR_BYTES:
            raise ValueError(f"tensor {position} is over the limit of {MAX_TENSOR_BYTES >> 40} TiB")
        device_type = None if device is None else _whole(device, f"the device of tensor {position}")
        types.append((dims, dtype, _whole(storage, f"the storage_id of tensor {position}"), device_type))
    return types


def _parse(document: dict[str, Any]) -> ClassicGraph:
    listed = _field(document, "nodes", list, "it")
    types = _entry_types(_field(document, "attrs", dict, "it"))
    nodes: list[GraphNode] = []

    def entry(reference: Any, user: str) -> Entry:
        if not isinstance(reference, list) or len(reference) < 2:
            raise ValueError(f"{user} has a reference that is not [node, output]")
        node, output = (_whole(part, f"an index in {user}") for part in reference[:2])
        if node >= len(listed):
            raise ValueError(f"{user} reads node {node}, and there are only {len(listed)}")
        if node >= len(nodes):
            raise ValueError(f"{user} reads node {node}, which does not come before it (a cycle, or a wrong order)")
        if output >= len(nodes[node].outputs):
            raise ValueError(f"{user} reads output {output} of node {node}, which has {len(nodes[node].outputs)}")
        return nodes[node].outputs[output]

    starts = [0]
    for index, node in enumerate(listed):
        name = _field(node, "name", str, f"node {index}")
        where = f"node {index} {name!r}"
        op, kernel, count, flatten = _field(node, "op", str, where), None, 1, False
        if op == "tvm_op":
            attrs = _field(node, "attr" if "attr" in node and "attrs" not in node else "attrs", dict, where)
            kernel = _field(attrs, "func_name", str, where)
            count = _whole(attrs.get("num_outputs", 1), f"num_outputs of {where}")
            flatten = bool(_whole(attrs.get("flatten_data", 0), f"flatten_data of {where}"))
        elif op != "null":
            raise ValueError(f"{where} has op {op!r}; a compiled graph has only 'null' and 'tvm_op'")
        if starts[-1] + count > len(types):
            raise ValueError(f"'attrs' describes {len(types)} tensors, too few for {where}")
        references = [] if kernel is None else _field(node, "inputs", list, where)
        inputs = tuple(entry(reference, where) for reference in references)
        if kernel in (NOP, COPY) and not (inputs and count):
            raise ValueError(f"{where} is a {kernel} without an input and an output")
        outputs = tuple(Entry(index, output, *types[starts[-1] + output]) for output in range(count))
        nodes.append(GraphNode(name, kernel, inputs, outputs, flatten))
        starts.append(starts[-1] + count)
    if starts[-1] != len(types):
        raise ValueError(f"'attrs' describes {len(types)} tensors, and the nodes have {starts[-1]}")
    if "node_row_ptr" in document:
        stated = _field(document, "node_row_ptr", list, "it")
        if [_whole(start, "an item of node_row_ptr") for start in stated] != starts:
            raise ValueError("node_row_ptr does not match the nodes' outputs")

    input_nodes = tuple(_whole(index, "an item of arg_nodes") for index in _field(document, "arg_nodes", list, "it"))
    if sorted(input_nodes) != [index for index, node in enumerate(nodes) if node.kernel is None]:
        raise ValueError("arg_nodes does not list exactly the 'null' nodes")
    heads = tuple(entry(head, "'heads'") for head in _field(document, "heads", list, "it"))
    return ClassicGraph(tuple(nodes), input_nodes, heads, document)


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
