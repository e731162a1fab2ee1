"""Compiled code that reads the clock: the processor's counter where Linux trusts it, as that is far quicker."""

import contextlib
import functools
import platform
import time
from pathlib import Path

from debugexec._measure.live.native import ir
from debugexec._measure.live.native.ir import Word, compiled, each, give, load, when
from debugexec._measure.live.native.layout import WORD, Header
from debugexec._measure.live.native.values import NATIVE

_clock_gettime = ir.c_function("clock_gettime")
_ATTEMPTS, _UNDISTURBED_TICKS = 20, 1000


@functools.cache
def _has_steady_counter() -> bool:
    with contextlib.suppress(OSError):
        sources = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource").read_text()
        return platform.machine() == "x86_64" and "tsc" in sources.split()
    return False


@compiled
def _nanoseconds() -> None:
    timespec = ir.local("[2 x i64]")
    _clock_gettime(time.CLOCK_MONOTONIC, timespec)
    give(load(timespec) * 10**9 + load(timespec + WORD))


def ticks() -> Word:
    if not _has_steady_counter():
        return _nanoseconds()
    ir.declare("readcyclecounter", "i64 @llvm.readcyclecounter()")
    return ir.call("@llvm.readcyclecounter", ())


@compiled
def synchronise(log: Word) -> None:
    """Reads both clocks at one moment. A reading that was interrupted is taken again."""
    header = Header(log, NATIVE)
    for attempt in each(1, _ATTEMPTS + 1):
        before, now, after = ticks(), _nanoseconds(), ticks()
        with when((after - before < _UNDISTURBED_TICKS) | (attempt == _ATTEMPTS)):
            header.last_tick, header.last_ns = before + ((after - before) >> 1), now
            give()


def keep_synchronised(log: Word, now: Word) -> None:
    """Synchronises again whenever the log has aged by an eighth, so that one cut off by a crash is still exact."""
    header = Header(log, NATIVE)
    with when(now - header.last_tick > (header.last_tick - header.first_tick) >> 3, rarely=True):
        synchronise(log)
