"""A dump's tensors as text: a list of all, or one node's in detail."""

from dataclasses import replace

import numpy as np

from debugexec._analysis import layers
from debugexec._base import dtypes
from debugexec._dump.dump import Dump, contents
from debugexec._types import Argument, Node, TensorInfo
from debugexec.report._formats.sheet import Sheet, Table
from debugexec.report._formats.terminal import WIDTH, render, wrap
from debugexec.report._text import printable

_STATS = ["Min", "Max", "Mean", "NaN", "Inf"]


def _stats_cells(info: TensorInfo) -> list[str]:
    stats = info.stats
    if stats is None:
        return ["-"] * len(_STATS)
    ranges = ["-" if value is None else f"{value:.4g}" for value in (stats.min, stats.max, stats.mean)]
    return [*ranges, str(stats.nan), str(stats.inf)]


def listing(dump: Dump) -> str:
    def row(key: str, name: str, info: TensorInfo) -> list[str]:
        return [key, name, info.describe(), *_stats_cells(info), "yes" if info.file else "no"]

    rows = [row("input", info.name or "", info) for info in contents(dump).run.inputs]
    rows += [row("weight", info.name or "", info) for info in contents(dump).run.weights]
    for node in dump.nodes:
        for output, info in enumerate(node.outputs):
            key = f"{node.index}:{output}" if len(node.outputs) > 1 else str(node.index)
            layer = layers.main_layer(node)
            rows.append(row(key, f"{node.name} {layer}" if layer else node.name, info))
    # An output that is a node's tensor has that node's row.
    run, files = contents(dump).run, {info.file for node in dump.nodes for info in node.outputs}
    for position, (source, kept) in enumerate(zip(run.outputs, run.output_tensors or (), strict=False)):
        if kept and (source.node is None or (kept.file and kept.file not in files)):
            rows.append(row("output", str(position), replace(kept, shape=source.shape or ())))
    headers = ["#", "Name", "Shape", *_STATS, "Stored"]
    columns = {header: [cells[position] for cells in rows] for position, header in enumerate(headers)}
    return render(Sheet(tables=[Table(columns, {"Name", "Shape"})]))


def describe_argument(arg: Argument) -> tuple[str, str]:
    """Where it comes from, and its type or its value."""
    if arg.role == "scalar":
        return "scalar", repr(arg.value)
    source = f"node {arg.node}" if arg.role == "node" else f"{arg.role} {arg.name or ''}".strip()
    return source, dtypes.describe(arg.shape, arg.dtype) if arg.dtype else ""


def detail(dump: Dump, node: Node) -> str:
    reads = [(arg.role, *describe_argument(arg)) for arg in node.args if arg.role != "output"]
    origins = [what if role == "scalar" else f"{source} {what}".strip() for role, source, what in reads]
    lines = [
        wrap(f"Node {node.index} {node.name}, kernel {node.kernel}"),
        wrap(f"Layers: {', '.join(node.layers) or 'not known'}"),
        wrap(f"Reads: {', '.join(origins) or 'nothing'}"),
    ]
    for output, info in enumerate(node.outputs):
        stats = ", ".join(f"{name} {cell}" for name, cell in zip(_STATS, _stats_cells(info), strict=True))
        lines += ["", f"Output {output}: {info.describe()}" + (f"; {stats}" if info.stats else "")]
        if info.file is None:
            lines.append("Its values were not stored. Profile with --tensors all to keep them.")
            continue
        values = dump.tensor(node.index, output)
        lines.append(np.array2string(values, max_line_width=WIDTH, threshold=200, edgeitems=2, precision=5))
        lines.append(printable(f"File: {dump.path / info.file}"))
    return "\n".join(lines)
