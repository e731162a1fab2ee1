"""Layer names for what a program imports and compiles by itself. Importing this module imports no TVM."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from debugexec._build.build import require_current_tvm
from debugexec._build.foreign import Executable, IRModule, Pass
from debugexec._build.importers.source import Imported
from debugexec._build.names import known_builds
from debugexec._build.names.patching import Patch, Patches
from debugexec._types import BuildInfo, fingerprint
from debugexec.errors import InputError

if TYPE_CHECKING:
    from debugexec._build.names.tracker import NameTracker

Original = Callable[..., Any]


@contextlib.contextmanager
def watch_builds() -> Iterator[None]:
    """Describes every Relax executable that any thread compiles meanwhile, for `description_of`. It may be nested."""
    _watchers.enter()
    try:
        yield
    finally:
        _watchers.leave()


def description_of(module: Executable) -> BuildInfo | None:
    """The best description of a loaded Relax executable: from its build in this process, else from its metadata."""
    from debugexec._build.names.bare import describe_bare

    text = str(module["as_text"]())
    return known_builds.recall(fingerprint(text), module) or describe_bare(module, text)


class _Watch:
    """The wrappers. They go on methods and inner functions, which every alias of a public function still calls."""

    def __init__(self) -> None:
        self._thread = threading.local()
        frontend = "tvm.relax.frontend"
        self.patches = Patches(
            [
                Patch("tvm.ir.transform", "PassContext.__init__", self._make_context),
                Patch("tvm.ir.transform", "Pass.__call__", self._run_pass),
                Patch("tvm.relax.vm_build", "_vmcodegen", self._generate_code),
                Patch("tvm.relax.vm_build", "_vmlink", self._link),
                Patch(f"{frontend}.nn.exporter", "Exporter.build", self._export),
                Patch(f"{frontend}.onnx.onnx_frontend", "ONNXGraphImporter.from_onnx", self._import_onnx),
                Patch(
                    f"{frontend}.torch.exported_program_translator",
                    "ExportedProgramImporter.from_exported_program",
                    self._import_torch,
                ),
            ]
        )

    @functools.cached_property
    def _tracker(self) -> "NameTracker":
        from debugexec._build.names.tracker import NameTracker

        return NameTracker()

    @functools.cached_property
    def _instrument(self) -> Any:
        return self._tracker.instrument()

    def _is_ready(self) -> bool:
        """Whether TVM is new enough, and has been imported to its end."""
        import tvm

        if getattr(tvm.__spec__, "_initializing", False):
            return False
        try:
            require_current_tvm()
        except InputError:
            return False
        return True

    def _make_context(self, original: Original, *args: Any, **options: Any) -> None:
        if not self._is_ready():
            return original(*args, **options)
        call = inspect.signature(original).bind(*args, **options)
        instruments = list(call.arguments.get("instruments") or ())
        if not any(self._instrument.same_as(each) for each in instruments):
            call.arguments["instruments"] = [*instruments, self._instrument]
        return original(*call.args, **call.kwargs)

    def _run_pass(self, original: Original, transform: Pass, *args: Any, **options: Any) -> IRModule:
        """Lends the instrument to a context that has none. Changing a context's instruments would restart them."""
        import tvm

        context = tvm.transform.PassContext.current()
        if len(context.instruments) or not self._is_ready():
            return original(transform, *args, **options)
        context.override_instruments([self._instrument])
        try:
            return original(transform, *args, **options)
        finally:
            context.override_instruments([])

    def _generate_code(self, original: Original, *args: Any, **options: Any) -> IRModule:
        self._thread.lowered = inspect.signature(original).bind(*args, **options).arguments.get("mod")
        return original(*args, **options)

    def _link(self, original: Original, *args: Any, **options: Any) -> Executable:
        lowered = vars(self._thread).pop("lowered", None)
        lib = original(*args, **options)
        if lowered is not None and self._is_ready():
            from debugexec._build.description import describe_build

            with self._tracker.guard():
                target = inspect.signature(original).bind(*args, **options).arguments.get("target")
                known_builds.remember(describe_build(lib, lowered, target or "llvm", self._tracker), lib)
        return lib

    def _export(self, original: Original, exporter: Any, spec: Any, *rest: Any, **options: Any) -> Any:
        describe = None
        if self._is_ready():
            from debugexec._build.importers.nn_module import record_scopes

            with self._tracker.guard():
                describe = record_scopes(exporter, spec)
        exported = original(exporter, spec, *rest, **options)
        if describe:
            with self._tracker.guard():
                self._tracker.start(describe(*exported[:2]))
        return exported

    def _import_onnx(self, original: Original, importer: Any, graph: Any, *rest: Any, **options: Any) -> IRModule:
        from debugexec._build.importers.onnx_model import recording_layers

        layers = None
        with contextlib.ExitStack() as stack:
            if self._is_ready():
                with self._tracker.guard():
                    layers = stack.enter_context(recording_layers(importer, graph))
            module = original(importer, graph, *rest, **options)
        if layers is not None:
            self._tracker.start(Imported(module, layers))
        return module

    def _import_torch(self, original: Original, importer: Any, program: Any, *rest: Any, **options: Any) -> IRModule:
        from debugexec._build.importers.torch_program import record_layers

        layers = None
        if self._is_ready():
            with self._tracker.guard():
                layers = record_layers(importer, program)
        module = original(importer, program, *rest, **options)
        if layers is not None:
            with self._tracker.guard():
                self._tracker.start(Imported(module, layers, emitted=importer.block_builder.get()))
        return module


class _Watchers:
    """Counts those who asked for the one watch."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._watch: _Watch | None = None

    def enter(self) -> None:
        with self._lock:
            self._count += 1
            if self._watch is None:
                self._watch = _Watch()
                self._watch.patches.apply()

    def leave(self) -> None:
        with self._lock:
            self._count -= 1
            if self._watch and not self._count:
                self._watch.patches.undo()
                self._watch = None


_watchers = _Watchers()
