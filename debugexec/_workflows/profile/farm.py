"""Profiling on remote devices: one captures, and all of them share the timing, a node at a time.

Only a process can be stopped inside a call to a frozen server, so each device has its own. This one holds
what has been measured, and imports no TVM.
"""

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any

from debugexec._base.messages import counted, warn
from debugexec._dump.writer import RunWriter
from debugexec._process import progress
from debugexec._process.supervisor import GRACE_S, supervise
from debugexec._types.timing import NodeTiming, Timing
from debugexec._workflows.profile import farm_worker
from debugexec._workflows.profile.farm_worker import Assignment, Capture, Captured, Order, TimeNode, TimeWholeModel
from debugexec.errors import DeviceError, DumpError, KernelError

MAX_JOBS = 64
# A kernel that has taken this many devices down is not tried on the rest.
_LOSSES_A_NODE = 2
_SPARE_ATTEMPTS = 2


def profile(assignment: Assignment, jobs: int, timeout: float | None) -> Path:
    """The new run's folder."""
    with _Farm(assignment, jobs, timeout) as farm:
        ((_, captured),) = farm.carry_out([Capture()])
        _time(farm, captured)
    return Path(captured.folder)


def _time(farm: "_Farm", captured: Captured) -> None:
    settings = captured.settings
    orders = [TimeNode(position, kernel, settings) for position, (_, kernel) in enumerate(captured.nodes)]
    nodes: dict[int, NodeTiming] = {}
    end_to_end: Any = ()
    # The process that began the run may be lost before the run ends.
    writer = RunWriter(captured.folder, captured.run, resumed_after=len(captured.nodes))

    def store() -> None:
        writer.write_timing(Timing("isolated", settings, dict(sorted(nodes.items())), *end_to_end))
        writer.update(timed=True)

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


class _Worker:
    """`channel` reaches its end only once `error` is known."""

    def __init__(self, assignment: Assignment, timeout: float | None) -> None:
        self.label: str | None = None
        self.is_idle = False
        self.order: Order | None = None
        self.error: BaseException = DeviceError("Its process ended.")
        self.stop = threading.Event()
        self.channel, far_end = Pipe()

        def watch() -> None:
            with far_end:
                try:
                    shared = far_end.fileno()
                    supervise(farm_worker.work, assignment, shared, timeout=timeout, shared=[shared], stop=self.stop)
                except BaseException as error:
                    self.error = error

        self.thread = threading.Thread(target=watch, daemon=True)
        self.thread.start()


class _Farm:
    def __init__(self, assignment: Assignment, jobs: int, timeout: float | None) -> None:
        self._assignment, self._jobs, self._timeout = assignment, jobs, timeout
        self._workers = [_Worker(assignment, timeout) for _ in range(jobs)]
        self._waiting: deque[Order] = deque()
        self._losses: list[tuple[str, DeviceError]] = []
        self._losses_by_node: Counter[int | None] = Counter()
        self._refusal: DeviceError | None = None
        self._labels: set[str] = set()

    def carry_out(self, orders: list[Order]) -> Iterator[tuple[Order, Any]]:
        """Each order with its answer, as they come."""
        self._waiting.extend(orders)
        while self._waiting or any(worker.order for worker in self._workers):
            if not self._workers:
                raise self._exhausted()
            self._hand_out()
            ready = wait([worker.channel for worker in self._workers])
            for worker in [each for each in self._workers if each.channel in ready]:
                try:
                    message = worker.channel.recv()
                except (EOFError, OSError):
                    self._replace(worker)
                    continue
                if worker.label is None:
                    worker.label = message
                    self._labels.add(message)
                    continue
                order, worker.order, worker.is_idle = worker.order, None, True
                if order:
                    yield order, message

    def _hand_out(self) -> None:
        for worker in self._workers:
            if worker.is_idle and self._waiting:
                worker.is_idle, worker.order = False, self._waiting.popleft()
                with contextlib.suppress(OSError):  # its end is found by reading
                    worker.channel.send(worker.order)

    def _replace(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.channel.close()
        error = worker.error
        if not isinstance(error, DeviceError):
            raise error
        if worker.label is None:
            self._refusal = error
            return
        node = getattr(error, "node", None)
        culprit = node and node.index
        self._losses.append((worker.label, error))
        self._losses_by_node[culprit] += 1
        if node and self._losses_by_node[culprit] == _LOSSES_A_NODE:
            raise KernelError(
                f"{_LOSSES_A_NODE} devices were lost in the same kernel, so it likely crashes or hangs. "
                f"{self._last_loss()}",
                node,
            )
        if worker.order:
            self._waiting.appendleft(worker.order)
        if self._assignment.remote.tracker and self._losses_by_node[None] < self._jobs + _SPARE_ATTEMPTS:
            self._workers.append(_Worker(self._assignment, self._timeout))

    def _last_loss(self) -> str:
        return "{}: {}".format(*self._losses[-1])

    def _exhausted(self) -> DeviceError:
        if not self._losses:
            assert self._refusal
            return self._refusal
        others = " The tracker had no other device." if self._refusal else ""
        return DeviceError(self._last_loss() + others, getattr(self._losses[-1][1], "node", None))

    def __enter__(self) -> "_Farm":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A stock server stops serving if its client dies inside a message, so whoever has one ends its step.
        for worker in self._workers:
            if worker.label is None and not worker.channel.poll():
                worker.stop.set()
            worker.channel.close()
        try:
            for worker in self._workers:
                worker.thread.join(GRACE_S if kind is KeyboardInterrupt else None)
        finally:
            for worker in self._workers:
                worker.stop.set()
        if kind is None:
            self._tell_shortfalls()

    def _tell_shortfalls(self) -> None:
        for label, error in self._losses:
            warn(f"Another device took over from {label}: {error}")
        if len(self._labels) < self._jobs:
            warn(f"--jobs is {self._jobs}, and the tracker gave {counted(len(self._labels), 'device')}.")
