"""Refusing a file that is not what it was given as, by saying what it is and what to do next."""

from pathlib import Path
from typing import Literal

from debugexec._base.file_kinds import HEAD_BYTES, FileKind, kind_of, kind_of_contents
from debugexec.errors import InputError

Role = Literal["source", "model", "graph", "library", "weights", "inputs"]
"""What a file was given as. A model is a source, a graph or a library."""

LIBRARIES = (FileKind.LIBRARY, FileKind.OBJECT, FileKind.OBJECTS, FileKind.TVMC_PACKAGE)
USE_THE_GRAPH_EXECUTOR = "Compile the model for the graph executor, with relay.build or plain `tvmc compile`."

_ROLES: dict[Role, tuple[tuple[FileKind, ...], str]] = {
    "source": ((), "Give an .onnx or .pt2 file."),
    "model": ((*LIBRARIES, FileKind.GRAPH), "Give an .onnx or .pt2 file, a compiled library, or graph JSON."),
    "graph": ((FileKind.GRAPH,), "Give the graph's .json file."),
    "library": (LIBRARIES, "Give a library that export_library() wrote."),
    "weights": ((FileKind.PARAMS,), "Give a .params file, as tvm.runtime.save_param_dict() makes."),
    "inputs": ((FileKind.ARRAYS,), "Give an .npz, .npy or ONNX .pb file."),
}
_MLC = "Give the model's library, which `mlc_llm compile` writes, and its weights as one .params file."
_NEXT_STEPS = {
    FileKind.EMPTY: "Its transfer may have been cut short: download, copy or save it again.",
    FileKind.LFS_POINTER: "Run `git lfs pull` in its repository, or download the file itself.",
    FileKind.ANNEX_POINTER: "Run `git annex get` on it.",
    FileKind.WEB_PAGE: "Download it again from the raw file's address, and sign in if the site requires it.",
    FileKind.GZIP: "Decompress it first, with gunzip.",
    FileKind.BZIP2: "Decompress it first, with bunzip2.",
    FileKind.XZ: "Decompress it first, with unxz.",
    FileKind.ZSTD: "Decompress it first, with unzstd.",
    FileKind.ZIP: "Extract it first, with unzip, and give the file inside.",
    FileKind.TAR: "Extract it first, with `tar xf`, and give the file inside.",
    FileKind.COMPRESSED_TAR: "Extract it first, with `tar xf`, and give the file inside.",
    FileKind.ORT: "Give the .onnx file that it was converted from.",
    FileKind.TFLITE: "Convert it to ONNX, or compile it with TVM and give the library.",
    FileKind.MODEL_LIBRARY_FORMAT: "Export the model with export_library(), or with `tvmc compile --output-format so`.",
    FileKind.TVMC_MODEL: "Compile it with tvmc.compile(), and give the package that results.",
    FileKind.TVMC_VM_PACKAGE: USE_THE_GRAPH_EXECUTOR,
    FileKind.VM_BYTECODE: "Export a Relax executable whole, with export_library(). Compile Relay with relay.build.",
    FileKind.MLC_FOLDER: _MLC,
    FileKind.MLC_FILE: _MLC,
}
_BELONGS_WITH = {FileKind.PARAMS: " Weights go with --params.", FileKind.ARRAYS: " Inputs go with --inputs."}


def refuse_foreign_file(path: Path, role: Role = "source") -> None:
    """Raises InputError if the file is known to be something else. One that is missing or unknown passes."""
    _refuse(kind_of(path), str(path), role)


def refuse_foreign_contents(data: bytes | bytearray | memoryview, what: str, role: Role) -> None:
    """As `refuse_foreign_file`, for a file that has been read. `what` names it, in the singular."""
    _refuse(kind_of_contents(bytes(data[:HEAD_BYTES])), what, role)


def explain(kind: FileKind, role: Role) -> str | None:
    """What completes "The file is ...", with the next step. None if it may be right for its role."""
    accepted, wanted = _ROLES[role]
    if kind is FileKind.UNKNOWN or kind in accepted:
        return None
    return f"{kind.value}. {_NEXT_STEPS.get(kind) or wanted + _BELONGS_WITH.get(kind, '')}"


def _refuse(kind: FileKind, what: str, role: Role) -> None:
    if explanation := explain(kind, role):
        raise InputError(f"{what} is {explanation}")
