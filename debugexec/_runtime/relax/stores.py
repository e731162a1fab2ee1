"""Seeing which tensors a kernel stores to, even where it stores the values that they held.

The kernel gets copy-on-write copies, and Linux says which of their pages it had to copy.
"""

import functools
import mmap
import os
from pathlib import Path

import numpy as np

from debugexec._runtime import compat, devices, tensors
from debugexec._runtime.compat import Tensor

_PAGE_MAP = Path("/proc/self/pagemap")
# Bits of a page's entry there. A page that was stored to no longer belongs to its file.
_IN_USE = np.uint64(0b11 << 62)
_OF_A_FILE = np.uint64(1 << 61)
_ENTRY_BYTES = 8
# A kernel that reads just outside a tensor does not crash on the heap, so it must not crash here.
_MARGIN = mmap.PAGESIZE


class TracedCopy:
    """A copy of a local CPU tensor. Making one raises OSError where the system has no room for it."""

    def __init__(self, tensor: Tensor) -> None:
        nbytes = compat.storage_bytes(compat.shape_of(tensor), compat.dtype_of(tensor))
        with os.fdopen(os.memfd_create("debugexec"), "r+b") as file:
            file.truncate(nbytes + 2 * _MARGIN)
            file.seek(_MARGIN)
            file.write(tensors.host_bytes(tensor).data)
            file.flush()
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._bytes = np.frombuffer(pages, np.uint8, nbytes, _MARGIN)
        self._bytes[:: mmap.PAGESIZE].max()  # maps the pages now, and not while the kernel is timed
        self._memory = tensors.sharing(self._bytes)

    def shaped_like(self, tensor: Tensor) -> Tensor:
        return compat.view(self._memory, compat.shape_of(tensor), compat.dtype_of(tensor))

    def was_stored_to(self) -> bool:
        first, count = self._bytes.ctypes.data // mmap.PAGESIZE, -(-self._bytes.size // mmap.PAGESIZE)
        with _PAGE_MAP.open("rb", buffering=0) as file:
            entries = np.frombuffer(os.pread(file.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES), np.uint64)
        return bool(np.any(((entries & _IN_USE) != 0) & ((entries & _OF_A_FILE) == 0)))


@functools.cache
def can_trace() -> bool:
    """Whether this system tells a page that was stored to from one that was only read."""
    if not hasattr(os, "memfd_create"):
        return False
    zero = tensors.upload(np.zeros(1, np.uint8), devices.choose("cpu"))
    try:
        read, stored = TracedCopy(zero), TracedCopy(zero)
        zero.copyto(stored.shaped_like(zero))
        return stored.was_stored_to() and not read.was_stored_to()
    except OSError:
        return False
