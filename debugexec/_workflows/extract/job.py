"""One node of a dump as a folder that reruns its kernel on stock TVM."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from debugexec._base import as_path, listing, warn
from debugexec._build.importers.onnx_model import model_sha256
from debugexec._build.options import BuildOptions
from debugexec._dump.dump import Dump, contents, find_node
from debugexec._dump.reader import DumpSource, as_dump, open_dump
from debugexec._process.supervisor import supervise
from debugexec._session.model_source import ModelSource
from debugexec._types import Node, Provenance, file_sha256
from debugexec._workflows.extract import SCRIPT
from debugexec.errors import InputError


def extract(dump: DumpSource, node: int | str, out: str | os.PathLike[str], *, model: object = None) -> Path:
    """Writes a node's real arguments, its kernel and a script that reruns it, and returns the script's path.

    This loads the model that the dump names and runs its code. `model` stands in for it: a file, a module
    from `create`, or `(graph, lib)`.
    """
    opened = as_dump(dump)
    wanted = _choose_node(opened, node)
    with _publishing(Path(out)) as draft:
        is_file = model is None or as_path(model)
        _extract(opened.path, wanted, draft, _locate(opened, as_path(model or None)) if is_file else model)
    return Path(out) / SCRIPT


def extract_supervised(dump: Path, node: str, out: Path, timeout: float | None, *files: Path | None) -> Path:
    """As `extract`, in a child process. `files` are the model, the library and the weights, where they were given."""
    opened = open_dump(dump)
    wanted = _choose_node(opened, node)
    with _publishing(out) as draft:
        model = _locate(opened, *files)
        supervise(_extract, opened.path, wanted, draft, model, timeout=timeout, needs_torch=model.needs_torch)
    return out / SCRIPT


def _choose_node(dump: Dump, key: int | str) -> Node:
    """The node that crashed is not among those that ran."""
    failure = contents(dump).run.failure
    crashed = failure and failure.node
    unlisted = [crashed] if crashed and all(node.index != crashed.index for node in dump.nodes) else []
    return find_node([*dump.nodes, *unlisted], key)


def _locate(dump: Dump, given: Path | None, lib: Path | None = None, params: Path | None = None) -> ModelSource:
    conditions = dump.conditions
    recorded = Path(conditions.model) if conditions.model else None
    path = given or recorded
    if path is None:
        raise InputError(
            f"{dump.path} does not name a model file, and a dump holds no kernels. Give the model with "
            "--model FILE, or from Python as model=module or model=(graph, lib)."
        )
    if not path.is_file():
        raise InputError(f"The model {path} is not there. Say where it is with --model FILE (model=).")
    # A file of another kind, such as the library saved from an ONNX build, is checked node by node instead.
    same_kind = recorded is not None and path.suffix.lower() == recorded.suffix.lower()
    if same_kind and conditions.model_sha256 not in (None, model_sha256(path)):
        raise InputError(
            f"{path} has changed since {dump.path} was made. Give the original with --model FILE (model=), "
            "or profile the model again."
        )
    options = (conditions.load_options or {}) if same_kind else {}

    def companion(name: str) -> Path | None:
        if not options.get(name):
            return None
        original = Path(str(options[name]))
        moved_along = path.with_name(original.name)
        return moved_along if given and moved_along.is_file() else original

    lib, params = lib or companion("lib"), params or companion("params")
    file = ModelSource.parse(path, lib=lib, params=params, entry=conditions.entry, device=conditions.device)
    if file.is_source:
        record = conditions.load_options if same_kind else {"fuse": conditions.fused}
        file = replace(file, options=BuildOptions.from_record(record, conditions.target))
        if file.options != file.options.repeatable:
            raise InputError(
                f"{path} was built with passes of your own, which a dump cannot repeat. Give the saved library "
                "with --model FILE, or from Python pass model=module or model=(graph, lib)."
            )
    file.check()
    files = " and ".join(str(each) for each in (path, lib) if each)
    warn(f"Loading {files} and running its code, to get the node's arguments.")
    return file


def _extract(dump: Path, node: Node, folder: Path, model: object) -> None:
    """`model` is a module from `create`, or whatever else `ModelSource` parses."""
    from debugexec._session.session import Session, session_of
    from debugexec._workflows.extract.node_files import write_node

    opened = open_dump(dump)
    if session := session_of(model):
        library = _library_file(session.provenance)
    else:
        source = ModelSource.parse(model, entry=opened.conditions.entry, device=opened.conditions.device or "cpu")
        if source.is_source and source.path is None:
            raise InputError("model must be a file, a module from create() or (graph, lib), not a source in memory.")
        session, library = Session.open(source), source.lib_path
    with session.exclusive():
        session.require_stateless()
        write_node(opened, node, session.program, library, folder)


def _library_file(source: Provenance) -> Path | None:
    """The file that a module was loaded from, if it still holds the same library."""
    path = Path(source.model or "")
    return path if path.is_file() and file_sha256(path) == source.model_sha256 else None


@contextlib.contextmanager
def _publishing(out: Path) -> Iterator[Path]:
    """A folder whose files move to `out` if all goes well, and never onto anything that is there."""

    def require_free(names: list[str]) -> None:
        if taken := [name for name in names if os.path.lexists(out / name)]:
            raise InputError(f"{out} already holds {listing(taken)}. Choose another folder.")

    is_new = not out.exists()
    try:
        require_free([SCRIPT])
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".debugexec-", dir=out) as draft:
            yield Path(draft).absolute()
            files = sorted(Path(draft).iterdir())
            require_free([file.name for file in files])
            for file in files:
                file.rename(out / file.name)
    except OSError as error:
        raise InputError(f"Cannot write in {out}: {error.strerror}. Choose another folder.") from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # it is empty only after a failure
                out.rmdir()
