"""`debug_datum`: a module's last run, as the classic debugger's `DebugResult` shows it."""

import statistics
from typing import Any

import tvm

from debugexec._classic.dump_root import DumpRoot
from debugexec._dump.classic import naming
from debugexec._dump.classic.graph import ClassicGraph
from debugexec._runtime import tensors
from debugexec.report._text import printable

_COLUMNS = ["Node Name", "Ops", "Time(us)", "Time(%)", "Shape", "Inputs", "Outputs", "Measurements(us)"]


class DebugResult:
    """It keeps no tensor: each is read from the dump when it is asked for."""

    def __init__(self, dumps: DumpRoot) -> None:
        self._dumps = dumps

    def _current_graph(self) -> ClassicGraph:
        """A Relax model's nodes are known only once it has run."""
        return self._dumps.session.program.graph or self._dumps.last_classic_run().graph

    def get_graph_nodes(self) -> list[dict[str, Any]]:
        return naming.dumped_graph(self._current_graph())["nodes"]  # type: ignore[no-any-return]

    def get_graph_node_shapes(self) -> list[Any]:
        return list(self._current_graph().document["attrs"]["shape"])

    def get_graph_node_dtypes(self) -> list[Any]:
        return list(self._current_graph().document["attrs"]["dltype"])

    def get_graph_node_output_num(self, node: dict[str, Any]) -> int:
        return int(node["attrs"].get("num_outputs", 1))

    def get_output_tensors(self) -> dict[str, Any]:
        """TVM tensors on the host, by the classic keys."""
        return {
            tensor.key: tensors.upload(tensor.read(), tvm.cpu()) for tensor in self._dumps.last_classic_run().tensors()
        }

    @property
    def _time_list(self) -> list[list[float]]:
        """Private in TVM too, but scripts read it for want of anything else."""
        each = self._dumps.last_classic_run().seconds() if self._dumps.session.runs else []
        return [seconds or [float("nan")] for seconds in each]

    def get_debug_result(self, sort_by_time: bool = True) -> str:
        """The classic table, with one row for a node however many outputs it has."""
        run = self._dumps.last_classic_run()
        timed = [(node, times) for node, times in zip(run.graph.nodes, run.seconds(), strict=True) if times]
        timed = [(node, times) for node, times in timed if node.kernel]
        total = sum(statistics.fmean(times) for _, times in timed)
        if sort_by_time:
            timed.sort(key=lambda item: -statistics.fmean(item[1]))
        rows: list[list[Any]] = [_COLUMNS, ["-" * len(column) for column in _COLUMNS]]
        for node, times in timed:
            mean, shapes = statistics.fmean(times), ", ".join(str(entry.shape) for entry in node.outputs)
            share = round(100 * mean / total, 3) if total else 0.0
            counts = len(node.inputs), len(node.outputs)
            rows.append([node.name, node.kernel, _us(mean), share, shapes or "-", *counts, list(map(_us, times))])
        if sort_by_time:
            rows.append(["Total_time", "-", _us(total), *"-----"])
        cells = [[printable(str(cell)) for cell in row] for row in rows]
        widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
        return "\n".join("".join(map(str.ljust, row, widths)) for row in cells)

    def display_debug_result(self, sort_by_time: bool = True) -> None:
        print(self.get_debug_result(sort_by_time))

    def dump_output_tensor(self) -> None:
        """Writes the three classic files, which only ever change together."""
        self._dumps.export()

    dump_chrome_trace = dump_output_tensor


def _us(seconds: float) -> float:
    return round(seconds * 1e6, 3)
