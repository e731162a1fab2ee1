"""Arrays kept on disk, so that memory follows the largest tensor and not their sum."""

import os
import tempfile
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from debugexec._base import reraised_as
from debugexec._workflows.check.references.framework import Value
from debugexec.errors import DumpError

_SMALLEST_BYTES = 256


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _OnDisk(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Spill:
    """Values by key. The file has no name, so not even SIGKILL leaves it behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives until close()
        self._entries: dict[Hashable, Value] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def __setitem__(self, key: Hashable, value: Value) -> None:
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.nbytes < _SMALLEST_BYTES:
            self._entries[key] = value.copy() if isinstance(value, np.ndarray) else value
            return
        with reraised_as(
            DumpError,
            f"Cannot keep the reference's tensors in {tempfile.gettempdir()}: ",
            ". Free some space, or set TMPDIR to another folder.",
            OSError,
        ):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            self._file.flush()
        self._entries[key] = _OnDisk(offset, value.shape, value.dtype)

    def __getitem__(self, key: Hashable) -> Value:
        entry = self._entries[key]
        if not isinstance(entry, _OnDisk):
            return entry
        array = np.empty(entry.shape, entry.dtype)
        self._file.seek(entry.offset)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def layout(self, key: Hashable) -> Layout | None:
        """None for what is no array of numbers."""
        entry = self._entries.get(key)
        if isinstance(entry, (_OnDisk, np.ndarray)) and not entry.dtype.hasobject:
            return Layout(entry.shape, entry.dtype)
        return None

    def close(self) -> None:
        self._file.close()
