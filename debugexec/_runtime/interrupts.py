"""Keeping Ctrl-C what it is: TVM rebuilds an exception from a callback as a RuntimeError."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    raised: list[BaseException] = []

    # A try block in the callback is not enough: a signal that arrived during a kernel fires on its first line.
    def remember(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if raised:
            raise raised[0] from None
