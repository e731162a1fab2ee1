"""From the arguments of `create` to a program."""

import os
from pathlib import Path
from typing import Any

from debugexec._model import build_info
from debugexec._model.build_info import BuildInfo
from debugexec._model.classic_graph import ClassicGraph, parse_graph
from debugexec._model.json_text import parse_document
from debugexec._runtime import compat, library, library_file
from debugexec._runtime.devices import available
from debugexec._runtime.graph_loading import load_graph_program
from debugexec._runtime.program import Program
from debugexec.errors import InputError


def load_program(graph: Any, lib: Any, device: Any = None, entry: str | None = None) -> Program:
    compat.warn_if_unsupported()
    devices = available(device)
    description = describe(graph, lib)
    module = library.load(lib)
    is_relax = compat.find_function(module, "vm_load_executable") is not None
    if isinstance(description, ClassicGraph) or not is_relax:
        return load_graph_program(description if isinstance(description, ClassicGraph) else None, lib, module, devices)
    from debugexec._runtime.relax_program import RelaxProgram

    return RelaxProgram(module, devices, description, entry)


def describe(graph: Any, lib: Any) -> BuildInfo | ClassicGraph | None:
    """The graph as given, or else the description that was saved beside the library."""
    if isinstance(graph, (BuildInfo, ClassicGraph)):
        return graph
    if graph is not None:
        return _read_graph(graph)
    path = library.path_of(lib)
    return _description_beside(path) if path and path.is_file() else None


def _read_graph(graph: Any) -> BuildInfo | ClassicGraph:
    """JSON as text, bytes, a dict or a path."""
    what = "The graph JSON"
    if isinstance(graph, os.PathLike) or (isinstance(graph, str) and graph.endswith(".json")):
        what = str(graph)
        try:
            graph = Path(graph).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {what}: {error.strerror}. Check the path.") from None
    if not isinstance(graph, (str, bytes, dict)):
        raise InputError(f"graph must be JSON text, or None for a bare Relax executable, not {type(graph).__name__}.")
    document = graph if isinstance(graph, dict) else parse_document(graph, what)
    if document.get("format") == build_info.FORMAT:
        return BuildInfo.from_document(document)
    return parse_graph(document, what)


def _description_beside(path: Path) -> BuildInfo | None:
    beside = build_info.path_beside(path)
    if not beside.exists():
        return None
    info = _read_graph(beside)
    if not isinstance(info, BuildInfo) or info.library_sha256 != build_info.file_sha256(path):
        library_file.inspect(path)  # a cut library is the better explanation
        raise InputError(
            f"{beside} is stale: it describes another build of {path.name}. "
            "Build again with `debugexec build`, or delete it to profile without layer names."
        )
    return info
