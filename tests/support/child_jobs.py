"""Functions for a child process, which imports them by name, and a way to plant a bug in one."""

import os
import signal
import sys
import time

from debugexec._base.messages import warn
from debugexec._process import child, progress, supervisor


def plant(monkeypatch, code):
    """Every child runs `code` before its job."""
    monkeypatch.setattr(supervisor, "_START", supervisor._START.replace("child.main", f"{code}; child.main"))


def doubles():
    child.reply(os.getpid())
    for number in iter(child.next_order, None):
        child.reply(2 * number)
    return "done"


def has_a_bug(*_):
    return {}["planted"]


def loses_the_device(*_):
    raise RuntimeError("Channel closes before we get needed bytes")


def leaves_a_process_behind(release):
    if os.fork() == 0:
        while not release.exists():
            time.sleep(0.02)
    os._exit(7)


def ends(how, activity="testing"):
    warn("said first")
    warn("said first")
    progress.beat(activity)
    {
        "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
        "native exit": lambda: os._exit(0),
        "python exit": sys.exit,
        "hang": lambda: time.sleep(600),
    }[how]()


def exits_quietly(*_):
    ends("native exit")


def finishes_slowly(marker):
    child.reply(None)
    time.sleep(0.5)
    marker.touch()
    child.next_order()
