"""Compiling the hooks, once for each process, with the LLVM inside TVM."""

import ctypes
import functools
import re
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tvm

from debugexec._measure.live.native import clock, hooks, ir, values
from debugexec._measure.live.native.layout import WORD
from debugexec._measure.live.native.vm_internals import UnavailableError, handle, process
from debugexec._measure.peak import cpu
from debugexec._process import logs
from debugexec._runtime import compat


def _fail(handle: ir.Word, args: ir.Word, count: ir.Word, result: ir.Word) -> None:
    ir.give(-1)


_FAIL = ir.compiled(_fail, "__tvm_ffi_fail")
_EXPORTED = {
    "fail": _FAIL,
    **hooks.HOOKS,
    "delete": hooks.delete,
    "synchronise": clock.synchronise,
    "allocate": values.allocate,
}

_compiling = threading.Lock()


@dataclass(frozen=True)
class Code:
    addresses: dict[str, int]
    synchronise: Callable[[int], object]
    allocate: Callable[[int, int], int]
    thread_key: int
    failing: int
    """The address of a function object that TVM made of compiled code which only says that it failed."""


def _write_addresses(handle: ir.Word, args: ir.Word, count: ir.Word, result: ir.Word) -> None:
    table = ir.load(args + WORD)
    for index, function in enumerate(_EXPORTED.values()):
        ir.store(table + index * WORD, function.address())


def code() -> Code:
    """Raises UnavailableError if this TVM has no LLVM, or one that refuses the IR."""
    with _compiling:
        return _compile()


@functools.cache
def _compile() -> Code:
    processor = cpu.identify(tvm.cpu())
    features = "+avx2" if processor and "avx2" in processor.flags else ""
    text = ir.module_text(ir.compiled(_write_addresses, "__tvm_ffi_write_addresses"), features)
    table = (ctypes.c_int64 * len(_EXPORTED))()
    try:
        with tempfile.TemporaryDirectory(prefix="debugexec-") as folder, logs.quiet():
            empty = compat.global_function("codegen.LLVMModuleCreate")("llvm", "empty").inspect_source()
            path = Path(folder) / "hooks.ll"
            path.write_text("\n".join([*re.findall(r"^target .*", empty, re.MULTILINE), text]))
            module = tvm.runtime.load_module(str(path))
            module["write_addresses"](ctypes.addressof(table))
    except (RuntimeError, ValueError, AttributeError, OSError) as error:
        raise UnavailableError("this TVM's LLVM cannot compile the hooks") from error
    # A cache can call its hooks for as long as the process lives, so their code is never freed.
    failing = module["fail"]
    for kept in (module, failing):
        process().TVMFFIObjectIncRef(ctypes.c_void_p(handle(kept)))
    key = ctypes.c_uint()
    if process().pthread_key_create(ctypes.byref(key), None):
        raise UnavailableError("the process has no thread-local key left")
    addresses = dict(zip(_EXPORTED, table, strict=True))
    word = ctypes.c_int64
    synchronise = ctypes.CFUNCTYPE(word, word)(addresses["synchronise"])
    return Code(
        addresses, synchronise, ctypes.CFUNCTYPE(word, word, word)(addresses["allocate"]), key.value, handle(failing)
    )
