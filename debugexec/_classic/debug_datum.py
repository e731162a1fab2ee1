"""A module's runs under its `dump_root`, and `debug_datum`, which shows the last as the classic debugger does."""

import contextlib
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import tvm

from debugexec._base import Array
from debugexec._dump.classic import export, naming
from debugexec._dump.classic.graph import ClassicGraph
from debugexec._dump.classic.run import ClassicRun
from debugexec._dump.dump import Dump
from debugexec._dump.reader import open_dump
from debugexec._dump.writer import RunWriter
from debugexec._runtime import compat, tensors
from debugexec._session.session import Session
from debugexec.errors import DumpError
from debugexec.report._text import printable

_COLUMNS = ["Node Name", "Ops", "Time(us)", "Time(%)", "Shape", "Inputs", "Outputs", "Measurements(us)"]


class DumpRoot:
    def __init__(self, session: Session, root: str | os.PathLike[str] | None) -> None:
        self.session = session
        self._root = Path(root).expanduser().absolute() if root else None
        self._made_root = False
        self._opened: tuple[RunWriter, Dump] | None = None
        self._classic: ClassicRun | None = None
        self._exports: dict[Path, str] = {}
        self._graph_folder: Path | None = None

    def path(self) -> Path:
        if self._root is None:
            self._root, self._made_root = Path(tempfile.mkdtemp(prefix="debugexec-")), True
        self._made_root |= not self._root.exists()
        return self._root

    def last_dump(self) -> Dump:
        if not self.session.runs:
            raise DumpError("This module has no dump yet. Call run() or profile() first.")
        if self._opened is None or self._opened[0] is not self.session.runs[-1]:
            self._opened, self._classic = (self.session.runs[-1], open_dump(self.session.runs[-1].folder)), None
        return self._opened[1]

    def last_classic_run(self) -> ClassicRun:
        dump, program = self.last_dump(), self.session.program
        if self._classic is None:

            def read_weight(index: int) -> Array:
                return tensors.read(program.inputs.in_storage(program.input_nodes().index(index)), borrow=True)

            with_weights = program.input_nodes() and dump.conditions.tensors == "all"
            self._classic = ClassicRun(dump, program.graph, read_weight if with_weights else None)
        return self._classic

    def classic_folder(self) -> Path:
        return self.path() / naming.folder_name(compat.debugger_device_name(self.session.program.device))

    def write_graph(self) -> None:
        """Makes the classic folder with the graph file alone, as TVM's `create` does. An earlier run's files stay."""
        if (graph := self.session.program.graph) is None:
            return
        with contextlib.suppress(OSError):  # run() says so, if the folder cannot be written
            self._graph_folder = self.classic_folder()
            export.write_lone_graph(graph, self._graph_folder)

    def export(self, *, just_written: bool = False) -> None:
        run, folder = self.last_classic_run(), self.classic_folder()
        self._exports[folder] = export.write(run, folder, just_written=just_written)

    def remove(self) -> None:
        """Takes away what this module wrote, and nothing else."""
        if self._graph_folder:
            export.remove_lone_graph(self._graph_folder)
        while self._exports:
            export.remove(*self._exports.popitem())
        while self.session.runs:
            self.session.runs.pop().remove()
        if self._root and self._made_root:
            with contextlib.suppress(OSError):  # it holds something of another's
                self._root.rmdir()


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
