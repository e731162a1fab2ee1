"""Holding back what TVM's C++ side logs, unless it was asked for."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator

from debugexec._process import streams

VERBOSE_VARIABLE = "DEBUGEXEC_VERBOSE"
_LOG_LINE = re.compile(rb"\[\d\d:\d\d:\d\d\] \S+:\d+: ")
_redirecting = threading.Lock()


def is_verbose() -> bool:
    return os.environ.get(VERBOSE_VARIABLE, "0") not in ("", "0")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Whatever else reaches stderr meanwhile is passed on afterwards."""
    if is_verbose() or not _redirecting.acquire(blocking=False):
        yield
        return
    try:
        streams.fill_closed_descriptors()
        with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb", buffering=0) as real:
            streams.stderr().flush()
            os.dup2(held.fileno(), 2)
            try:
                yield
            finally:
                streams.stderr().flush()
                os.dup2(real.fileno(), 2)
                held.seek(0)
                with contextlib.suppress(OSError):
                    real.writelines(line for line in held if line.strip() and not _LOG_LINE.match(line))
    finally:
        _redirecting.release()
