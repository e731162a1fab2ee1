"""Jobs for a child process that go through a phase."""

import ctypes
import time

from debugexec._process import logs, progress


def holds_the_interpreter(seconds):
    with progress.phase("loading m.so"):
        progress.beat("an inner step", expected_s=None)
        ctypes.PyDLL(None).sleep(seconds)


def rests_after_a_phase(seconds):
    with progress.phase("loading m.so"):
        pass
    time.sleep(seconds)
    return "done"


def prints_and_returns(value):
    with logs.quiet():
        print("from the child")
    return value
