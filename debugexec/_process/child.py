"""The script that `supervise` starts. Its arguments are the descriptors of the job and of the heartbeat."""

import sys

if __name__ == "__main__":
    sys.path.pop(0)  # this folder's modules must not shadow others

import contextlib
import ctypes
import mmap
import os
import pickle
import signal
import threading
import traceback
import warnings
from typing import Any

_PR_SET_PDEATHSIG = 1
# A traceback may hold remote tensors, and freeing one waits for its server.
_never_freed: list[BaseException] = []


def _die_with_parent() -> None:
    def wait_for_the_pipe_to_close() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait_for_the_pipe_to_close, daemon=True).start()
    if sys.platform == "linux":  # this also works while a hung call holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _separate_output(verbose: bool) -> None:
    """Python's stderr stays the user's. What native code prints never mixes with a result on stdout."""
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    if not verbose:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)


def _transportable(error: BaseException) -> BaseException:
    from debugexec.errors import DebugExecError

    if isinstance(error, (DebugExecError, KeyboardInterrupt, MemoryError)):
        return error
    return RuntimeError("".join(traceback.format_exception(error)))


def main() -> None:
    _die_with_parent()
    with os.fdopen(int(sys.argv[1]), "r+b") as mail:
        sys.path[:], needs_torch = pickle.load(mail)
        if not needs_torch:
            sys.modules["torch"] = None  # type: ignore[assignment]
        from debugexec._process import logs, progress
        from debugexec.errors import DebugExecWarning

        _separate_output(logs.is_verbose())
        progress.attach(mmap.mmap(int(sys.argv[2]), progress.BOARD_BYTES))
        result: Any = None
        error = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                function, args = pickle.load(mail)
                result = function(*args)
            except BaseException as raised:
                _never_freed.append(raised)
                error = _transportable(raised)
        wanted = (item for item in caught if item.category is DebugExecWarning or logs.is_verbose())
        mail.seek(0)
        pickle.dump(
            (
                result,
                error,
                [(text, DebugExecWarning) for text in dict.fromkeys(str(w.message) for w in wanted)],
            ),
            mail,
        )
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Destructors would talk to a remote device that may be frozen.
    os._exit(0)


if __name__ == "__main__":
    main()
