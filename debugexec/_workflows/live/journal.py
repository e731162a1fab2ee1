"""What a live run notes beside the hooks' log: its VMs, the user's spans, and sentences for the report."""

import contextlib
import io
import os
import pickle
import threading
import time
from typing import NamedTuple

MOST_SPANS = 100_000


class Began(NamedTuple):
    at_ns: int


class Ended(NamedTuple):
    at_ns: int
    cpu_threads: int | None


class UserSpan(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    thread: int


class Note(NamedTuple):
    text: str


class InheritedFile:
    """A file that the parent opened. A script may close it, and then open a file of its own that gets its number."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor, self._status = descriptor, os.fstat(descriptor)

    def descriptor(self) -> int:
        if not os.path.samestat(os.fstat(self._descriptor), self._status):
            raise OSError("The script has closed debugexec's file.")
        return self._descriptor


class Journal:
    """With a `file`, each item goes there at once, so that another process can read it after a crash."""

    def __init__(self, file: InheritedFile | None = None) -> None:
        self.items: list[object] = []
        self._file = file
        self._opened_ns, self._span_count = time.perf_counter_ns(), 0
        self._lock = threading.RLock()
        _open.append(self)

    def add(self, item: object) -> None:
        if self not in _open:
            return
        if self._file is None:
            self.items.append(item)
            return
        data = pickle.dumps(item)
        with self._lock, contextlib.suppress(OSError):
            while data:
                data = data[os.write(self._file.descriptor(), data) :]

    def close(self) -> None:
        if self in _open:
            _open.remove(self)

    def add_span(self, span: UserSpan) -> None:
        self._span_count += 1
        if self._span_count <= MOST_SPANS:
            self.add(span._replace(start_ns=max(span.start_ns, self._opened_ns)))
        elif self._span_count == MOST_SPANS + 1:
            self.add(Note(f"Only the first {MOST_SPANS:,} spans were kept."))


_open: list[Journal] = []


def announce_span(name: str, start_ns: int, end_ns: int) -> None:
    """Gives a span that has ended in this thread to every live run in progress."""
    for journal in tuple(_open):
        journal.add_span(UserSpan(name, start_ns, end_ns, threading.get_ident()))


def read(descriptor: int) -> list[object]:
    """The whole items of a journal that our own child wrote."""
    os.lseek(descriptor, 0, os.SEEK_SET)
    items = []
    with (
        io.BufferedReader(io.FileIO(descriptor, closefd=False)) as file,
        contextlib.suppress(EOFError, pickle.UnpicklingError),
    ):
        while True:
            items.append(pickle.load(file))
    return items
