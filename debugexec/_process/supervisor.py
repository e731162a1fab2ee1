"""Running a function in a child process, so that a crash or a hang ends in a message and not in silence."""

import contextlib
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from debugexec._dump.writer import record_failure
from debugexec._process import progress
from debugexec._types.run import Failure
from debugexec.errors import DebugExecError, DeviceError, InputError, KernelError

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 60.0
LOADING = "loading the library"
_POLL_S = 0.2
GRACE_S = 2.0
_CAUSES = {
    "SIGSEGV": "Likely an index out of range, as in a gather or an embedding lookup: check the integer inputs.",
    "SIGBUS": "Likely an index out of range, or a library file that is cut short.",
    "SIGFPE": "Likely an integer division or modulo by zero: check the divisor's values.",
    "SIGILL": "Likely built for another processor: build it again with this machine's -mcpu.",
    "SIGKILL": "Likely the system ran out of memory.",
    "SIGABRT": "Likely memory corrupted by an index out of range; --verbose shows the runtime's own words.",
}


def supervise(
    function: Callable[..., T],
    *args: Any,
    timeout: float | None = DEFAULT_TIMEOUT_S,
    environment: Mapping[str, str] | None = None,
    needs_torch: bool = False,
    shared: Sequence[int] = (),
    stop: threading.Event | None = None,
) -> T:
    """`function(*args)` in a new process. Both, and the result, must pickle.

    `timeout` is for each step that the child announces with `progress.beat`. Its errors and warnings
    are raised here. TVM imports torch wherever it finds it, which takes seconds, so the child hides
    torch unless it `needs_torch`. It inherits the `shared` descriptors, and setting `stop` kills it.
    """
    # The files have no names, so not even SIGKILL leaves them behind.
    with tempfile.TemporaryFile() as mail, tempfile.TemporaryFile() as board_file:
        pickle.dump((sys.path, needs_torch), mail)
        pickle.dump((function, args), mail)
        mail.seek(0)
        board_file.truncate(progress.BOARD_BYTES)
        with mmap.mmap(board_file.fileno(), progress.BOARD_BYTES) as board:
            descriptors = (mail.fileno(), board_file.fileno())
            script = Path(__file__).with_name("child.py")
            child = subprocess.Popen(
                [sys.executable, str(script), *map(str, descriptors)],
                stdin=subprocess.PIPE,
                pass_fds=(*descriptors, *shared),
                env={**os.environ, **(environment or {})},
            )
            try:
                hung = _watch(child, board, timeout, stop)
            except KeyboardInterrupt:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(GRACE_S)  # a terminal sent it the signal too, and it is closing its dump
                raise
            finally:
                child.kill()
                child.communicate()
            if hung or child.returncode:
                raise _death(board, None if hung else child.returncode, timeout)
        mail.seek(0)
        result, error, warned = pickle.load(mail)
    for message, category in warned:
        warnings.warn(message, category, stacklevel=2)
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _watch(
    child: "subprocess.Popen[bytes]", board: mmap.mmap, timeout: float | None, stop: threading.Event | None
) -> bool:
    """Whether a step outlived its deadline."""
    seen, since = -1, 0.0
    while True:
        if stop and stop.is_set():
            child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_S)
            return False
        if (count := progress.beat_count(board)) != seen:
            seen, since = count, time.monotonic()
        elif timeout and (waited := time.monotonic() - since) > timeout:
            beat = progress.last_beat(board)
            if beat.count == seen and beat.expected_s is not None and waited > timeout + 3 * beat.expected_s:
                return True


def _death(board: mmap.mmap, status: int | None, timeout: float | None) -> DebugExecError:
    beat, folder = progress.last_beat(board), progress.last_run(board)
    where = f"in {beat.node.describe()}" if beat.node else f"while {beat.activity}"
    is_frozen = status is None and progress.is_remote(board)
    if is_frozen:
        message = (
            f"The device gave no answer for {timeout:g} s {where}. Its server is frozen or cut off, or a kernel "
            "never ends: restart the server. If it is only slow, raise --timeout."
        )
    elif status is None:
        message = (
            f"No progress for {timeout:g} s {where}. Likely an endless loop, or a device that does not answer; "
            "if it is only slow, raise --timeout."
        )
    else:
        name = next((each.name for each in signal.Signals if each == -status), f"exit status {status}")
        if beat.activity == LOADING and name != "SIGKILL":
            return InputError(
                f"Loading the library crashed ({name}). It is damaged, or not for this TVM: build it again."
            )
        message = f"The run crashed ({name}) {where}. {_CAUSES.get(name, '')}".strip()
    if folder:
        with contextlib.suppress(DebugExecError):
            record_failure(folder, Failure(message, beat.node))
        message += f" What ran before is kept in {folder}."
    return (DeviceError if is_frozen else KernelError)(message, beat.node)
