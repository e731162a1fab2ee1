"""A dump's tensors as text: a list of all, or one node's in detail."""

import numpy as np

from debugexec._analysis import layers
from debugexec._base import dtypes
from debugexec._dump.dump import Dump, contents
from debugexec._types.nodes import Argument, Node, TensorInfo
from debugexec.report import _text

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
    return _text.table(["#", "Name", "Shape", *_STATS, "Stored"], rows, {"Name", "Shape"})


def _origin(arg: Argument) -> str:
    if arg.role == "scalar":
        return repr(arg.value)
    source = f"node {arg.node}" if arg.role == "node" else f"{arg.role} {arg.name or ''}".strip()
    return f"{source} {dtypes.describe(arg.shape, arg.dtype)}" if arg.dtype else source


def detail(dump: Dump, node: Node) -> str:
    lines = [
        _text.wrap(f"Node {node.index} {node.name}, kernel {node.kernel}"),
        _text.wrap(f"Layers: {', '.join(node.layers) or 'not known'}"),
        _text.wrap(f"Reads: {', '.join(_origin(arg) for arg in node.args if arg.role != 'output') or 'nothing'}"),
    ]
    for output, info in enumerate(node.outputs):
        stats = ", ".join(f"{name} {cell}" for name, cell in zip(_STATS, _stats_cells(info), strict=True))
        lines += ["", f"Output {output}: {info.describe()}" + (f"; {stats}" if info.stats else "")]
        if info.file is None:
            lines.append("Its values were not stored. Profile with --tensors all to keep them.")
            continue
        values = dump.tensor(node.index, output)
        lines.append(np.array2string(values, max_line_width=_text.WIDTH, threshold=200, edgeitems=2, precision=5))
        lines.append(_text.printable(f"File: {dump.path / info.file}"))
    return "\n".join(lines)
