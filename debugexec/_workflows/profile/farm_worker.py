"""One device of a farm, in a supervised process of its own, carrying out the coordinator's orders."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from debugexec._base.messages import cause
from debugexec._dump.writer import RunWriter
from debugexec._measure.plan import Selection, TimingPlan
from debugexec._process import child, progress
from debugexec._runtime.remote import connection
from debugexec._runtime.remote.connection import RemoteSpec
from debugexec._session.model_source import ModelSource
from debugexec._types.run import Failure, Run
from debugexec._types.timing import NodeTiming, Settings
from debugexec.errors import DebugExecError, DeviceError, InputError, KernelError

if TYPE_CHECKING:
    from debugexec._runtime.program import Recording

# Asking a device about itself compiles a few kernels, which a board may have to link.
_CONDITIONS_S = 2.0


@dataclass(frozen=True)
class Assignment:
    """What every device is given."""

    remote: RemoteSpec
    model: ModelSource
    inputs: tuple[str, ...]
    root: Path
    selection: Selection
    plan: TimingPlan


@dataclass(frozen=True)
class Captured:
    """A run with its tensors stored and nothing timed."""

    folder: Path
    run: Run
    nodes: tuple[tuple[int, str], ...]
    """The index and the kernel of each."""
    settings: Settings


@dataclass(frozen=True)
class Capture:
    pass


@dataclass(frozen=True)
class TimeNode:
    position: int
    kernel: str
    settings: Settings


@dataclass(frozen=True)
class TimeWholeModel:
    settings: Settings


Order = Capture | TimeNode | TimeWholeModel


def abandon(writer: RunWriter, error: BaseException, kept: str) -> None:
    """Records why the run stopped, and makes the error say where it is. `kept` comes before "kept in"."""
    reason = str(error) if isinstance(error, DebugExecError) else f"The run was stopped: {cause(error)}."
    writer.abandon(Failure(reason, error.node if isinstance(error, (DeviceError, KernelError)) else None))
    if isinstance(error, (DeviceError, KernelError)):
        error.args = (f"{error} {kept} kept in {writer.folder}.",)


@connection.reporting_loss()
def work(remote: RemoteSpec) -> None:
    """Replies with the device's label, with None once it has loaded its `Assignment`, and then to each `Order`."""
    progress.beat("waiting for a device", expected_s=None)  # connecting has its own deadline
    session = connection.connect(remote)
    child.reply(connection.label(session))
    device = _Device(child.next_order(), session)
    child.reply(None)
    while True:
        child.reply(device.carry_out(child.next_order()))


class _Device:
    def __init__(self, assignment: Assignment, session: Any) -> None:
        from debugexec._session.session import Session

        self._assignment, self._label = assignment, connection.label(session)
        self._session = Session.open(assignment.model, session)
        self._session.provenance = replace(self._session.provenance, remote=str(assignment.remote))
        self._session.read_inputs(assignment.inputs, assignment.model.options.input_shapes)
        self._program = self._session.program

    def carry_out(self, order: Order) -> object:
        from debugexec._measure import timing

        if isinstance(order, Capture):
            return self._capture()
        if isinstance(order, TimeNode):
            return self._time_node(order)
        recording = self._recording
        progress.beat("preparing the whole model")
        recording.restore()
        return timing.end_to_end(self._program, recording, order.settings)

    def _capture(self) -> Captured:
        job = self._assignment
        with progress.bounded("asking the device about itself", _CONDITIONS_S):
            writer = self._session.start_run(job.root, job.selection)
        try:
            with connection.reporting_loss():
                self._recording = self._session.capture(writer, job.selection)
        except BaseException as error:
            abandon(writer, error, "What ran before is")
            raise
        progress.note_run(None)
        nodes = tuple((node.index, node.kernel) for node in self._recording.nodes)
        settings = job.plan.fitted(self._recording.first_run_us, len(nodes), "isolated")
        return Captured(writer.folder, writer.run, nodes, settings)

    @functools.cached_property
    def _recording(self) -> "Recording":
        progress.beat("starting the model")
        return self._session.record()

    def _time_node(self, order: TimeNode) -> NodeTiming | None:
        from debugexec._measure import isolated

        if [node.kernel for node in self._recording.nodes[order.position : order.position + 1]] != [order.kernel]:
            raise InputError(
                f"The model took another branch on {self._label} than on the device that captured it, "
                "so their timings cannot be joined. Use one device, with --rpc."
            )
        with progress.bounded("timing", order.settings.cooldown_interval_ms / 1e3):
            measured = isolated.time_node(self._program, self._recording, order.position, order.settings)
        return measured and replace(measured, device=self._label)
