"""Profiling on remote devices: one captures, and all of them share the timing, a node at a time.

Only a process can be stopped inside a call to a frozen server, so each device has its own. This one holds
what has been measured, and imports no TVM.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from debugexec._base import counted, warn
from debugexec._dump.writer import RunWriter
from debugexec._process import progress
from debugexec._process.supervisor import Worker, ready
from debugexec._types import NodeTiming, Timing
from debugexec._workflows.profile import farm_worker
from debugexec._workflows.profile.farm_worker import Capture, Captured, Order, ProfileJob, TimeNode, TimeWholeModel
from debugexec.errors import DeviceError, DumpError, KernelError

MAX_JOBS = 64
# A kernel that has taken this many devices down is not tried on the rest.
_MOST_LOSSES_PER_NODE = 2
_SPARE_ATTEMPTS = 2


def profile(job: ProfileJob, jobs: int, timeout: float | None) -> Path:
    """The new run's folder."""
    with _Farm(job, jobs, timeout) as farm:
        ((_, captured),) = farm.carry_out([Capture()])
        _time(farm, captured)
    farm.warn_of_shortfalls()
    return Path(captured.folder)


def _time(farm: "_Farm", captured: Captured) -> None:
    settings = captured.settings
    orders = [TimeNode(position, kernel, settings) for position, (_, kernel) in enumerate(captured.nodes)]
    nodes: dict[int, NodeTiming] = {}
    end_to_end: Any = ()
    # The process that began the run may be lost before the run ends.
    writer = RunWriter(captured.folder, captured.run, resumed_after=len(captured.nodes))

    def store() -> None:
        timing = Timing("isolated", settings, dict(sorted(nodes.items())), *end_to_end)
        writer.write_timing(replace(timing, notes=captured.notes))

    try:
        answers = farm.carry_out([*orders, TimeWholeModel(settings)])
        for order, answer in progress.tracked(answers, "timing", len(orders) + 1, "node"):
            if not isinstance(order, TimeNode):
                end_to_end = answer
            elif answer:
                nodes[captured.nodes[order.position][0]] = answer
        store()
        writer.finish()
    except BaseException as error:
        if nodes:
            with contextlib.suppress(DumpError):  # the first error is the one to tell
                store()
        farm_worker.abandon(writer, error, f"The tensors, and the timing of {len(nodes)} of {len(orders)} nodes, are")
        raise


class _DeviceWorker(Worker):
    label: str | None = None
    order: Order | None = None
    is_idle = False

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.label is None:  # it has no work to finish, and may wait long for a device
            self.kill()
        super().__exit__(kind)


class _Farm(contextlib.ExitStack):
    def __init__(self, job: ProfileJob, jobs: int, timeout: float | None) -> None:
        super().__init__()
        self._job, self._jobs, self._timeout = job, jobs, timeout
        self._workers = [self._start() for _ in range(jobs)]
        self._waiting: deque[Order] = deque()
        self._losses: list[tuple[str, DeviceError]] = []
        self._refusal: DeviceError | None = None
        self._labels: set[str] = set()

    def carry_out(self, orders: list[Order]) -> Iterator[tuple[Order, Any]]:
        """Shares the orders among the devices, and yields each with its answer as that arrives."""
        self._waiting.extend(orders)
        while self._waiting or any(worker.order for worker in self._workers):
            if not self._workers:
                raise self._no_device_left()
            self._hand_out()
            for worker in ready(self._workers):
                try:
                    message = worker.receive()
                except DeviceError as error:
                    self._replace(worker, error)
                    continue
                if worker.label is None:
                    worker.label = message
                    self._labels.add(message)
                    worker.send(self._job)
                    continue
                order, worker.order, worker.is_idle = worker.order, None, True
                if order:
                    yield order, message

    def _start(self) -> _DeviceWorker:
        return self.enter_context(_DeviceWorker(farm_worker.work, self._job.remote, timeout=self._timeout))

    def _hand_out(self) -> None:
        for worker in self._workers:
            if worker.is_idle and self._waiting:
                worker.is_idle, worker.order = False, self._waiting.popleft()
                worker.send(worker.order)

    def _replace(self, worker: _DeviceWorker, error: DeviceError) -> None:
        self._workers.remove(worker)
        if worker.label is None:
            self._refusal = error
            return
        self._losses.append((worker.label, error))
        culprits = [lost.node and lost.node.index for _, lost in self._losses]
        if error.node and culprits.count(error.node.index) == _MOST_LOSSES_PER_NODE:
            reason = f"{_MOST_LOSSES_PER_NODE} devices were lost in the same kernel, so it likely crashes or hangs."
            raise KernelError(f"{reason} {worker.label}: {error}", error.node)
        if worker.order:
            self._waiting.appendleft(worker.order)
        if self._job.remote and self._job.remote.tracker and culprits.count(None) < self._jobs + _SPARE_ATTEMPTS:
            self._workers.append(self._start())

    def _no_device_left(self) -> DeviceError:
        if not self._losses:
            assert self._refusal
            return self._refusal
        label, error = self._losses[-1]
        others = " The tracker had no other device." if self._refusal else ""
        return DeviceError(f"{label}: {error}{others}", error.node)

    def warn_of_shortfalls(self) -> None:
        for label, error in self._losses:
            warn(f"Another device took over from {label}: {error}")
        if len(self._labels) < self._jobs:
            warn(f"--jobs is {self._jobs}, and the tracker gave {counted(len(self._labels), 'device')}.")
