"""Whatever the user passed as `lib`, as a module that runs on this machine."""

import shutil
import tempfile
from pathlib import Path

import tvm

from debugexec._base.messages import cause
from debugexec._base.paths import as_path
from debugexec._process import logs
from debugexec._runtime import compat, library_file
from debugexec._runtime.compat import Library, Module
from debugexec.errors import DeviceError, InputError


def load(lib: Library) -> Module:
    if path := as_path(lib):
        return _load_file(path)
    with logs.quiet():
        if hasattr(lib, "jit"):
            return lib.jit()
    # What relay.build returns, and what relax.build returns in a classic TVM.
    module = lib if compat.is_module(lib) else getattr(lib, "module", None) or getattr(lib, "mod", None)
    if not compat.is_module(module):
        raise _not_a_library(lib)
    return module


def export(lib: Library, folder: Path) -> Path:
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


def _not_a_library(lib: Library) -> InputError:
    return InputError(
        f"lib must be a compiled executable, a runtime module or the path of a library, not "
        f"{type(lib).__name__}. Compile the model first, with debugexec.build() or tvm.compile()."
    )


def mentions_gpu(reason: str) -> bool:
    return any(word in reason.lower() for word in ("cuda", "opencl", "vulkan", "rocm", "metal"))


def _load_file(path: Path) -> Module:
    facts = library_file.inspect(path)
    library_file.require_era(path, facts, compat.ERA, compat.VERSION)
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
