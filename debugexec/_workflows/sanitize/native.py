"""Native code at close range: calls on a poisoned stack, and the runtime's functions as a library sees them."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from ctypes import c_int, c_int64, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np

from debugexec._base import reraised_as
from debugexec._runtime import compat
from debugexec._runtime.compat import Function, Value
from debugexec._workflows.sanitize.guards import PAGE, Fill, poison

ALLOCATE, FREE = "TVMBackendAllocWorkspace", "TVMBackendFreeWorkspace"
LAUNCH, BARRIER = "TVMBackendParallelLaunch", "TVMBackendParallelBarrier"
PROTOTYPES = {
    ALLOCATE: ctypes.CFUNCTYPE(c_void_p, c_int, c_int, c_uint64, c_int, c_int),
    FREE: ctypes.CFUNCTYPE(c_int, c_int, c_int, c_void_p),
    LAUNCH: ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_int),
    BARRIER: ctypes.CFUNCTYPE(c_int, c_int, c_void_p),
}
_CLASSIC_CODES, _CURRENT_CODES = {"int": 0, "tensor": 7}, {"int": 1, "tensor": 70}
_LOADED_SEGMENT = 1
_libc = ctypes.CDLL(None)


class KernelFailure(Exception):
    """A kernel returned an error, as for an assertion of its own."""


class ParallelGroup(ctypes.Structure):
    """What each task of a parallel loop is told."""

    _fields_ = (("barrier", c_void_p), ("tasks", ctypes.c_int32))


# C copies a structure that is passed by value onto the stack. So passing `_Dirt` to any function poisons the stack,
# and `_Spacer`, as an extra argument, moves a function's frame below the part that Python uses between the two calls.
class _Dirt(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * (128 << 10)),)


class _Spacer(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * (16 << 10)),)


_SPACER = _Spacer()
_do_nothing_with = ctypes.CFUNCTYPE(c_int, _Dirt)(("getpagesize", _libc))


@functools.cache
def _dirt(fill: Fill) -> _Dirt:
    return _Dirt.from_buffer_copy(np.tile(poison(fill, "float32", salt=15), ctypes.sizeof(_Dirt) // PAGE).tobytes())


@functools.cache
def _spaced(address: int, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(c_int, *[c_void_p] * count, _Spacer)(address)


def call_on_stack(fill: Fill, address: int, *args: object) -> int:
    """Calls a C function of pointers and integers, whose local variables start as `fill`."""
    function = _spaced(address, len(args))
    _do_nothing_with(_dirt(fill))
    return function(*args, _SPACER)


def run_kernel(function: Function, args: Sequence[Value], stack: Fill) -> None:
    """Raises `KernelFailure`. A kernel that takes more than tensors and integers gets the stack as it is."""
    kinds = ["tensor" if compat.is_tensor(arg) else type(arg).__name__ for arg in args]
    if set(kinds) <= _CURRENT_CODES.keys():
        call = _call_classic if compat.ERA == "classic" else _call_current
        if call(function, args, kinds, stack) == 0:
            return
    with reraised_as(KernelFailure):
        function(*args)  # after a failure too, as this is what turns it into an exception


def _call_current(function: Value, args: Sequence[Value], kinds: Sequence[str], stack: Fill) -> int:
    import tvm_ffi

    values = [arg.__chandle__() if kind == "tensor" else arg for arg, kind in zip(args, kinds, strict=True)]
    words = [word for kind, value in zip(kinds, values, strict=True) for word in (_CURRENT_CODES[kind], value)]
    packed, result = (c_int64 * len(words))(*words), (c_int64 * 2)()
    entry = _address_of(tvm_ffi.LIB.TVMFFIFunctionCall)
    return call_on_stack(stack, entry, function.__chandle__(), packed, len(args), result)


def _call_classic(function: Value, args: Sequence[Value], kinds: Sequence[str], stack: Fill) -> int:
    from tvm._ffi.base import _LIB

    words = [_address_of(arg.handle) if kind == "tensor" else arg for arg, kind in zip(args, kinds, strict=True)]
    values, codes = (c_int64 * len(args))(*words), (c_int * len(args))(*map(_CLASSIC_CODES.__getitem__, kinds))
    result = (c_int64 * 1)(), (c_int * 1)()
    return call_on_stack(stack, _address_of(_LIB.TVMFuncCall), function.handle, values, codes, len(args), *result)


def _address_of(pointer: Value) -> int:
    return ctypes.cast(pointer, c_void_p).value or 0


class _Segment(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        *((name, c_uint64) for name in ("offset", "address", "physical", "size", "size_in_memory", "alignment")),
    )


class _LoadedObject(ctypes.Structure):
    _fields_ = (
        ("base", c_uint64),
        ("name", ctypes.c_char_p),
        ("segments", ctypes.POINTER(_Segment)),
        ("count", ctypes.c_uint16),
    )


class SharedObject(NamedTuple):
    name: str
    """As the loader knows it. The file may be gone."""
    first_segment: range
    """The addresses among which are its symbols' names."""


def shared_objects() -> set[SharedObject]:
    """Those that this process has loaded."""
    found = set()

    @ctypes.CFUNCTYPE(c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, c_void_p)  # type: ignore[untyped-decorator]
    def visit(pointer: "ctypes._Pointer[_LoadedObject]", *_: object) -> int:
        loaded = pointer.contents
        first = next(each for each in loaded.segments[: loaded.count] if each.kind == _LOADED_SEGMENT)
        start = loaded.base + first.address
        found.add(SharedObject(os.fsdecode(loaded.name), range(start, start + first.size)))
        return 0

    _libc.dl_iterate_phdr(visit, None)
    return found


class RuntimePointers:
    """The variables through which a compiled library calls TVM's runtime. It has only those that it uses."""

    def __init__(self, libraries: Collection[SharedObject]) -> None:
        self._pointers: list[tuple[str, c_void_p]] = []
        self.is_bypassed = not libraries
        """Whether calls may go round them, as those of a library for the target "c" do."""
        for library in libraries:
            handle = ctypes.CDLL(library.name, os.RTLD_NOLOAD)
            names = [name for name in PROTOTYPES if hasattr(handle, f"__{name}")]
            self._pointers += [(name, c_void_p.in_dll(handle, f"__{name}")) for name in names]
            symbols = ctypes.string_at(library.first_segment.start, len(library.first_segment))
            self.is_bypassed |= any(f"\0{name}\0".encode() in symbols for name in (ALLOCATE, LAUNCH))

    @contextlib.contextmanager
    def redirected(self, callbacks: Mapping[str, object]) -> Iterator[None]:
        """`callbacks` are made with `PROTOTYPES`."""
        originals = [pointer.value for _, pointer in self._pointers]
        for name, pointer in self._pointers:
            pointer.value = _address_of(callbacks[name])
        try:
            yield
        finally:
            for (_, pointer), original in zip(self._pointers, originals, strict=True):
                pointer.value = original
