"""Opening the folders that TVM's classic debugger wrote, in any of its eras."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._base import Array, dtypes, parse_document, warn
from debugexec._dump import folder as files
from debugexec._dump.classic import naming, params
from debugexec._dump.classic.graph import (
    ClassicGraph,
    describe_nodes,
    input_sources,
    is_relay_weight,
    parse_graph,
    source_of,
)
from debugexec._dump.classic.naming import GRAPH, TENSORS, TRACE
from debugexec._dump.dump import Dump
from debugexec._dump.layout import LONGEST_US
from debugexec._types import Conditions, Failure, NodeTiming, Run, TensorInfo, Timing, TimingMode
from debugexec.errors import DumpError, InputError

NO_END_TO_END = "not recorded in a classic dump"
Place = tuple[int, int]
"""A node's index and one of its outputs."""


class _UnpairedError(DumpError):
    """A whole file that another model wrote."""


@dataclass(frozen=True)
class _StoredTensor(TensorInfo):
    """All tensors share one file."""

    offset: int = 0


def is_classic_dump(folder: Path) -> bool:
    return (folder / GRAPH).exists()


def find_classic_dumps(root: Path) -> list[Path]:
    """One a device, oldest first."""
    found = [path for path in root.iterdir() if path.name.startswith(naming.FOLDER_PREFIX)]
    return sorted(filter(is_classic_dump, found), key=lambda path: ((path / GRAPH).stat().st_mtime_ns, path))


def read_classic(folder: Path) -> Dump:
    graph = _read_graph(folder)
    has_tensors, has_trace = (folder / TENSORS).exists(), (folder / TRACE).exists()
    foreign = None
    try:
        stored, running_s = _read_index(folder, graph) if has_tensors else ({}, {})
    except _UnpairedError as error:
        if not has_trace:
            raise
        stored, running_s, has_tensors, foreign = {}, {}, False, error
    times_us, mode = _read_trace(folder, graph) if has_trace else _times_from_keys(graph, running_s)
    if foreign:
        warn(f"Only the times are shown, and no tensors. {foreign}")

    def info_at(index: int, output: int, name: str | None = None) -> TensorInfo:
        entry, param = graph.nodes[index].outputs[output], stored.get((index, output))
        if param is None:
            return TensorInfo(entry.shape, entry.dtype, name)
        return _StoredTensor(entry.shape, entry.dtype, name, file=TENSORS, offset=param.offset)

    weights = [is_relay_weight(graph.nodes[index].name) for index in graph.input_nodes]
    given = input_sources(graph, weights)
    nodes = [
        replace(node, outputs=tuple(info_at(node.index, output) for output in range(len(node.outputs))))
        for node in describe_nodes(graph, given)
    ]
    # The count of calls behind each time is not recorded.
    timed = {node.index: NodeTiming(0, np.array([times_us[node.index]])) for node in nodes if node.index in times_us}
    ran = has_tensors or has_trace
    run = Run(
        Conditions(
            kind="graph",
            device=naming.device_of(folder.absolute().name),
            tensors="all" if has_tensors else "none",
            names_note="A classic dump has none.",
        ),
        complete=ran,
        timed=bool(timed),
        inputs=tuple(info_at(index, 0, arg.name) for index, arg in given.items() if arg.role == "input"),
        weights=tuple(info_at(index, 0, arg.name) for index, arg in given.items() if arg.role == "weight"),
        outputs=tuple(source_of(head, given) for head in graph.heads),
        failure=None if ran else Failure("The folder has a graph, but no tensors or times: run() did not finish."),
    )
    timing = Timing(mode, None, timed, end_to_end_method=NO_END_TO_END) if timed else None
    load = functools.partial(_load_tensor, folder.absolute(), _identity(folder) if has_tensors else None)
    return Dump(folder, run, nodes, timing, load)


def _read_graph(folder: Path) -> ClassicGraph:
    what = str(folder / GRAPH)
    try:
        return parse_graph(naming.executable_graph(parse_document(files.read_bytes(folder, GRAPH), what)), what)
    except InputError as error:
        raise DumpError(str(error)) from None


def _read_index(folder: Path, graph: ClassicGraph) -> tuple[dict[Place, params.Param], dict[Place, float]]:
    """Where each tensor lies, and the running time that the oldest keys hold."""
    path = files.file_inside(folder, TENSORS)
    try:
        with path.open("rb") as file:
            index = params.read_index(file, classic_float8=True)
    except OSError as error:
        raise DumpError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise DumpError(
            f"{path} is damaged: {error}. Copy it again from its source, or move it away to report on the times alone."
        ) from None
    try:
        keys = [(naming.parse_key(param.name), param) for param in index]
    except ValueError as error:  # as in a file of weights
        raise _unpaired(path, str(error)) from None
    namesakes = collections.defaultdict(list)
    for position, node in enumerate(graph.nodes):
        for entry in node.outputs:
            namesakes[node.name, entry.output].append(position)
    stored, running_s = {}, {}
    # Nodes that share a name are told apart by their running times. If the keys have none, only the last was kept.
    for (name, output, stated, seconds), param in sorted(keys, key=lambda item: -(item[0][3] or 0)):
        candidates = namesakes[name, output]
        if not candidates or (stated is not None and stated not in candidates):
            raise _unpaired(path, f"the graph has no tensor {param.name[:120]!r}")
        place = candidates.pop() if stated is None else stated, output
        entry = graph.nodes[place[0]].outputs[output]
        # A kernel with flatten_data leaves its tensors flat.
        if (math.prod(param.shape), param.dtype) != (math.prod(entry.shape), entry.dtype):
            found, wanted = dtypes.describe(param.shape, param.dtype), dtypes.describe(entry.shape, entry.dtype)
            raise _unpaired(path, f"{name[:120]!r} is {found} there and {wanted} in the graph")
        stored[place] = param
        if seconds is not None:
            running_s[place] = seconds
    return stored, running_s


def _unpaired(path: Path, reason: str) -> DumpError:
    return _UnpairedError(
        f"{path} is not from the graph beside it: {reason}. Two models may have shared a dump_root. "
        "Run the model again with a root of its own."
    )


def _times_from_keys(graph: ClassicGraph, running_s: Mapping[Place, float]) -> tuple[dict[int, float], TimingMode]:
    """The nodes' times from the oldest keys, which hold a running sum that adds a node's time for each output."""
    times: dict[int, float] = {}
    before: float | None = 0.0
    for index, node in enumerate(graph.nodes):
        now = running_s.get((index, 0))
        if now is not None and before is not None and 0 <= (now - before) * 1e6 < LONGEST_US:
            times[index] = (now - before) * 1e6
        before = running_s.get((index, len(node.outputs) - 1))
    return times, "isolated"


def _read_trace(folder: Path, graph: ClassicGraph) -> tuple[dict[int, float], TimingMode]:
    document = files.read_json(folder, TRACE)
    try:
        spans = _spans(document["traceEvents"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise files.damaged(folder / TRACE, "it is not a list of begin and end events") from None
    # Only an export leaves nodes out: those that were not timed.
    if len(spans) != len(graph.nodes) and "otherData" not in document:
        raise _unpaired(folder / TRACE, f"it has {len(spans)} nodes and the graph has {len(graph.nodes)}")
    remaining = iter(enumerate(graph.nodes))
    times = {}
    for name, duration in spans:
        index = next((index for index, node in remaining if node.name == name), None)
        if index is None:
            raise _unpaired(folder / TRACE, f"the graph has no node {str(name)[:120]!r} at that point")
        times[index] = duration
    about = document.get("otherData")
    return times, "graph" if isinstance(about, dict) and about.get("timing") == "graph" else "isolated"


def _spans(events: Sequence[Any]) -> list[tuple[Any, float]]:
    spans = []
    for begin, end in zip(events[::2], events[1::2], strict=True):
        duration = float(end["ts"] - begin["ts"])
        if (begin["ph"], end["ph"], begin["name"]) != ("B", "E", end["name"]) or not 0 <= duration < LONGEST_US:
            raise ValueError
        spans.append((begin["name"], duration))
    return spans


def _identity(folder: Path) -> tuple[int, int]:
    status = files.file_inside(folder, TENSORS).stat()
    return status.st_size, status.st_mtime_ns


def _load_tensor(folder: Path, identity: tuple[int, int] | None, info: TensorInfo) -> Array:
    assert isinstance(info, _StoredTensor)
    path = files.file_inside(folder, TENSORS)
    with files.reading(path), path.open("rb") as file:
        if _identity(folder) != identity:
            raise DumpError(f"{path} has been written again since the dump was opened. Open it again.")
        return params.read_values(file, params.Param(TENSORS, info.shape, info.dtype, info.offset))
