"""`create` and `GraphModuleDebug`: run a compiled model, time each node, and dump its tensors."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tvm.runtime.module import BenchmarkResult

from debugexec import report
from debugexec._base import garbage
from debugexec._classic.debug_datum import DebugResult
from debugexec._classic.graph_module import GraphModule, delivered
from debugexec._classic.profile_report import ClassicProfileReport, ProfileReport
from debugexec._dump.dump import Dump, check_output, find_node
from debugexec._dump.reader import open_dump
from debugexec._dump.writer import RunWriter
from debugexec._measure import isolated, run
from debugexec._measure.plan import Selection, TimingPlan
from debugexec._measure.whole_model import benchmark
from debugexec._runtime import compat, library, loading, tensors
from debugexec._runtime.program import Call, Observer, Program, StopWalk
from debugexec._session import stepping
from debugexec._types.build_info import file_sha256
from debugexec._types.run import Provenance
from debugexec._types.timing import Settings
from debugexec.errors import DumpError, InputError

__all__ = ["GraphModuleDebug", "create"]


class _Default(int):
    """A method's own default, which a setting given to `create` takes the place of."""


_0, _1, _5, _10, _100 = map(_Default, (0, 1, 5, 10, 100))


def create(
    graph_json_str: Any,
    libmod: Any,
    device: Any = None,
    dump_root: str | os.PathLike[str] | None = None,
    *,
    number: int | None = None,
    repeat: int | None = None,
    min_repeat_ms: float | None = None,
    limit_zero_time_iterations: int | None = None,
    cooldown_interval_ms: float | None = None,
    repeats_to_cooldown: int | None = None,
    cold_cache: bool | None = None,
    timing: str | None = None,
    tensors: str = "all",
    weights: bool = False,
    entry: str | None = None,
    classic_files: bool | None = None,
    quiet: bool = False,
) -> "GraphModuleDebug":
    """Wraps a compiled model. docs/api.md describes each argument.

    `graph_json_str` is what `debugexec.build` returned, classic graph JSON, or None for a bare Relax
    executable. `libmod` is a built object, a loaded module or a path.
    """
    given = {
        "number": number,
        "repeat": repeat,
        "min_repeat_ms": min_repeat_ms,
        "limit_zero_time_iterations": limit_zero_time_iterations,
        "cooldown_interval_ms": cooldown_interval_ms,
        "repeats_to_cooldown": repeats_to_cooldown,
        "cold_cache": cold_cache,
    }
    TimingPlan(Settings().overridden(**given), timing)  # type: ignore[arg-type]
    selection = Selection(tensors, weights)
    module = GraphModuleDebug(loading.load_program(graph_json_str, libmod, device, entry), device, None, dump_root)
    module._settings, module._timing, module._selection = given, timing, selection
    module._quiet = quiet
    if classic_files is not None:
        module._classic_files = classic_files
    if (path := library.path_of(libmod)) and (module._program.kind == "relax" or graph_json_str is None):
        module._provenance = Provenance(str(path.absolute()), file_sha256(path), {})
    return module


class GraphModuleDebug(GraphModule):
    """A model under the debugger. `create` makes one."""

    def __init__(
        self, module: Any, device: Any, graph_json_str: Any, dump_root: str | os.PathLike[str] | None = None
    ) -> None:
        """`module` is a library as `create` takes it, or what classic TVM's `lib["debug_create"]` made."""
        super().__init__(
            module if isinstance(module, Program) else loading.load_program(graph_json_str, module, device)
        )
        self.debug_datum = DebugResult(self._program)
        self._root = Path(dump_root).expanduser().absolute() if dump_root else None
        self._made_root = False
        self._settings: dict[str, Any] = {}
        self._timing: Any = None
        self._selection = Selection()
        self._provenance = Provenance()
        self._writers: list[RunWriter] = []
        self._classic_files = compat.IS_CLASSIC
        self._quiet = False

    def run(
        self,
        /,
        number: int = _10,
        repeat: int = _1,
        min_repeat_ms: float = _1,
        limit_zero_time_iterations: int = _100,
        cooldown_interval_ms: float = _0,
        repeats_to_cooldown: int = _1,
        sort_by_time: bool = True,
        **input_dict: Any,
    ) -> None:
        """Times every node, writes a new dump and prints its table. Classic TVM gets its three files too.

        It also takes `timing`, `cold_cache`, `tensors` and `weights`, as `create` does.
        """
        dump = self._profile(
            "isolated",
            number=number,
            repeat=repeat,
            min_repeat_ms=min_repeat_ms,
            limit_zero_time_iterations=limit_zero_time_iterations,
            cooldown_interval_ms=cooldown_interval_ms,
            repeats_to_cooldown=repeats_to_cooldown,
            **input_dict,
        )
        if not self._quiet:
            print(report.summarize(dump, sort="time" if sort_by_time else "order").table())
        if self._classic_files:
            self.debug_datum._export_new_run()

    def profile(self, /, collectors: Any = None, **input_dict: Any) -> ProfileReport:
        """As `run`, with graph timing where that is possible; it returns the report and prints nothing."""
        if hasattr(collectors, "shape") or isinstance(collectors, dict):
            raise InputError("profile takes its inputs by name: profile(name=array).")
        if collectors:
            raise InputError("debugexec has no metric collectors, such as PAPI. Call profile() without them.")
        kind = ClassicProfileReport if compat.IS_CLASSIC else ProfileReport
        return kind(report.summarize(self._profile(None, **input_dict)), getattr(self._program, "graph", None))

    def _profile(self, default_mode: str | None, /, **arguments: Any) -> Dump:
        inputs = self._program.inputs
        # An array under a setting's name is for the input of that name.
        options = {
            name: arguments.pop(name)
            for name in (*vars(Settings()), "timing", "tensors", "weights")
            if name in arguments and not (name in inputs and hasattr(arguments[name], "__dlpack__"))
        }
        mode = options.pop("timing", None) or self._timing or default_mode
        selection = Selection(
            options.pop("tensors", self._selection.tensors), options.pop("weights", self._selection.weights)
        )
        plan = TimingPlan(self._merged(options), mode)  # type: ignore[arg-type]
        plan.mode_on(self._program)
        self._feed(arguments)
        with self._stand_in_inputs() as made_up:
            inputs.arguments()
            provenance = replace(self._provenance, generated_inputs=made_up)
            writer = run.start(self._program, self._dump_root(), selection, provenance)
            self._writers.append(writer)
            self.debug_datum._show(writer.folder)
            self._recording = None  # freed first, so that a second run needs no more memory than the first
            garbage.return_freed_memory()
            with run.completing(writer):
                recording = self._keep(run.capture(self._program, writer, selection))
                run.time_recording(self._program, recording, writer, plan)
        return self.debug_datum._dump()

    def _feed(self, arguments: dict[str, Any]) -> None:
        if arguments:
            self._program.inputs.set(self._without_folded(arguments))
        self._program.inputs.refresh()

    def _merged(self, options: dict[str, Any]) -> Settings:
        defaults = {name: int(value) for name, value in options.items() if isinstance(value, _Default)}
        explicit = {name: value for name, value in options.items() if name not in defaults}
        return Settings(**defaults).overridden(**self._settings).overridden(**explicit)  # type: ignore[arg-type]

    def _dump_root(self) -> Path:
        if self._root is None:
            self._root, self._made_root = Path(tempfile.mkdtemp(prefix="debugexec-")), True
        self._made_root |= not self._root.exists()
        return self._root

    @property
    def _dump_path(self) -> str:
        """The classic files' folder. Private in TVM too, but scripts have no other way to find it."""
        return str(self.debug_datum._classic_folder(self._dump_root()))

    @property
    def dump(self) -> Dump:
        """The dump of this module's last run."""
        if not self._writers:
            raise DumpError("This module has no dump yet. Call run() or profile() first.")
        return open_dump(self._writers[-1].folder)

    def run_individual(
        self,
        number: int = _10,
        repeat: int = _1,
        min_repeat_ms: float = _0,
        limit_zero_time_iterations: int = _100,
        cooldown_interval_ms: float = _0,
        repeats_to_cooldown: int = _1,
        *,
        cold_cache: bool | None = None,
    ) -> list[list[float]]:
        """For each node index, the mean seconds of each repeat. A classic graph's inputs get zeros."""
        settings = self._merged(_settings_among(locals()))
        timed = dict(isolated.time_nodes(self._program, self._current_recording(), settings))
        return [self._seconds(index, timed.get(index), settings) for index in range(self._index_count())]

    def run_individual_node(
        self,
        index: int | str,
        number: int = _10,
        repeat: int = _1,
        min_repeat_ms: float = _0,
        limit_zero_time_iterations: int = _100,
        cooldown_interval_ms: float = _0,
        repeats_to_cooldown: int = _1,
        *,
        cold_cache: bool | None = None,
    ) -> Any:
        """One node alone, on its real inputs, as a TVM BenchmarkResult in seconds."""
        settings = self._merged(_settings_among(locals()))
        if self._program.input_at_node(index) is not None:
            return BenchmarkResult([0.0] * settings.repeat)
        recording = self._current_recording()
        node = find_node(recording.nodes, index)
        try:
            timing = isolated.time_node(self._program, recording, recording.nodes.index(node), settings)
        finally:
            if recording.originals:
                recording.restore()
        return BenchmarkResult(self._seconds(node.index, timing, settings))

    def _index_count(self) -> int:
        nodes = self._current_recording().nodes
        return len(nodes) + (self.get_num_inputs() if self._program.kind == "graph" else 0)

    def _seconds(self, index: int, timing: Any, settings: Settings) -> list[float]:
        if timing is not None:
            return (timing.repeats_us / 1e6).tolist()  # type: ignore[no-any-return]
        return [float("nan") if self._program.input_at_node(index) is None else 0.0] * settings.repeat

    def debug_get_output(self, node: int | str, out: Any = None, *, output: int = 0) -> Any:
        """Runs the model up to a node, given by index, name or layer, and returns a copy of its output."""
        self._feed({})
        if self._executor_ran_last and not self._program.inputs.unset():
            self._current_recording()  # stopping halfway would overwrite the executor's outputs
        position = self._program.input_at_node(node)
        if position is not None:
            return delivered(tensors.duplicate(self._program.inputs.handed_out(position)), out)
        wanted = find_node(self._program.planned_nodes() or self._current_recording().nodes, node)
        check_output(wanted, output)
        taker = _OutputTaker(wanted.index, output)
        if self._recording:
            self._recording.rewind()  # the walk may use the replay's buffers
        with contextlib.suppress(StopWalk):
            self._program.walk(taker)
        return delivered(taker.tensor, out)

    def steps(self, /, **input_dict: Any) -> Iterator[stepping.Step]:
        """Runs the model a node at a time. When the last step is done, `get_output` gives its result."""
        self._feed(input_dict)
        self._recording = None
        self._keep((yield from stepping.steps(self._program)))
        self._recorded_revision = -1  # replaced outputs make it no basis for timing

    def benchmark(
        self,
        device: Any = None,
        func_name: str = "run",
        repeat: int = _5,
        number: int = _5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = _100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = _0,
        repeats_to_cooldown: int = _1,
        **kwargs: Any,
    ) -> Any:
        """The whole model on the stock runtime, as a TVM BenchmarkResult in seconds.

        `end_to_end` adds the copies of the inputs and outputs, and so reads the host's clock.
        """
        options = _settings_among(locals())
        settings = self._merged({**options, "min_repeat_ms": _0 if min_repeat_ms is None else min_repeat_ms})
        if func_name not in ("run", self._program.entry) and not end_to_end:
            raise InputError(
                f"benchmark times the model itself, not {func_name!r}. Choose that with create(entry=...)."
            )
        self._feed(kwargs)
        with self._stand_in_inputs():
            means = benchmark(self._program, self._current_recording(), settings, with_copies=end_to_end)
        return BenchmarkResult((means / 1e6).tolist())

    def exit(self) -> None:
        """Removes the dumps that this module wrote, and nothing else."""
        self.debug_datum._remove_exports()
        self.debug_datum._show(None)
        while self._writers:
            self._writers.pop().remove()
        if self._root and self._made_root:
            with contextlib.suppress(OSError):  # it holds something of another's
                self._root.rmdir()


class _OutputTaker(Observer):
    def __init__(self, index: int, output: int) -> None:
        self._index, self._output = index, output
        self.tensor = None

    def after(self, call: Call) -> None:
        if call.node.index == self._index:
            self.tensor = tensors.duplicate(call.outputs[self._output])
            raise StopWalk


def _settings_among(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in vars(Settings()) if name in arguments}
