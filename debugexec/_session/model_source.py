"""A model as the command line names it, loaded and given its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from debugexec._base import dtypes
from debugexec._base.messages import listing, warn
from debugexec._process import logs, progress, supervisor
from debugexec._session import generated_inputs, input_files
from debugexec._types.build_info import file_sha256
from debugexec._types.run import Provenance
from debugexec.errors import InputError

if TYPE_CHECKING:
    from debugexec._runtime.program import Program

_LIBRARY_SUFFIXES = (".so", ".tar", ".dylib", ".dll", ".o")
_SLOW_LINK_BYTES_PER_S = 1e6
_BUILT_OBJECT_UPLOAD_S = 200.0


@dataclass(frozen=True)
class ModelFile:
    """Plain data, so that it can be sent to a child process. Making one imports no TVM."""

    path: Path
    lib: Path | None = None
    params: Path | None = None
    entry: str | None = None
    device: str | None = None
    """As in "cuda:0". None is the build's own kind of device, or else the CPU."""
    build_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for `build`. `input_shapes` also sizes the inputs that are made up."""

    @property
    def is_graph(self) -> bool:
        return self.path.suffix.lower() == ".json"

    @property
    def is_source(self) -> bool:
        return not self.is_graph and self.path.suffix.lower() not in _LIBRARY_SUFFIXES

    @property
    def needs_torch(self) -> bool:
        return self.path.suffix.lower() == ".pt2"

    def check(self) -> None:
        for path in (self.path, self.lib, self.params):
            if path and not path.is_file():
                raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
        if self.is_graph and not self.lib:
            raise InputError(f"{self.path} is a graph, which needs its kernel library. Add --lib FILE.")
        if self.lib and not self.is_graph:
            raise InputError(f"--lib goes with a graph's .json file, and {self.path} is not one. Leave it out.")
        if not self.is_source and set(self.build_options) - {"input_shapes"}:
            raise InputError(f"{self.path} is compiled already. Leave out --target, --schedule and --no-fuse.")

    def compiled(self) -> tuple[Any, Any]:
        """The `graph` and `lib` for `load_program`; a source model is built first."""
        self.check()
        if not self.is_source:
            return (self.path, self.lib) if self.is_graph else (None, self.path)
        from debugexec._build.build import build

        progress.beat(f"compiling {self.path}", expected_s=None)
        with progress.working(f"compiling {self.path.name}"), logs.quiet():
            return build(self.path, **self.build_options)

    def compiled_files(self, folder: Path) -> tuple[Path | None, Path]:
        """As `compiled`, for other processes to load: a source model is built into `folder`."""
        if not self.is_source:
            return self.compiled()
        from debugexec._build.export import save

        graph, lib = self.compiled()
        with logs.quiet():
            try:
                save(graph, lib, path := folder / "model.so")
            except InputError:  # the host's linker refuses another processor's code, and the device's will not
                save(graph, lib, path := folder / "model.tar")
        return None, path

    def provenance(self, generated: Sequence[str] = (), remote: str | None = None) -> Provenance:
        if self.is_source:  # the build's own description says it
            return Provenance(remote=remote, generated_inputs=tuple(generated))
        paths = {"lib": self.lib, "params": self.params}
        options = {name: str(path.absolute()) for name, path in paths.items() if path}
        return Provenance(str(self.path.absolute()), file_sha256(self.path), options, remote, tuple(generated))


def open_model(model: ModelFile, compiled: tuple[Any, Any] | None = None, session: Any = None) -> "Program":
    """On the local device, or on that of an RPC `session`. The weights are loaded, and the inputs are not."""
    from debugexec._runtime import devices, loading

    graph, lib = compiled or model.compiled()
    progress.beat(supervisor.LOADING, expected_s=None)
    description = loading.describe(graph, lib)
    if session is not None:
        progress.note_remote()
        progress.beat("uploading the model", expected_s=_upload_s(lib, model.params))
    device = devices.choose(model.device, getattr(description, "target", None), session)
    program = loading.load_program(description, lib, device, model.entry)
    if model.params:
        with model.params.open("rb") as file:
            program.inputs.load_params(file, f"The weights in {model.params}")
    progress.beat("reading the inputs", expected_s=None)
    return program


def _upload_s(*sources: Any) -> float:
    paths = [Path(source) for source in sources if isinstance(source, (str, Path))]
    if not paths:
        return _BUILT_OBJECT_UPLOAD_S
    return sum(path.stat().st_size for path in paths if path.is_file()) / _SLOW_LINK_BYTES_PER_S


def _set_inputs(program: "Program", values: dict[Any, Any]) -> None:
    from debugexec._runtime import compat

    if compat.is_remote(program.device):
        nbytes = sum(getattr(value, "nbytes", 0) for value in values.values())
        progress.beat("uploading the inputs", expected_s=nbytes / _SLOW_LINK_BYTES_PER_S)
    program.inputs.set(values)


def feed(program: "Program", model: ModelFile, files: Sequence[str]) -> list[str]:
    """Sets the inputs from `files`. With no file, makes them up and returns their names."""
    inputs = program.inputs
    if files:
        arrays = input_files.match_inputs(input_files.read_inputs(files), inputs.specs)
        try:
            _set_inputs(program, arrays)
            inputs.arguments()
        except InputError as error:
            raise InputError(f"{', '.join(files)}: {error}") from None
        return []
    shapes = model.build_options.get("input_shapes") or {}
    for name in shapes:
        inputs.position(name)
    positions = [position for position in inputs.unset() if not inputs.specs[position].is_weight]
    made = generated_inputs.generate([inputs.specs[position] for position in positions], shapes)
    _set_inputs(program, dict(zip(positions, made, strict=True)))
    inputs.arguments()
    names = [inputs.label(position) for position in positions]
    if names:
        described = (f"{n} {dtypes.describe(a.shape, a.dtype.name)}" for n, a in zip(names, made, strict=True))
        warn(f"No --inputs given, so seeded values were made up for {listing(described)}.")
    return names
