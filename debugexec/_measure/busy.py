"""How much of a timing the rest of the machine took, from what Linux says of waiting for a processor.

Processor time alone would not do: a function that sleeps gets little of it on an idle machine too.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

_THREAD_STATISTICS = Path("/proc/thread-self/schedstat")
_MACHINE_STATISTICS = Path("/proc/stat")
# The machine's counters move in ticks of 10 ms, so a few of them say nothing.
_FEWEST_TICKS = 20


class _Counters(NamedTuple):
    wall_s: float
    waiting_s: float
    """This thread was ready to run, and had no processor."""
    process_s: float
    working_ticks: float
    stolen_ticks: float
    """A virtual machine's processors had work, and its host ran something else."""


def _read() -> _Counters | None:
    try:
        with _MACHINE_STATISTICS.open() as file:
            user, nice, system, _, _, irq, softirq, stolen = map(int, file.readline().split()[1:9])
        _, waiting_ns, turns = map(int, _THREAD_STATISTICS.read_text().split())
    except (OSError, ValueError):
        return None
    if not turns:  # this system keeps no such statistics
        return None
    return _Counters(
        time.perf_counter(), waiting_ns / 1e9, time.process_time(), user + nice + system + irq + softirq, stolen
    )


class Meter:
    def __init__(self) -> None:
        self._total = _Counters(0, 0, 0, 0, 0)
        self._started = _read()

    def pause(self) -> None:
        if self._started and (now := _read()):
            columns = zip(self._total, now, self._started, strict=True)
            self._total = _Counters(*(total + end - start for total, end, start in columns))
        self._started = None

    def resume(self) -> None:
        self._started = _read()

    @property
    def share(self) -> float | None:
        """The part of the metered time in which this thread was not kept from a processor. None where unknown."""
        total = self._total
        if total.wall_s <= 0:
            return None
        ticks = total.working_ticks + total.stolen_ticks
        stolen = total.stolen_ticks / ticks if ticks >= _FEWEST_TICKS else 0
        share = (1 - total.waiting_s / total.wall_s) * (1 - stolen)
        # With more threads than processors, this thread waits for its own process, and not for the rest of the machine.
        own = total.process_s / (total.wall_s * len(os.sched_getaffinity(0)))
        return min(1.0, max(share, own, 0.0))


_running: ContextVar[Meter | None] = ContextVar("debugexec_meter", default=None)


@contextlib.contextmanager
def metered() -> Iterator[Meter]:
    """The meter's `share` is ready after the block."""
    token = _running.set(meter := Meter())
    try:
        yield meter
    finally:
        meter.pause()
        _running.reset(token)


@contextlib.contextmanager
def unmetered() -> Iterator[None]:
    if meter := _running.get():
        meter.pause()
    try:
        yield
    finally:
        if meter:
            meter.resume()
