"""`debug_datum`: a module's last run, as the classic debugger's `DebugResult` shows it."""

import statistics
from pathlib import Path
from typing import Any

import tvm

from debugexec._base.messages import warn
from debugexec._dump.classic import export, naming
from debugexec._dump.classic.graph import ClassicGraph
from debugexec._dump.classic.run import ClassicRun
from debugexec._dump.dump import Dump
from debugexec._dump.reader import open_dump
from debugexec._runtime import compat, tensors
from debugexec._runtime.graph.program import GraphProgram
from debugexec._runtime.program import Program
from debugexec.errors import DumpError
from debugexec.report._text import printable

_COLUMNS = ["Node Name", "Ops", "Time(us)", "Time(%)", "Shape", "Inputs", "Outputs", "Measurements(us)"]


class DebugResult:
    """It keeps no tensor: each is read from the dump when it is asked for."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._graph = program.graph if isinstance(program, GraphProgram) else None
        self._folder: Path | None = None
        self._opened_dump: Dump | None = None
        self._opened: ClassicRun | None = None
        self._exports: dict[Path, str] = {}

    def _show(self, folder: Path | None) -> None:
        self._folder, self._opened_dump, self._opened = folder, None, None

    def _dump(self) -> Dump:
        if self._folder is None:
            raise DumpError("This module has no dump yet. Call run() or profile() first.")
        self._opened_dump = self._opened_dump or open_dump(self._folder)
        return self._opened_dump

    def _run(self) -> ClassicRun:
        if self._opened is None:
            dump, program = self._dump(), self._program

            def read_weight(index: int) -> Any:
                assert isinstance(program, GraphProgram)
                return tensors.read(program.tensor(program.graph.nodes[index].outputs[0]), borrow=True)

            with_weights = self._graph and dump.conditions.tensors == "all"
            self._opened = ClassicRun(dump, self._graph, read_weight if with_weights else None)
        return self._opened

    def _current_graph(self) -> ClassicGraph:
        """A Relax model's nodes are known only once it has run."""
        return self._graph or self._run().graph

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
        return {tensor.key: tensors.upload(tensor.read(), tvm.cpu()) for tensor in self._run().tensors()}

    @property
    def _time_list(self) -> list[list[float]]:
        """Private in TVM too, but scripts read it for want of anything else."""
        return [seconds or [float("nan")] for seconds in self._run().seconds()] if self._folder else []

    def get_debug_result(self, sort_by_time: bool = True) -> str:
        """The classic table, with one row for a node however many outputs it has."""
        run = self._run()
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
        self._export()

    dump_chrome_trace = dump_output_tensor

    def _classic_folder(self, root: Path) -> Path:
        device = self._program.device
        return root / naming.folder_name(str(device) if compat.IS_CLASSIC else compat.device_label(device))

    def _export(self, just_written: bool = False) -> None:
        run = self._run()
        folder = self._classic_folder(run.dump.path.parent)
        self._exports[folder] = export.write(run, folder, just_written=just_written)

    def _export_new_run(self) -> None:
        try:
            self._export(just_written=True)
        except export.ForeignFilesError as error:
            warn(f"The classic files were not written, so those in the folder are not this run's. {error}")

    def _remove_exports(self) -> None:
        while self._exports:
            export.remove(*self._exports.popitem())


def _us(seconds: float) -> float:
    return round(seconds * 1e6, 3)
