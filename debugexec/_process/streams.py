"""Standard streams that are closed, missing or no longer read, as under a daemon or `| head`."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO, cast


def fill_closed_descriptors() -> None:
    """Opens the null device as each of 0, 1 and 2 that is closed, so that no file of ours takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Forgiving:
    """A text stream that drops its output if it is missing or closed, or once it has raised `lost`."""

    def __init__(self, stream: TextIO | None, lost: type[OSError] = OSError) -> None:
        self._stream = None if stream is None or getattr(stream, "closed", False) else stream
        self._lost = lost

    def write(self, text: str) -> int:
        self._attempt(lambda stream: stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(lambda stream: stream.flush())

    def isatty(self) -> bool:
        return self._stream is not None and hasattr(self._stream, "isatty") and self._stream.isatty()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[[TextIO], object]) -> None:
        if self._stream is None:
            return
        try:
            action(self._stream)
        except OSError as error:
            # What is left in the buffer would fail again when Python flushes it at exit.
            with contextlib.suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._stream = None
            if not isinstance(error, self._lost):
                raise


def stderr() -> TextIO:
    """The present stderr, on which writing never fails."""
    return cast(TextIO, Forgiving(sys.stderr))


@contextlib.contextmanager
def forgiving() -> Iterator[None]:
    """Keeps a reader that has gone from changing a command's exit status. A full disk behind stdout still raises."""
    fill_closed_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.reconfigure(errors="backslashreplace")
    stdout = cast(TextIO, Forgiving(sys.stdout, BrokenPipeError))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr()):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                stdout.flush()
