"""Memory between inaccessible pages, and a signal handler that notes an access to those and lets the kernel go on."""

import contextlib
import ctypes
import functools
import mmap
import signal
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from debugexec._base import Array, dtypes

Fill = Literal["zero", "low", "high"]
PAGE = mmap.PAGESIZE
ALIGNMENT = 64
"""What a kernel may assume of a pointer. So up to 63 bytes lie between a buffer's end and the guard."""

_NO_ACCESS, _READ, _READ_WRITE = 0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
# Guards cost only address space. A wide one catches an index that is far off, and tells whose it is.
_GUARD_SIZES = (1 << 36, 1 << 28, 1 << 20)
_SLOTS_WITH_WIDE_GUARDS = 128
# A kernel that touches more of a guard is not going to stop, and the system limits a process's mappings.
_MOST_OPENED_PAGES = 4096
_MINUS_INFINITY = {"float16": 0xFC00, "bfloat16": 0xFF80, "float32": 0xFF800000, "float64": 0xFFF << 52}
_SA_SIGINFO = 4
_WRITABLE_BUFFER = 0x200
_FAULT_ADDRESS_OFFSET = 16  # in siginfo_t
_MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class Stray(NamedTuple):
    """An access outside a buffer."""

    offset: int
    """In bytes from the buffer's start."""
    is_write: bool


@functools.cache
def poison(fill: Fill, dtype: str, salt: int = 0) -> Array:
    """A page of bytes. "low" wins any minimum and survives a product with zero, and "high" wins any maximum.

    Buffers differ in their `salt`, so that poison which was copied from one to another shows as a write.
    """
    element, bits, _ = dtypes.split(dtype)
    if fill == "zero" or element == "bool":
        return np.full(PAGE, fill == "high", np.uint8)
    if fill == "low" and element in _MINUS_INFINITY:
        return np.full(PAGE * 8 // bits, _MINUS_INFINITY[element], f"uint{bits}").view(np.uint8)
    if element.startswith("uint"):
        return np.full(PAGE, 0xFB - salt % 16 if fill == "high" else 0, np.uint8)
    return np.full(PAGE, 0x7B - salt % 16 if fill == "high" else 0x84, np.uint8)


def bytes_at(address: int, nbytes: int) -> Array:
    if not nbytes:
        return np.empty(0, np.uint8)
    return np.frombuffer(_memory_view(address, nbytes, _WRITABLE_BUFFER), np.uint8)


def _protect(address: int, nbytes: int, access: int) -> None:
    if nbytes and _libc.mprotect(address, nbytes, access):
        raise MemoryError


def _rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step


class Slot:
    """Holds one buffer at a time, in a window of whole pages between two guards."""

    def __init__(self, nbytes: int, is_wide: bool) -> None:
        for guard in _GUARD_SIZES[not is_wide :]:
            self.capacity = _rounded_up(max(nbytes, guard), PAGE)
            size = self.capacity + 2 * guard
            lowest = _libc.mmap(None, size, _NO_ACCESS, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
            if lowest != _MAP_FAILED:
                break
        else:
            raise MemoryError
        self.span = range(lowest, lowest + size)
        self.start = self._base = lowest + guard
        self.contents = self._window = bytes_at(self._base, 0)
        self.is_writable = True
        self.was_stored_to = False
        self._margin = poison("zero", "uint8")
        self._tail = self._margin[:0]
        self._opened: dict[int, int] = {}
        """The access that each touched page of the guards has by now."""
        self._faults: dict[int, bool] = {}
        """By address, whether it was a write."""

    def place(self, nbytes: int, at_end: bool, margin: Array, misalignment: int = 0) -> None:
        """Opens a window with the buffer against its upper or lower guard. `margin` fills all that is around it."""
        for page in self._opened:
            _protect(page, PAGE, _NO_ACCESS)
        needed = _rounded_up(misalignment + nbytes, ALIGNMENT)
        size = _rounded_up(needed, PAGE)
        if size != self._window.size or not self.is_writable:
            _protect(self._base + size, max(self._window.size - size, 0), _NO_ACCESS)
            _protect(self._base, size, _READ_WRITE)
            self._window = bytes_at(self._base, size)
        offset = misalignment + (size - needed if at_end else 0)
        self.start, self.contents = self._base + offset, self._window[offset : offset + nbytes]
        self._margin, self._opened, self._faults = margin, {}, {}
        self._tail = margin[PAGE - (size - offset - nbytes) :]
        self._window[:offset], self._window[offset + nbytes :] = margin[:offset], self._tail
        self.is_writable, self.was_stored_to = True, False

    def fill(self, page: Array) -> None:
        whole = self.contents.size // PAGE * PAGE
        self.contents[:whole].reshape(-1, PAGE)[:] = page
        self.contents[whole:] = page[: self.contents.size - whole]

    def fill_just_beyond(self, page: Array, nbytes: int) -> None:
        """Changes the margin's first bytes after the buffer, as far as the window has them."""
        self._tail = self._tail.copy()
        self._tail[:nbytes] = page[: min(nbytes, self._tail.size)]
        self._window[self._window.size - self._tail.size :] = self._tail

    def make_read_only(self) -> None:
        _protect(self._base, self._window.size, _READ)
        self.is_writable = False

    def admit(self, address: int) -> bool:
        """Notes a fault and makes the page accessible. False where the kernel cannot go on."""
        page = address - address % PAGE
        if self._base <= address < self._base + self._window.size:
            if self.is_writable:
                return False
            _protect(self._base, self._window.size, _READ_WRITE)
            self.is_writable = self.was_stored_to = True
            if not 0 <= address - self.start < self.contents.size:
                self._faults[address], self.was_stored_to = True, False
            return True
        access = self._opened.get(page)
        if access == _READ_WRITE or len(self._opened) >= _MOST_OPENED_PAGES:
            return False
        # A page opens for reading first. A second fault in it is then a write, on any processor.
        _protect(page, PAGE, _READ_WRITE)
        if access is None:
            bytes_at(page, PAGE)[:] = self._margin
            _protect(page, PAGE, _READ)
        self._opened[page] = _READ if access is None else _READ_WRITE
        self._faults[address] = access is not None
        return True

    def strays(self) -> list[Stray]:
        """The accesses that faulted, and the first and last byte that changed in each piece of the margin."""
        found = [Stray(address - self.start, is_write) for address, is_write in self._faults.items()]
        pieces = [(self._base, self._margin[: self.start - self._base]), (self.start + self.contents.size, self._tail)]
        pieces += [(page, self._margin) for page, access in self._opened.items() if access == _READ_WRITE]
        for address, expected in pieces:
            if ctypes.string_at(address, expected.size) != expected.tobytes():
                changed = np.flatnonzero(bytes_at(address, expected.size) != expected)
                found += [Stray(address + int(changed[end]) - self.start, True) for end in (0, -1)]
        return found


class Slots:
    """Lends out slots, and handles the faults in them. Slots are reused, as fresh pages cost more than a copy."""

    def __init__(self) -> None:
        self._free: list[Slot] = []
        self._lent: list[Slot] = []
        self._on_fatal: Callable[[], None] = lambda: None
        self._action = _SignalAction(_Handler(self._handle), flags=_SA_SIGINFO)
        self._previous = _SignalAction()

    def take(self, nbytes: int) -> Slot:
        nbytes += 2 * ALIGNMENT
        if slot := next((slot for slot in reversed(self._free) if slot.capacity >= nbytes), None):
            self._free.remove(slot)
        else:
            slot = Slot(nbytes, len(self._lent) < _SLOTS_WITH_WIDE_GUARDS)
        self._lent.append(slot)
        return slot

    def give_back(self, slot: Slot) -> None:
        self._lent.remove(slot)
        self._free.append(slot)

    @contextlib.contextmanager
    def handling_faults(self, on_fatal: Callable[[], None]) -> Iterator[None]:
        """A fault that no slot admits calls `on_fatal`, and then ends the process as it would have."""
        self._on_fatal = on_fatal
        _libc.sigaction(signal.SIGSEGV, ctypes.byref(self._action), ctypes.byref(self._previous))
        try:
            yield
        finally:
            self._restore_handler()

    def _restore_handler(self) -> None:
        _libc.sigaction(signal.SIGSEGV, ctypes.byref(self._previous), None)

    def _handle(self, _number: int, information: int, _context: int) -> None:
        # Python may run here, as the signal comes from a kernel's own instruction and interrupts nothing else.
        is_admitted = False
        try:
            address = ctypes.c_size_t.from_address(information + _FAULT_ADDRESS_OFFSET).value
            is_admitted = any(slot.admit(address) for slot in self._lent if address in slot.span)
        finally:
            if not is_admitted:
                self._restore_handler()
                self._on_fatal()
