"""The child's side of `debugexec run`: it runs the user's script as Python would, and attaches to each new VM.

Neither NumPy nor TVM is imported before the script imports it, as a script may first set variables that they read.
"""

import atexit
import contextlib
import functools
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import threading
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from debugexec._build.names.patching import Patch, Patches
from debugexec._workflows.live.journal import InheritedFile, Journal, Note
from debugexec.errors import InputError

if TYPE_CHECKING:
    from tvm.relax import VirtualMachine

    from debugexec._workflows.live.recorder import Recorder

_VM_MODULES = ("tvm.runtime.vm", "tvm.runtime.relax_vm")


class Job(NamedTuple):
    target: str
    is_module: bool
    arguments: tuple[str, ...]
    watch: bool
    capture: str | None


def run(job: Job, journal_descriptor: int, log_descriptor: int) -> None:
    _Interception(job, Journal(InheritedFile(journal_descriptor)), InheritedFile(log_descriptor)).install()
    try:
        _run_as_main(job)
    except BaseException:
        sys.excepthook = functools.partial(_without_our_frames, sys.excepthook)
        raise


def _run_as_main(job: Job) -> None:
    """In the real `__main__` module, which pickling, multiprocessing and exit handlers all look into."""
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    path = os.path.abspath(job.target)  # noqa: PTH100
    is_package = not job.is_module and pkgutil.get_importer(path) is not None
    sys.argv[:] = ["-m" if job.is_module else job.target, *job.arguments]
    if sys.path[:1] == [""]:
        folder = os.path.dirname(os.path.realpath(path))  # noqa: PTH120
        sys.path[0] = os.path.abspath("") if job.is_module else path if is_package else folder  # noqa: PTH100
    if job.is_module or is_package:
        run_module(job.target if job.is_module else "__main__", job.is_module)
        return
    namespace, loader = vars(sys.modules["__main__"]), importlib.machinery.SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), namespace)


def _without_our_frames(
    show: Callable[..., object], kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    for ours in _each_frame(frames):
        if ours.tb_frame.f_code is _run_as_main.__code__:
            frames = ours.tb_next
    show(kind, error.with_traceback(frames), frames)


def _each_frame(frames: TracebackType | None) -> Iterator[TracebackType]:
    while frames:
        yield frames
        frames = frames.tb_next


class _Interception:
    def __init__(self, job: Job, journal: Journal, log_file: InheritedFile) -> None:
        self._job, self._journal, self._log_file = job, journal, log_file
        self._recorder: Recorder | None = None
        self._watching: contextlib.AbstractContextManager[None] | None = None
        self._process, self._lock = os.getpid(), threading.Lock()

    def install(self) -> None:
        Patches([Patch(module, "VirtualMachine.__init__", self._make_vm) for module in _VM_MODULES]).apply()
        sys.meta_path.insert(0, self)
        os.register_at_fork(after_in_child=self._stop_in_fork)
        atexit.register(self._finish)  # before any handler of the script's, so that it runs after them

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Finds nothing. It starts to watch builds when the script starts to import TVM."""
        if name == "tvm" and self._watching is None:
            from debugexec._build.names.watching import watch_builds

            self._watching = watch_builds()
            self._watching.__enter__()

    def _make_vm(self, original: Callable[..., None], vm: "VirtualMachine", *args: Any, **options: Any) -> None:
        original(vm, *args, **options)
        if os.getpid() != self._process:
            return
        given = dict(zip(("rt_mod", "device"), args, strict=False)) | options
        try:
            self._attach(vm, given["rt_mod"], given["device"])
        except InputError as refusal:
            self._journal.add(Note(f"A VM was not profiled. {refusal}"))
        except Exception as error:  # a bug of ours must not become the script's exception
            self._journal.add(Note(f"A VM was not profiled, because of a bug in debugexec: {error!r}."))

    def _attach(self, vm: "VirtualMachine", built: Any, devices: Any) -> None:
        from debugexec._workflows.live import recorder, wishes

        with self._lock:
            wanted = wishes.parse(self._job.watch, self._job.capture)
            self._recorder = self._recorder or recorder.Recorder(wanted, self._journal, self._log_file)
        executable = built.jit() if hasattr(built, "jit") else getattr(built, "mod", built)
        self._recorder.add(vm, executable, devices[0] if isinstance(devices, (list, tuple)) else devices)

    def _stop_in_fork(self) -> None:
        self._journal.close()
        if self._recorder:
            self._recorder.switch_off()

    def _finish(self) -> None:
        if self._recorder and os.getpid() == self._process:
            self._recorder.finish(detach=False)
