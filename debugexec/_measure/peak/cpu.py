"""What a processor is, from its /proc/cpuinfo: this machine's, or an RPC server's."""

import functools
import gc
import json
import os
import platform
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._process import logs
from debugexec._runtime import compat, library
from debugexec._runtime.remote.connection import RpcSession

_CPUINFO_BYTES = 1 << 20
# The server's own download sizes a file by seeking, which /proc does not allow. This kernel is
# compiled for the bare architecture, so it has no instruction that the processor could lack.
_READ_CPUINFO = f"""
@T.prim_func(s_tir=True)
def read_cpuinfo(text: T.Buffer(({_CPUINFO_BYTES},), "uint8")):
    file = T.alloc_buffer((1,), "int32", scope="local")
    filled = T.alloc_buffer((1,), "int32", scope="local")
    file[0] = T.call_extern("int32", "open", "/proc/cpuinfo", 0)
    filled[0] = 0
    for _ in range({_CPUINFO_BYTES // 4096}):
        filled[0] += T.max(T.call_extern("int32", "read", file[0], T.address_of(text[filled[0]]), SIZE(4096)), 0)
    T.call_extern("int32", "close", file[0])
"""
_remote_processors: "weakref.WeakKeyDictionary[RpcSession, Processor | None]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Processor:
    name: str
    cores: int | None
    flags: frozenset[str]
    cache_bytes: int = 0
    """Of the last cache; 0 where it is not told."""
    triple: str | None = None
    """None for this machine."""


def parse_cpuinfo(text: str, fallback_name: str, triple: str | None = None) -> Processor:
    pairs = [(key.strip(), value.strip()) for key, _, value in (line.partition(":") for line in text.splitlines())]
    fields = dict(reversed(pairs))
    # Cores may differ, and a thread can land on any of them.
    flag_sets = [frozenset(value.split()) for key, value in pairs if key in ("flags", "Features")]
    kilobytes = fields.get("cache size", "").removesuffix(" KB")
    return Processor(
        fields.get("model name") or fields.get("Model") or fields.get("Hardware") or fallback_name,
        sum(key == "processor" for key, _ in pairs) or None,
        frozenset.intersection(*flag_sets) if flag_sets else frozenset(),
        int(kilobytes) << 10 if kilobytes.isdecimal() else 0,
        triple,
    )


def identify(device: compat.Device, target: str | None = None) -> Processor | None:
    """None for an accelerator, and for a server that cannot be asked. `target` is a build's, as JSON."""
    if compat.device_kind(device) != compat.CPU:
        return None
    if not compat.is_remote(device):
        return _host()
    try:
        session = device._rpc_sess
        if session not in _remote_processors:
            _remote_processors[session] = None
            _remote_processors[session] = _ask_server(device, _server_triple(session, target))
        return _remote_processors[session]
    except Exception:  # no LLVM here, no linker there, or not Linux
        return None


@functools.cache
def _host() -> Processor:
    try:
        text = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        text = ""
    found = parse_cpuinfo(text, platform.processor() or platform.machine())
    return Processor(found.name, os.cpu_count(), found.flags, found.cache_bytes)


def host_triple() -> str:
    from tvm.target import codegen

    return str(codegen.llvm_get_system_triple())


def _server_triple(session: RpcSession, target: str | None) -> str:
    """A wrong guess is harmless: the server refuses to load another architecture's code."""
    config = json.loads(target) if target else {}
    if triple := config.get("mtriple"):
        return str(triple)
    try:
        return str(session.get_function("target.llvm_get_system_triple")())
    except Exception:  # only a runtime
        return host_triple()


def bare_target(triple: str) -> dict[str, Any]:
    config = {"kind": "llvm", "mtriple": triple}
    return config | {"mfloat-abi": "hard"} if triple.endswith("hf") else config


def _ask_server(device: compat.Device, triple: str) -> Processor:
    size_type = "T.uint64" if "64" in triple.partition("-")[0] else "T.uint32"
    module = load_kernels(_READ_CPUINFO.replace("SIZE", size_type), bare_target(triple), device)
    text = compat.empty((_CPUINFO_BYTES,), "uint8", device).copyfrom(np.zeros(_CPUINFO_BYTES, np.uint8))
    module["read_cpuinfo"](text)
    return parse_cpuinfo(text.numpy().tobytes().rstrip(b"\0").decode(errors="replace"), triple, triple)


def load_kernels(functions: str, target: dict[str, Any], device: compat.Device) -> compat.Module:
    """Compiles TVMScript functions, and loads them where the device is."""
    import tvm
    from tvm.script import ir, tirx

    source = "@I.ir_module\nclass Module:" + functions.replace("\n", "\n    ")
    with logs.quiet():
        module = tvm.tirx.build(tvm.script.from_source(source, {"I": ir, "T": tirx}), tvm.target.Target(target))
    if not compat.is_remote(device):
        return module
    gc.collect()  # TVM's parser leaves its callers' frames in a cycle, which would hold the session open
    with library.as_file(module) as path:
        return library.upload(path, library.session_of(device))
