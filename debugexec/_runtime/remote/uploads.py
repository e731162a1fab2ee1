"""Whatever the user passed as `lib`, as a module on a remote device. The host never loads it."""

import contextlib
import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from debugexec._base.messages import cause
from debugexec._base.paths import as_path
from debugexec._runtime import compat, library, library_file
from debugexec._runtime.compat import Device, Library, Module
from debugexec._runtime.remote import connection
from debugexec._runtime.remote.connection import RpcSession
from debugexec.errors import DeviceError, InputError


def session_of(device: Device) -> RpcSession:
    session = getattr(device, "_rpc_sess", None)
    if session is None:
        raise InputError("This remote device does not say which session it is of. Pass remote.cpu() or the like.")
    return session


def is_uploaded(lib: Library) -> bool:
    return compat.is_module(lib) and compat.module_kind(lib) == "rpc"


@contextlib.contextmanager
def as_file(lib: Library) -> Iterator[Path]:
    if path := as_path(lib):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder:
        yield library.export(lib, Path(folder))


def upload(path: Path, session: RpcSession) -> Module:
    facts = library_file.inspect(path)
    library_file.require_era(path, facts, compat.ERA, compat.VERSION)
    if path.suffix == ".tar":
        _require_whole_archive(path)
    # A server returns old or broken code for a name that it has loaded before.
    name = f"debugexec-{os.urandom(8).hex()}{path.suffix}"
    try:
        with connection.reporting_loss():
            session.upload(bytearray(path.read_bytes()), name)
            return session.load_module(name)
    except DeviceError:
        raise
    except Exception as error:
        raise _load_error(path, facts, cause(error)) from None
    finally:
        with contextlib.suppress(Exception):  # the server clears its folder anyway when the session ends
            session.remove(name)


def _require_whole_archive(path: Path) -> None:
    try:
        with tarfile.open(path) as archive:
            archive.getmembers()
    except (tarfile.TarError, EOFError, OSError):
        raise InputError(f"{path} is cut short or no archive. Export it again.") from None


def _load_error(path: Path, facts: library_file.LibraryFacts | None, reason: str) -> Exception:
    if library.mentions_gpu(reason):
        return DeviceError(f"{path} needs a GPU runtime that the remote device lacks ({reason}). Install its driver.")
    if facts:
        fix = f"It is for {facts.machine} and TVM {compat.VERSION}: the device must match both."
    else:
        fix = "The device links it, so it needs a C++ compiler and code for its own processor."
    return InputError(f"The remote device cannot load {path}: {reason}. {fix}")
