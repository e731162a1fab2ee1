"""One pair of a comparison: a fresh process for each build, the two taking turns on the device.

A machine's speed wanders from one second to the next. Turns of some milliseconds give both the same weather.
"""

import contextlib
import itertools
import math
import os
import select
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from debugexec._analysis.regression_evidence import ProcessTimes
from debugexec._capture import model_file, progress
from debugexec._capture.model_file import ModelFile
from debugexec._capture.plan import TimingPlan
from debugexec._capture.supervisor import supervise
from debugexec._model import dtypes
from debugexec._model.timing import Settings, Timing, TimingMode
from debugexec._runtime import connection
from debugexec._runtime.connection import RemoteSpec
from debugexec.errors import DebugExecError, DeviceError, KernelError

if TYPE_CHECKING:
    from debugexec._runtime.program import Program, Recording

_TURN_US = 4000
_CALLS_A_TURN = (3, 200)
_POLL_S = 0.05


@dataclass(frozen=True)
class Side:
    """A compiled model, and how to time it."""

    label: str
    model: ModelFile
    graph: Any
    lib: Path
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


def _supervised(side: Side, pipes: tuple[Path, Path] | None, lean: bool) -> ProcessTimes | None:
    # Timing a remote kernel takes the compiler.
    environment = {"TVM_USE_RUNTIME_LIB": "1"} if lean and not side.remote else None
    try:
        return supervise(_time_here, side, pipes, lean, timeout=side.timeout, environment=environment)
    except DebugExecError as error:
        error.args = (f"{side.label}: {error}",)
        raise


class _Player:
    """The parent's hold on one process. A byte on `go` starts a turn, and one on `done` ends it."""

    def __init__(self, side: Side, stem: Path, lean: bool) -> None:
        pipes = stem.with_suffix(".go"), stem.with_suffix(".done")
        for pipe in pipes:
            os.mkfifo(pipe)
        self._go, self._done = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self.outcome: Future[ProcessTimes | None] = Future()

        def watch() -> None:
            try:
                self.outcome.set_result(_supervised(side, pipes, lean))
            except BaseException as error:
                self.outcome.set_exception(error)

        threading.Thread(target=watch, daemon=True).start()

    def wait(self) -> bool:
        """False if the process has ended."""
        while not select.select([self._done], [], [], _POLL_S)[0]:
            if self.outcome.done():
                return False
        return bool(os.read(self._done, 1))

    def take_turn(self) -> bool:
        os.write(self._go, b".")
        return self.wait()

    def close(self) -> None:
        os.close(self._go)
        os.close(self._done)


def _together(sides: Sequence[Side], lean: bool) -> list[ProcessTimes | None]:
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder, contextlib.ExitStack() as stack:
        players = [
            stack.enter_context(contextlib.closing(_Player(side, Path(folder, str(position)), lean)))
            for position, side in enumerate(sides)
        ]
        alive = all([player.wait() for player in players])  # noqa: C419 - each is waited for
        deadline = time.monotonic() + len(sides) * sides[0].seconds
        for order in itertools.cycle((players, players[::-1])):
            alive = alive and all(player.take_turn() for player in order)
            if not alive or time.monotonic() > deadline:
                break
    for player in players:
        player.outcome.exception()  # neither outlives the other's error
    return [player.outcome.result() for player in players]


def _turns(pipes: tuple[Path, Path] | None, seconds: float) -> Iterator[None]:
    if pipes is None:
        deadline = time.monotonic() + seconds
        yield
        while time.monotonic() < deadline:
            yield
        return
    # Opened without blocking, or a parent that has given up would be waited for for ever.
    with contextlib.suppress(OSError):
        go, done = os.open(pipes[0], os.O_RDONLY | os.O_NONBLOCK), os.open(pipes[1], os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(go, True)
        while True:
            progress.beat("waiting for its turn", expected_s=None)
            os.write(done, b".")
            if not os.read(go, 1):
                return
            yield


def _time_here(side: Side, pipes: tuple[Path, Path] | None, lean: bool) -> ProcessTimes | None:
    """None if it had no turn, or failed while lean."""
    if lean:
        sys.modules.setdefault("ml_dtypes", None)  # type: ignore[arg-type]
    try:
        with connection.reporting_loss():
            return _time(side, pipes)
    except Exception as error:
        if lean and not isinstance(error, DeviceError):
            return None
        raise


def _time(side: Side, pipes: tuple[Path, Path] | None) -> ProcessTimes | None:
    from debugexec._capture import timing
    from debugexec._capture.tensors import Announcer

    progress.beat("connecting", expected_s=None)
    session = connection.connect(side.remote) if side.remote else None
    program = model_file.open_model(side.model, (side.graph, side.lib), session)
    model_file.feed(program, side.model, side.inputs)
    plan = TimingPlan(Settings(min_repeat_ms=0), side.timing)
    plan.mode_on(program)
    recording = program.walk(Announcer())
    pass_us, turns = recording.first_run_us, []
    for _ in _turns(pipes, side.seconds):
        turn_us = _TURN_US if pipes else side.seconds * 1e6 / 2
        number = min(max(math.ceil(turn_us / max(pass_us, 1)), _CALLS_A_TURN[0]), _CALLS_A_TURN[1])
        turns.append(timing.measure(program, recording, replace(plan, settings=replace(plan.settings, number=number))))
        pass_us = sum(float(node.repeats_us[0]) for node in turns[-1].nodes.values())
    return _summarise(program, recording, turns, side.remote) if turns else None


def _summarise(
    program: "Program", recording: "Recording", turns: Sequence[Timing], remote: RemoteSpec | None
) -> ProcessTimes:
    from debugexec._capture.peak import thread_count
    from debugexec._runtime import compat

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
