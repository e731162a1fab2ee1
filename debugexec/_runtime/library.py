"""Whatever the user passed as `lib`, as a module on this machine or on a remote device."""

import contextlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tvm

from debugexec._base import as_path, cause, reraised_as
from debugexec._process import logs
from debugexec._runtime import compat, library_file
from debugexec._runtime.remote import connection
from debugexec.errors import DeviceError, InputError


def load(lib: compat.Library) -> compat.Module:
    if path := as_path(lib):
        return _load_file(path)
    if hasattr(lib, "jit"):
        with logs.quiet(), reraised_as(InputError, "The executable cannot be loaded: "):
            return lib.jit()
    # What relay.build returns, and what relax.build returns in a classic TVM.
    module = lib if compat.is_module(lib) else getattr(lib, "module", None) or getattr(lib, "mod", None)
    if not compat.is_module(module):
        raise _not_a_library(lib)
    return module


def export(lib: compat.Library, folder: Path) -> Path:
    """A shared library; or, where the host's linker refuses the code, its objects for the device to link."""
    if not hasattr(lib, "export_library"):
        raise _not_a_library(lib)
    for path in (folder / "model.so", folder / "model.tar"):
        try:
            with logs.quiet():
                lib.export_library(str(path))
            return path
        except Exception as error:
            reason = cause(error)
    raise InputError(
        f"This module cannot be exported for another process or device ({reason}). "
        "If it was loaded from a file, pass that file's path."
    )


def _not_a_library(lib: compat.Library) -> InputError:
    return InputError(
        f"lib must be a compiled executable, a runtime module or the path of a library, not "
        f"{type(lib).__name__}. Compile the model first, with debugexec.build() or tvm.compile()."
    )


def mentions_gpu(reason: str) -> bool:
    return any(word in reason.lower() for word in ("cuda", "opencl", "vulkan", "rocm", "metal"))


def _load_file(path: Path) -> compat.Module:
    facts = library_file.inspect_for(path, compat.ERA, compat.VERSION)
    host = library_file.host_machine()
    if facts and host and facts.machine != host:
        raise InputError(
            f"{path} was built for {facts.machine}, and this processor is {host}. "
            "Run it on its device with --rpc, or build it for this machine."
        )
    # The loader hands back old code for a path that it has seen, so each load gets a new one.
    with tempfile.TemporaryDirectory(prefix="debugexec-", ignore_cleanup_errors=True) as folder, logs.quiet():
        try:
            return tvm.runtime.load_module(str(shutil.copyfile(path, Path(folder) / f"model{path.suffix}")))
        except Exception as error:
            reason = cause(error).replace(f"{folder}/model{path.suffix}", str(path))
            if mentions_gpu(cause(error)):
                raise DeviceError(
                    f"{path} needs a GPU runtime that this machine lacks ({reason}). "
                    "Install the driver, or run it on its device with --rpc."
                ) from None
            raise InputError(f"{path} cannot be loaded: {reason}. Export it again with this TVM.") from None


def session_of(device: compat.Device) -> connection.RpcSession:
    session = getattr(device, "_rpc_sess", None)
    if session is None:
        raise InputError("This remote device does not say which session it is of. Pass remote.cpu() or the like.")
    return session


def is_uploaded(lib: compat.Library) -> bool:
    return compat.is_module(lib) and compat.module_kind(lib) == "rpc"


@contextlib.contextmanager
def as_file(lib: compat.Library) -> Iterator[Path]:
    if path := as_path(lib):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder:
        yield export(lib, Path(folder))


def upload(path: Path, session: connection.RpcSession) -> compat.Module:
    facts = library_file.inspect_for(path, compat.ERA, compat.VERSION)
    if path.suffix == ".tar":
        with (
            reraised_as(InputError, f"{path} is cut short or no archive (", "). Export it again."),
            tarfile.open(path) as tar,
        ):
            tar.getmembers()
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


def _load_error(path: Path, facts: library_file.LibraryFacts | None, reason: str) -> Exception:
    if mentions_gpu(reason):
        return DeviceError(f"{path} needs a GPU runtime that the remote device lacks ({reason}). Install its driver.")
    if facts:
        fix = f"It is for {facts.machine} and TVM {compat.VERSION}: the device must match both."
    else:
        fix = "The device links it, so it needs a C++ compiler and code for its own processor."
    return InputError(f"The remote device cannot load {path}: {reason}. {fix}")
