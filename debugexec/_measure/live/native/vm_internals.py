"""Where a VM keeps its executable, its functions and its place in the bytecode. TVM promises none of this.

Nothing here assumes an offset. A tiny VM of our own is run, and its memory is searched for values that we know.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tvm

from debugexec._measure.live.native.layout import ANY, INT, MODULE, WORD
from debugexec._runtime import compat
from debugexec._runtime.relax import vm_layout

_SEARCHED = range(0, 1024, WORD)
_PROBE = "debugexec.live.probe"
_DEVICE_INDEX, _ARGUMENTS = 77, (1234567, 7654321)
# The probe's functions, in the order of its table: the first instruction, the end, and the count of parameters.
_INNER, _OUTER = (0, 3, 1), (3, 7, 2)
_TABLE_LENGTH = 3
# Where a function object may keep the address of a kernel's code.
FUNCTION_STATE = (5 * WORD, 6 * WORD)
_probing = threading.Lock()


class UnavailableError(Exception):
    """The native hooks cannot be used. The message completes "because ..."."""


@dataclass(frozen=True)
class Internals:
    """Offsets in bytes from an object's handle. A vector is the address of its start and then that of its end."""

    executable: int
    pool: int
    frames: int
    pc: int
    devices: int
    function_table: int
    """In the executable."""
    function_bytes: int
    function_span: int

    def executable_of(self, vm: compat.Module) -> compat.Module:
        found: list[compat.Module] = []
        receiver = tvm.runtime.convert(found.append)
        argument, result = (ctypes.c_int64 * 2)(MODULE, word_at(handle(vm) + self.executable)), (ctypes.c_int64 * 2)()
        process().TVMFFIFunctionCall(ctypes.c_void_p(handle(receiver)), argument, 1, result)
        return found.pop()

    def device_of(self, vm: compat.Module) -> compat.Device:
        return tvm.device(*struct.unpack("ii", ctypes.string_at(word_at(handle(vm) + self.devices), WORD)))

    def span_of(self, executable: compat.Module, index: int) -> tuple[int, int]:
        """The first instruction of a function of the executable's table, and its count of parameters."""
        span = word_at(handle(executable) + self.function_table) + index * self.function_bytes + self.function_span
        return word_at(span), word_at(span + 2 * WORD)

    def slot(self, vm: compat.Module, index: int) -> ctypes.c_int64:
        """The VM's own reference to a function of the table."""
        return ctypes.c_int64.from_address(word_at(handle(vm) + self.pool) + index * ANY + WORD)

    def library_of(self, vm: compat.Module, table: Sequence[str]) -> Path | None:
        """The file that holds the kernels, if they were loaded from one."""
        symbols = (symbol_of(self.slot(vm, index).value, name) for index, name in enumerate(table) if "." not in name)
        return next((Path(os.fsdecode(symbol.file)).absolute() for symbol in symbols if symbol), None)

    def is_started(self, vm: compat.Module) -> bool:
        return word_at(handle(vm) + self.devices) != 0

    def is_running(self, vm: compat.Module) -> bool:
        return word_at(handle(vm) + self.frames) != word_at(handle(vm) + self.frames + WORD)


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("at", ctypes.c_void_p),
    )


def symbol_of(function: int, name: str) -> _SymbolInfo | None:
    """For a kernel of a loaded library, the system's record of the code whose address the function object holds."""
    found = _SymbolInfo()
    for offset in FUNCTION_STATE:
        address = word_at(function + offset)
        is_symbol = process().dladdr(ctypes.c_void_p(address), ctypes.byref(found))
        if is_symbol and found.at == address and found.symbol == f"__tvm_ffi_{name}".encode():
            return found
    return None


@functools.cache
def process() -> ctypes.CDLL:
    """The C library and tvm-ffi."""
    functions = ctypes.CDLL(None)
    functions.calloc.restype = ctypes.c_int64
    return functions


def handle(value: compat.Value) -> int:
    return int(value.__chandle__())


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def internals() -> Internals:
    """Raises UnavailableError if any of them is not found."""
    with _probing:
        return _probe()


@functools.cache
def _probe() -> Internals:
    if sys.platform != "linux" or sys.maxsize < 1 << 32 or sys.byteorder != "little" or compat.ERA == "classic":
        raise UnavailableError("the hooks need 64-bit Linux, and TVM 0.26 or later")
    pipe = os.pipe()
    try:
        return _Probe(*pipe).run()
    except (RuntimeError, ValueError, AttributeError, ImportError) as error:
        raise UnavailableError("this TVM cannot build and run a test of its VM") from error
    finally:
        for end in pipe:
            os.close(end)


class _Probe:
    def __init__(self, read_end: int, write_end: int) -> None:
        self._pipe = read_end, write_end
        self._write = process().write
        self._vm = 0
        self._pcs: set[int] = set(_SEARCHED)
        self._frames: set[int] = set(_SEARCHED)

    def run(self) -> Internals:
        callback = tvm.runtime.convert(self._look_around)
        with compat.registered({_PROBE: callback}):
            executable = _probe_executable()
            vm = vm_layout.start_vm(executable, [tvm.cpu(_DEVICE_INDEX)])
        self._vm = handle(vm)
        vm["outer"](*_ARGUMENTS)

        def is_pool(offset: int) -> bool:
            start, nbytes = self._vector(self._vm + offset)
            return nbytes == _TABLE_LENGTH * ANY and self._word(start + ANY + WORD) == handle(callback)

        def is_devices(offset: int) -> bool:
            start, nbytes = self._vector(self._vm + offset)
            return nbytes == WORD and self._word(start) == compat.CPU | _DEVICE_INDEX << 32

        return Internals(
            _first("executable", _SEARCHED, lambda offset: self._word(self._vm + offset) == handle(executable)),
            _first("functions", _SEARCHED, is_pool),
            _first("frames", sorted(self._frames)),
            _first("program counter", sorted(self._pcs)),
            _first("devices", _SEARCHED, is_devices),
            *self._function_table(handle(executable)),
        )

    def _look_around(self, pc: int) -> None:
        """Keeps the offsets that fit what the VM is doing now."""
        depth = 2 if pc < _OUTER[0] else 1

        def is_frames(offset: int) -> bool:
            start, nbytes = self._vector(self._vm + offset)
            registers = self._word(self._word(start) + WORD)
            return (
                nbytes == depth * WORD
                and [self._word(registers + WORD * at) for at in range(4)] == [INT, _ARGUMENTS[0], INT, _ARGUMENTS[1]]
                and (depth == 1 or self._word(self._word(start + WORD)) == _OUTER[0] + 1)
            )

        self._pcs = {offset for offset in self._pcs if self._word(self._vm + offset) == pc}
        self._frames = set(filter(is_frames, self._frames))

    def _function_table(self, executable: int) -> tuple[int, int, int]:
        for offset in _SEARCHED:
            start, nbytes = self._vector(executable + offset)
            if nbytes in _SEARCHED and nbytes % _TABLE_LENGTH == 0:
                size = nbytes // _TABLE_LENGTH
                for span in range(0, size, WORD):
                    places = (start + span, start + 2 * size + span)
                    if [tuple(self._word(at + WORD * n) for n in range(3)) for at in places] == [_INNER, _OUTER]:
                        return offset, size, span
        raise UnavailableError("this TVM's executable keeps its functions in an unknown way")

    def _vector(self, address: int) -> tuple[int, int]:
        return self._word(address), self._word(address + WORD) - self._word(address)

    def _word(self, address: int) -> int:
        """-1 where there is no memory. The system reads it for us, so a wrong guess cannot crash."""
        if self._write(self._pipe[1], ctypes.c_void_p(address), WORD) != WORD:
            return -1
        return int.from_bytes(os.read(self._pipe[0], WORD), "little", signed=True)


def _first(what: str, offsets: Iterable[int], fits: Callable[[int], bool] = lambda _: True) -> int:
    for offset in filter(fits, offsets):
        return offset
    raise UnavailableError(f"this TVM's VM keeps its {what} in an unknown way")


def _probe_executable() -> compat.Module:
    """Each call of the probe passes its own program counter."""
    from tvm import relax

    builder = relax.ExecBuilder()
    with builder.function("inner", num_inputs=_INNER[2]):
        builder.emit_call(_PROBE, args=[builder.imm(0)])
        builder.emit_call(_PROBE, args=[builder.imm(1)])
        builder.emit_ret(builder.r(0))
    with builder.function("outer", num_inputs=_OUTER[2]):
        builder.emit_call(_PROBE, args=[builder.imm(3)])
        builder.emit_call("inner", args=[builder.r(1)], dst=builder.r(2))
        builder.emit_call(_PROBE, args=[builder.imm(5)])
        builder.emit_ret(builder.r(0))
    return builder.get().mod
