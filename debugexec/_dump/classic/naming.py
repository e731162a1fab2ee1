"""The three files of TVM's classic debugger: their names, their tensor keys and their form of the graph."""

import re
from typing import Any

from debugexec._dump.classic.graph import ClassicGraph

GRAPH = "_tvmdbg_graph_dump.json"
TRACE = "_tvmdbg_execution_trace.json"
TENSORS = "output_tensors.params"
FOLDER_PREFIX = "_tvmdbg_"

_KEY = re.compile(r"(.*)____topo-index:([0-9]{1,9})____output-num:([0-9]{1,9})", re.DOTALL)
_KEY_OF_0_8 = re.compile(r"(.*)____([0-9]{1,9})", re.DOTALL)
_KEY_WITH_TIME = re.compile(r"(.*)_([0-9]{1,9})__([0-9]{1,20}(?:\.[0-9]{1,30})?(?:e[-+][0-9]{1,2})?)", re.DOTALL)


def folder_name(device: str) -> str:
    """`device` is as in "cpu:0" or "remote[0]:cpu(0)"."""
    return f"{FOLDER_PREFIX}device_" + re.sub(r"[^A-Z0-9\[\]]", "_", device.upper().rstrip(")"))[:80]


def device_of(folder: str) -> str | None:
    match = re.search(r"_([A-Z]+)_([0-9]+)$", folder)
    return f"{match[1].lower()}:{match[2]}" if match and folder.startswith(FOLDER_PREFIX) else None


def tensor_key(name: str, index: int, output: int) -> str:
    return f"{name}____topo-index:{index}____output-num:{output}"


def parse_key(key: str) -> tuple[str, int, int | None, float | None]:
    """The node's name and the output; then its index, and the running time in seconds, in the eras that have them."""
    if match := _KEY.fullmatch(key):
        return match[1], int(match[3]), int(match[2]), None
    if match := _KEY_WITH_TIME.fullmatch(key):
        return match[1], int(match[2]), None, float(match[3])
    if match := _KEY_OF_0_8.fullmatch(key):
        return match[1], int(match[2]), None, None
    raise ValueError(f"{key[:80]!r} is not the key of a node's output")


def dumped_graph(graph: ClassicGraph) -> dict[str, Any]:
    """The debugger's form of a graph: kernels as ops, inputs by name, and each node's first shape and dtype."""
    types = graph.document["attrs"]["dltype"][1]
    nodes, entry = [], 0
    for node, listed in zip(graph.nodes, graph.document["nodes"], strict=True):
        attrs = dict(listed.get("attrs", listed.get("attr"))) if node.kernel else {}
        dumped = {"op": node.kernel or "param", "inputs": [graph.nodes[read.node].name for read in node.inputs]}
        if node.outputs:
            attrs["T"] = f"type: {types[entry]}"
        shape = list(node.outputs[0].shape) if node.outputs else []
        nodes.append({**listed, **dumped, "attrs": attrs, "shape": shape})
        entry += len(node.outputs)
    return {**graph.document, "nodes": nodes}


def executable_graph(document: dict[str, Any]) -> dict[str, Any]:
    """Undoes `dumped_graph`. An input is only a name, so it is taken as output 0 of the latest node of that name.

    Whatever is malformed is passed on, for the graph's parser to name.
    """
    if not isinstance(document.get("nodes"), list):
        return document
    latest: dict[str, int] = {}
    nodes = []
    for index, node in enumerate(document["nodes"]):
        if isinstance(node, dict) and isinstance(node.get("name"), str):
            if node.get("op") not in ("null", "tvm_op"):
                is_input = node.get("op") == "param" and "func_name" not in str(node.get("attrs"))
                node = {**node, "op": "null" if is_input else "tvm_op"}
            if isinstance(reads := node.get("inputs"), list):
                node = {**node, "inputs": [[latest.get(r), 0] if isinstance(r, str) else r for r in reads]}
            latest[node["name"]] = index
        nodes.append(node)
    return {**document, "nodes": nodes}
