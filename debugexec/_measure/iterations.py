"""Real runs of a model with a clock read around each node: by replay where that is sound, else live."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from debugexec._base import dtypes
from debugexec._runtime import compat, interrupts, tensors
from debugexec._runtime.compat import Tensor
from debugexec._runtime.graph.program import GraphProgram
from debugexec._runtime.program import Call, Observer, Program, Recording, kernel_error, restore

Clock = Callable[[], int]

# What lets a tensor's values, and not only its shape, decide what the VM does next.
_DEPENDS_ON_VALUES = re.compile(r"read_if_cond|tensor_to_shape|relax\.run\.|debug_func|debug_print")


@dataclass(frozen=True)
class Iteration:
    recording: Recording
    outputs: list[Any]
    starts_ns: list[int]
    ends_ns: list[int]
    replayed: bool


class Iterations:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._sync: Callable[[], Any] | None = None if program.is_local_cpu else program.device.sync
        self._is_straight = program.kind == "graph" or not _DEPENDS_ON_VALUES.search(program._listing.text)  # type: ignore[attr-defined]
        self._recording: Recording | None = None
        self._recorded_inputs: list[Any] = []
        self._bound: list[Callable[[], Any]] | None = None
        self._results: list[Tensor] = []

    def run(self, clock: Clock) -> Iteration:
        """On the program's present inputs, which it leaves as they are."""
        arguments = self._program.inputs.arguments()
        if self._recording is not None and self._fits(arguments):
            return self._replay(self._recording, arguments, clock)
        self._recording, self._bound, self._results = None, None, []
        stopwatch = _Stopwatch(clock, self._sync)
        recording = self._program.walk(stopwatch)
        if self._is_straight and (self._program.kind == "graph" or _is_self_contained(recording)):
            self._recording, self._recorded_inputs = recording, arguments
        return Iteration(recording, recording.outputs, stopwatch.starts, stopwatch.ends, replayed=False)

    def _fits(self, arguments: list[Any]) -> bool:
        """New values go into the recorded tensors. A weight is never written to, as modules can share them."""
        for spec, new, old in zip(self._program.inputs.specs, arguments, self._recorded_inputs, strict=True):
            if new is not old:
                if spec.is_weight or not (compat.is_tensor(new) and compat.is_tensor(old)):
                    return False
                if tensors.info_of(new) != tensors.info_of(old):
                    return False
        return True

    def _replay(self, recording: Recording, arguments: list[Any], clock: Clock) -> Iteration:
        if self._bound is None:
            self._results = [] if self._program.kind == "graph" else _result_tensors(recording)
            self._bound = [self._finishing(call) for call in recording.calls]
        changed = [(old, new) for old, new in zip(self._recorded_inputs, arguments, strict=True) if old is not new]
        restore([(old, new) for old, new in changed if compat.address(old) != compat.address(new)])
        originals = [(tensor, tensors.duplicate(tensor)) for tensor, _ in recording.originals]
        if self._sync:
            self._sync()
        try:
            with interrupts.preserved():
                ticks = [clock()]
                try:
                    for call in self._bound:
                        call()
                        ticks.append(clock())
                except Exception as error:
                    raise kernel_error(recording.nodes[len(ticks) - 1], error) from error
            outputs = self._copied_outputs()
        finally:
            restore(originals)
        return Iteration(recording, outputs, ticks[:-1], ticks[1:], replayed=True)

    def _copied_outputs(self) -> list[Tensor]:
        if isinstance(self._program, GraphProgram):
            return self._program._model_outputs()
        return list(map(tensors.duplicate, self._results))

    def _finishing(self, call: Call) -> Callable[[], Any]:
        """The call, returning only once the device has done it."""
        if call.function is None:
            return lambda: None
        launch, sync = compat.bind(call.function, call.args), self._sync
        return launch if sync is None else lambda: (launch(), sync())


class _Stopwatch(Observer):
    def __init__(self, clock: Clock, sync: Callable[[], Any] | None) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        self._clock = clock
        self._sync = sync

    def before(self, call: Call) -> None:
        if self._sync:
            self._sync()
        self.starts.append(self._clock())

    def after(self, call: Call) -> None:
        if self._sync:
            self._sync()
            self.ends.append(self._clock())
        else:  # the walk's own figure leaves its bookkeeping out
            self.ends.append(min(self._clock(), self.starts[-1] + round(call.first_run_us * 1e3)))


def _is_self_contained(recording: Recording) -> bool:
    """Whether all that the calls make is written into their arguments, and each result is a whole such tensor."""
    for node in recording.nodes:
        buffers = sum(arg.role == "output" for arg in node.args)
        if not node.outputs or len(node.outputs) != node.in_place + buffers:
            return False
        if any(arg.role == "other" for arg in node.args):
            return False
    return all(
        source.node is not None
        and dtypes.device_bytes(source.shape or (), source.dtype or "")
        == recording.nodes[source.node].outputs[source.output].nbytes
        for source in recording.output_sources
    )


def _result_tensors(recording: Recording) -> list[Tensor]:
    """Where a replay of the VM's calls leaves the model's outputs."""
    results = []
    for source in recording.output_sources:
        call = recording.calls[source.node or 0]
        written = [*call.overwritten, *(i for i, arg in enumerate(call.node.args) if arg.role == "output")]
        results.append(compat.view(call.args[written[source.output]], source.shape or (), source.dtype or ""))
    return results
