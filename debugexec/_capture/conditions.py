"""What a run's figures depend on, gathered for its dump."""

import functools
import os
import platform
from datetime import datetime, timezone
from pathlib import Path

from debugexec._frontends.targets import unused_vector_features
from debugexec._model.run import Conditions, Provenance
from debugexec._runtime import compat
from debugexec._runtime.program import Program
from debugexec._version import VERSION


def gather(program: Program, provenance: Provenance, tensors: str) -> Conditions:
    info, local = program.info, program.is_local_cpu
    if provenance.model is None and info:
        model, digest, options = info.source, info.source_sha256, info.options
    else:
        model, digest, options = provenance.model, provenance.model_sha256, provenance.load_options
    processor, flags = _host_cpu()
    remote = compat.is_remote(program.device)
    unnamed = "Build with debugexec to get them." if program.kind == "relax" else "Classic graph JSON has none."
    return Conditions(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        debugexec_version=VERSION,
        tvm_version=compat.VERSION,
        kind=program.kind,
        model=model,
        model_sha256=digest,
        load_options=options if model else None,
        entry=program.entry,
        target=info.target if info else None,
        fused=info.fused if info else None,
        device=compat.device_label(program.device),
        remote=provenance.remote or ("an RPC server" if remote else None),
        processor=processor if local else _device_name(program.device),
        cores=os.cpu_count() if local else None,
        threads=thread_count(program.device),
        unused_vector_features=_unused_features(info.target, flags) if info and local else (),
        tensors=tensors,
        generated_inputs=provenance.generated_inputs,
        names_note=info.names_note if info else unnamed,
    )


def thread_count(device: compat.Device) -> int | None:
    if compat.device_type(device) % compat.SESSION_MASK != compat.CPU:
        return None
    try:
        lookup = device._rpc_sess.get_function if compat.is_remote(device) else compat.global_function
        return int(lookup("runtime.NumThreads")())
    except (AttributeError, ValueError):  # a minimal runtime has no thread pool to ask
        return None


def _device_name(device: compat.Device) -> str | None:
    try:
        return str(device.device_name or "") or None
    except Exception:  # not every driver answers
        return None


@functools.cache
def _unused_features(target: str, flags: frozenset[str]) -> tuple[str, ...]:
    return unused_vector_features(target, set(flags))


@functools.cache
def _host_cpu() -> tuple[str, frozenset[str]]:
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:
        lines = []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = fields.get("model name") or platform.processor() or platform.machine()
    return name, frozenset((fields.get("flags") or fields.get("Features") or "").split())
