"""One pair of a comparison: a fresh process for each build, the two taking turns on the device.

A machine's speed wanders from one second to the next. Turns of some milliseconds give both the same weather.
"""

import contextlib
import itertools
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from debugexec._analysis.regression.evidence import ProcessTimes
from debugexec._base import dtypes
from debugexec._measure.plan import TimingPlan
from debugexec._process import progress
from debugexec._process.supervisor import supervise
from debugexec._runtime.remote import connection
from debugexec._runtime.remote.connection import RemoteSpec
from debugexec._session.model_source import ModelSource
from debugexec._types.timing import Settings, Timing, TimingMode
from debugexec.errors import DebugExecError, DeviceError, KernelError

if TYPE_CHECKING:
    from debugexec._runtime.program import Program, Recording

_TURN_US = 4000
_CALLS_A_TURN = (3, 1000)


@dataclass(frozen=True)
class Side:
    """A compiled model, and how to time it."""

    label: str
    model: ModelSource
    inputs: tuple[str, ...]
    timing: TimingMode | None
    seconds: float
    timeout: float | None
    remote: RemoteSpec | None


class Pairs:
    """Processes start lean, without TVM's compiler and ml_dtypes, which are most of its import time.

    A few models need them: some operators are Python functions of the compiler. Those fail lean, and start again.
    """

    def __init__(self) -> None:
        self._lean = True

    def run(self, sides: Sequence[Side]) -> list[ProcessTimes]:
        """In the order given."""
        if sides[0].remote:  # a server has one session at a time
            found = [_supervised(side, None, self._lean) for side in sides]
        else:
            found = _together(sides, self._lean)
        if None in found and self._lean:
            self._lean = False
            return self.run(sides)
        if None in found:
            raise KernelError("A process of the comparison ended before its first turn. Run it again.")
        return [times for times in found if times]


def _supervised(
    side: Side, channel: int | None, lean: bool, stop: threading.Event | None = None
) -> ProcessTimes | None:
    # Timing a remote kernel takes the compiler.
    environment = {"TVM_USE_RUNTIME_LIB": "1"} if lean and not side.remote else None
    shared = () if channel is None else (channel,)
    try:
        return supervise(
            _time_here, side, channel, lean, timeout=side.timeout, environment=environment, shared=shared, stop=stop
        )
    except DebugExecError as error:
        error.args = (f"{side.label}: {error}",)
        raise


def _together(sides: Sequence[Side], lean: bool) -> list[ProcessTimes | None]:
    """A byte to a process starts its turn, and a byte from it says that it is ready for one."""
    stop = threading.Event()

    def attend(side: Side, channel: socket.socket) -> ProcessTimes | None:
        with channel:  # its closing tells that the process has ended
            return _supervised(side, channel.fileno(), lean, stop)

    with ThreadPoolExecutor(len(sides)) as pool:
        try:
            with contextlib.ExitStack() as stack:
                ours, theirs = zip(*(socket.socketpair() for _ in sides), strict=True)
                channels = [stack.enter_context(channel) for channel in ours]
                outcomes = [pool.submit(attend, side, channel) for side, channel in zip(sides, theirs, strict=True)]
                with contextlib.suppress(ConnectionError):
                    _give_turns(channels, len(sides) * sides[0].seconds)
            return [outcome.result() for outcome in outcomes]
        finally:
            stop.set()


def _give_turns(channels: list[socket.socket], seconds: float) -> None:
    if not all(channel.recv(1) for channel in channels):
        return
    deadline = time.monotonic() + seconds
    for order in itertools.cycle((channels, channels[::-1])):
        if not all(channel.send(b".") and channel.recv(1) for channel in order) or time.monotonic() > deadline:
            return


def _turns(channel: int | None) -> Iterator[None]:
    if channel is None:
        yield
        return
    with contextlib.suppress(ConnectionError):
        while True:
            progress.beat("waiting for its turn", expected_s=None)
            if not (os.write(channel, b".") and os.read(channel, 1)):
                return
            yield


def _time_here(side: Side, channel: int | None, lean: bool) -> ProcessTimes | None:
    """None if it had no turn, or failed while lean."""
    if lean:
        sys.modules.setdefault("ml_dtypes", None)  # type: ignore[arg-type]
    try:
        with connection.reporting_loss():
            return _time(side, channel)
    except Exception as error:
        if lean and not isinstance(error, DeviceError):
            return None
        raise


def _time(side: Side, channel: int | None) -> ProcessTimes | None:
    from debugexec._measure import timing
    from debugexec._session.session import Session

    progress.beat("connecting", expected_s=None)
    session = Session.open(side.model, connection.connect(side.remote) if side.remote else None)
    session.read_inputs(side.inputs, side.model.options.input_shapes)
    program = session.program
    plan = TimingPlan(Settings(min_repeat_ms=0), side.timing)
    plan.mode_on(is_local_cpu=program.is_local_cpu)
    recording = session.record()
    pass_us, turns = recording.first_run_us, []
    for _ in _turns(channel):
        turn_us = side.seconds * 1e6 if channel is None else _TURN_US
        number = min(max(math.ceil(turn_us / max(pass_us, 1)), _CALLS_A_TURN[0]), _CALLS_A_TURN[1])
        turns.append(timing.measure(program, recording, replace(plan, settings=replace(plan.settings, number=number))))
        pass_us = sum(float(node.repeats_us[0]) for node in turns[-1].nodes.values())
    return _summarise(program, recording, turns, side.remote) if turns else None


def _summarise(
    program: "Program", recording: "Recording", turns: Sequence[Timing], remote: RemoteSpec | None
) -> ProcessTimes:
    from debugexec._runtime import compat
    from debugexec._runtime.devices import thread_count

    nodes = [call.node for call in recording.calls if call.function and call.node.index in turns[0].nodes]
    samples = [np.concatenate([turn.nodes[node.index].samples_us for turn in turns]) for node in nodes]
    whole = [sample for turn in turns for sample in turn.end_to_end_us]
    inputs = {arg.name: arg for node in nodes for arg in node.args if arg.role == "input"}
    conditions = {
        "tvm_version": compat.VERSION,
        "target": program.info.target if program.info else None,
        "device": compat.device_label(program.device),
        "remote": str(remote) if remote else None,
        "threads": thread_count(program.device),
        "timing": turns[0].mode,
        "inputs": ", ".join(sorted(dtypes.describe(arg.shape or (), arg.dtype or "") for arg in inputs.values())),
    }
    return ProcessTimes(
        tuple(replace(node, args=()) for node in nodes),
        tuple(float(np.median(each)) for each in samples),
        float(np.median(whole)) if whole else None,
        min(map(len, samples), default=len(whole)),
        conditions,
    )
