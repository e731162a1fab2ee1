"""Saying what is going on: bars for a person, and a heartbeat for a supervising process."""

import contextlib
import functools
import mmap
import pickle
import struct
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from debugexec._types.nodes import Node

T = TypeVar("T")

BOARD_BYTES = 1 << 17
_FOLDER_OFFSET = 1 << 16
_REMOTE_OFFSET = 3 << 15
# A count that rises with every beat, and the length of what follows.
_HEADER = struct.Struct("QI")

_board: mmap.mmap | None = None
_count = 0
_open_ended_s: float | None = None
_lock = threading.Lock()


@dataclass(frozen=True)
class Heartbeat:
    count: int
    activity: str
    node: Node | None
    expected_s: float | None
    """How long this step should take beyond the timeout; None where no deadline applies."""


def attach(board: mmap.mmap) -> None:
    global _board
    _board = board


def beat(activity: str, node: Node | None = None, expected_s: float | None = 0.0) -> None:
    """Call it before anything that could crash or hang. `activity` completes "while ..."."""
    if _board is not None:
        brief = node and (
            node.index,
            node.name[:500],
            node.kernel[:500],
            tuple(n[:200] for n in node.layers[:64]),
        )
        _post(0, (activity, brief, _open_ended_s if expected_s is None else expected_s))


@contextlib.contextmanager
def bounded(activity: str, expected_s: float) -> Iterator[None]:
    """Gives a deadline to steps that have none, for code that may turn out to wait on a remote device."""
    global _open_ended_s
    previous, _open_ended_s = _open_ended_s, expected_s
    try:
        beat(activity, expected_s=None)
        yield
    finally:
        _open_ended_s = previous


def note_run(folder: Path | None) -> None:
    """The run in which a crash is to be recorded."""
    if _board is not None:
        _post(_FOLDER_OFFSET, folder and str(folder))


def note_remote() -> None:
    """From here on, a hang is a remote device's."""
    if _board is not None:
        _post(_REMOTE_OFFSET, True)


def _post(offset: int, message: Any) -> None:
    global _count
    assert _board is not None
    data = pickle.dumps(message)
    with _lock:
        _count += 1
        _board[offset : offset + _HEADER.size + len(data)] = _HEADER.pack(_count, len(data)) + data


def beat_count(board: mmap.mmap) -> int:
    return int(_HEADER.unpack_from(board)[0])


def _read(board: mmap.mmap, offset: int) -> Any:
    start = offset + _HEADER.size
    try:
        return pickle.loads(board[start : start + _HEADER.unpack_from(board, offset)[1]])
    except Exception:  # nothing posted yet, or caught in the middle of a write
        return None


def last_beat(board: mmap.mmap) -> Heartbeat:
    activity, brief, expected_s = _read(board, 0) or ("starting", None, None)
    return Heartbeat(beat_count(board), activity, brief and Node(*brief), expected_s)


def last_run(board: mmap.mmap) -> Path | None:
    folder = _read(board, _FOLDER_OFFSET)
    return Path(folder) if folder else None


def is_remote(board: mmap.mmap) -> bool:
    return bool(_read(board, _REMOTE_OFFSET))


def bar(description: str, total: int | None, unit: str, **style: Any) -> Any:
    """Shown only on a terminal, and only once the work has taken a second."""
    return _bar_class()(desc=description, total=total, unit=unit, delay=1, leave=False, disable=None, **style)


@functools.cache
def _bar_class() -> Any:
    from tqdm import tqdm

    # tqdm's own lock is shared with forked processes, and one that is killed would hold it for ever.
    return type("Bar", (tqdm,), {"_lock": threading.RLock(), "monitor_interval": 0})


def tracked(items: Iterable[T], description: str, total: int, unit: str) -> Iterator[T]:
    with bar(description, total, unit) as shown:
        for item in items:
            yield item
            shown.update()


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """A running clock, for long work that has no steps to count."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(0.5):
            shown.update()

    with bar(description, None, "", bar_format="{desc}: {elapsed}") as shown:
        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
