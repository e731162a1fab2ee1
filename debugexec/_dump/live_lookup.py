"""Telling a live run from an ordinary one, without the cost of importing what reads it."""

from pathlib import Path

from debugexec._dump.dump import Dump
from debugexec._dump.reader import DumpSource, find_runs

_MARKS = ("live.json", "live-calls.npy")


def live_folder(source: DumpSource) -> Path | None:
    """The folder of the live run, or of the one route, that `source` means. None for any other run."""
    folder = source.path if isinstance(source, Dump) else find_runs(Path(source))[-1]
    return folder if any((folder / name).exists() for name in _MARKS) else None
