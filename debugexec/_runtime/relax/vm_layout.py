"""What debugexec knows of the Relax VM that TVM does not promise. tests/remote/test_layout.py pins it.

A library embeds its executable as the module's kind and then its bytes, each after a 64-bit length. The bytes
are a magic number, a version string and the function table, then constants and code that refer to the table by
position. All numbers are little-endian.
"""

import contextlib
import ctypes
import functools
import io
import mmap
import re
import struct
import tarfile
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from debugexec._process import logs
from debugexec._runtime import compat
from debugexec._runtime.compat import Device, Function, Module, Tensor

_KIND = b"relax.Executable" if compat.IS_CLASSIC else b"relax.VMExecutable"
_LENGTH = struct.Struct("<Q")
# The lowest byte is the format's revision.
_MAGIC = _LENGTH.pack(0xD225DE2F4214151D)[1:]
_PACKED_FUNCTION = 0
_NAIVE, _POOLED = 1, 2
_OFFSET_BITS = 48

SHAPE_CONSTRUCTOR = "runtime.ShapeTuple" if compat.IS_CLASSIC else "ffi.Shape"
CAN_REMOVE_INSTRUMENT = not compat.IS_CLASSIC
TIMES_IMPORTED_FUNCTIONS = compat.IS_CLASSIC
"""Whether `time_evaluator` finds a kernel in a module's imports."""
WRAPPER_ENTRY = "debugexec_timed"


def embedded_executable(library: Path) -> bytes | None:
    """Found without loading the library, so it may be for any processor."""
    for contents in _object_files(library):
        marker = _prefixed(_KIND)
        position = 0
        while (position := contents.find(marker, position)) >= 0:
            position += len(marker)
            start = position + _LENGTH.size
            if contents[start + 1 : start + 1 + len(_MAGIC)] == _MAGIC:
                return contents[start : start + _LENGTH.unpack_from(contents, position)[0]]
    return None


def _object_files(library: Path) -> Iterator[bytes | mmap.mmap]:
    if library.suffix != ".tar":
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            yield contents
        return
    with tarfile.open(library) as archive:
        for member in archive:
            if stream := archive.extractfile(member):
                data = stream.read()
                is_source = member.name.endswith((".c", ".cc"))  # an export without LLVM spells the bytes out
                yield bytes(int(x, 16) for x in re.findall(rb"0x([0-9a-f]{1,2})\b", data)) if is_source else data


def _prefixed(data: bytes) -> bytes:
    return _LENGTH.pack(len(data)) + data


def renamed(executable: bytes, rename: Callable[[str], str]) -> bytes:
    """With a new name for each function that the VM looks up outside the executable."""
    stream = io.BytesIO(executable)

    def number() -> int:
        return int(_LENGTH.unpack(stream.read(_LENGTH.size))[0])

    def text() -> bytes:
        return stream.read(number())

    number(), text()
    pieces: list[Any] = []
    copied = 0
    for _ in range(number()):
        (kind,) = struct.unpack("<i", stream.read(4))
        start, name = stream.tell(), text()
        if kind == _PACKED_FUNCTION:
            pieces += [executable[copied:start], _prefixed(rename(name.decode()).encode())]
            copied = stream.tell()
        stream.read(4 * _LENGTH.size)  # its first and last instruction, and its counts of arguments and registers
        for _ in range(number()):
            text()
    return b"".join([*pieces, memoryview(executable)[copied:]])


def load_executable(executable: bytes, lookup: Callable[[str], Function] = compat.global_function) -> Module:
    """`lookup` finds the loader, on the host or in a session."""
    with logs.quiet():
        if not compat.IS_CLASSIC:
            return lookup(f"ffi.Module.load_from_bytes.{_KIND.decode()}")(executable)
        with tempfile.TemporaryDirectory(prefix="debugexec-") as folder:
            path = Path(folder) / "executable"
            path.write_bytes(_prefixed(executable))
            return lookup(f"runtime.module.loadfile_{_KIND.decode()}")(str(path))


@contextlib.contextmanager
def registered(functions: Mapping[str, Function]) -> Iterator[None]:
    """A VM looks its functions up as it starts, and the caller must keep them alive from then on.

    They are held weakly, as classic TVM never frees what was once registered.
    """
    for name, function in functions.items():
        compat._register(name, functools.partial(weakref.proxy(function)))
    try:
        yield
    finally:
        for name in functions:
            compat._registry.remove_global_func(name)


def start_vm(executable: Module, devices: Sequence[Device]) -> Module:
    """As TVM's VirtualMachine class starts it, on the executable's own side of a session."""
    places = [(compat.device_type(device) % compat.SESSION_MASK, compat.device_index(device)) for device in devices]
    return _start(executable, places if places[-1][0] == compat.CPU else [*places, (compat.CPU, 0)], _POOLED)


def start_vm_over_session(executable: Module, devices: Sequence[Device]) -> Module:
    """A VM on the host whose tensors are remote. A pool would outlive it, and hold the session open."""
    places = [(compat.device_type(device), compat.device_index(device)) for device in devices]
    return _start(executable, [*places, (compat.CPU, 0)], _NAIVE)


def _start(executable: Module, places: Sequence[tuple[int, int]], allocator: int) -> Module:
    vm = executable["vm_load_executable"]()
    vm["vm_initialization"](*(number for place in places for number in (*place, allocator)))
    return vm


def remove_instrument(vm: Module) -> None:
    vm["set_instrument"](None if CAN_REMOVE_INSTRUMENT else lambda *_: None)


def wrapper_executable(function: str, arity: int) -> bytes:
    """An executable whose `WRAPPER_ENTRY` does nothing but call `function`."""
    from tvm import relax

    builder = relax.ExecBuilder()
    with builder.function(WRAPPER_ENTRY, num_inputs=arity):
        builder.emit_call(function, args=[builder.r(register) for register in range(arity)], dst=builder.r(arity))
        builder.emit_ret(builder.r(arity))
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder, logs.quiet():
        path = Path(folder) / "executable"
        builder.get().mod.write_to_file(str(path))
        return path.read_bytes()


class _TensorObject(ctypes.Structure):
    """tvm-ffi's object header, followed by DLPack's DLTensor."""

    _fields_ = (
        ("header", ctypes.c_uint64 * 3),
        ("data", ctypes.c_void_p),
        ("device_rank_and_dtype", ctypes.c_int32 * 4),
        ("shape_and_strides", ctypes.c_void_p * 2),
        ("byte_offset", ctypes.c_uint64),
    )


def byte_offset(tensor: Tensor) -> int:
    fields = tensor.handle.contents if compat.IS_CLASSIC else _TensorObject.from_address(tensor.__chandle__())
    return int(fields.byte_offset)


def device_of(tensor: Tensor) -> Device:
    """One that outlives the tensor. Classic TVM's `tensor.device` points into the tensor's own header."""
    device = tensor.device
    return type(device).from_buffer_copy(device) if compat.IS_CLASSIC else device


def remote_address(tensor: Tensor) -> int:
    """As `compat.address`. A remote tensor points at a small record on the host, and that pointer plus a
    view's offset could land on another tensor's record."""
    offset = byte_offset(tensor)
    return ((compat.address(tensor) - offset) << _OFFSET_BITS) + offset
