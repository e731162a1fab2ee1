"""Telling what a file is from its contents, whatever its name."""

import enum
import itertools
import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

HEAD_BYTES = 512
ARCHIVE_ERRORS = (tarfile.TarError, OSError, EOFError, zlib.error, lzma.LZMAError)


class FileKind(enum.Enum):
    """Each value completes "The file is ..."."""

    UNKNOWN = "of an unknown kind"
    LIBRARY = "a compiled library"
    OBJECT = "a compiled object file"
    OBJECTS = "an archive of compiled objects"
    TVMC_PACKAGE = "a tvmc package"
    GRAPH = "graph JSON"
    PARAMS = "a TVM .params file of weights"
    ARRAYS = "a NumPy file of arrays"
    EMPTY = "empty"
    LFS_POINTER = "a Git LFS pointer, and not the file that it stands for"
    ANNEX_POINTER = "a git-annex pointer, and not the file that it stands for"
    WEB_PAGE = "an HTML page or a server's error message"
    GZIP = "compressed with gzip"
    BZIP2 = "compressed with bzip2"
    XZ = "compressed with xz"
    ZSTD = "compressed with zstd"
    ZIP = "a compressed zip archive"
    TAR = "a tar archive that holds no compiled objects"
    COMPRESSED_TAR = "a compressed tar archive that holds no compiled objects"
    ORT = "in ONNX Runtime's own .ort format, which TVM cannot import"
    TFLITE = "a TensorFlow Lite model"
    MODEL_LIBRARY_FORMAT = "a Model Library Format archive, which holds sources for a microTVM firmware"
    TVMC_MODEL = "a model that tvmc saved before compiling it"
    TVMC_VM_PACKAGE = "a tvmc package of a Relay VM executable"
    VM_BYTECODE = "the bytecode (.ro) of a Relay or Relax VM executable, without its kernels"
    MLC_FOLDER = "an MLC model folder, which holds weights and settings"
    MLC_FILE = "a part of an MLC model folder"


# The first that matches the file's start decides.
_SIGNATURES = {
    FileKind.EMPTY: rb"\Z",
    FileKind.OBJECT: rb"\x7fELF.{12}(\x01\x00|\x00\x01)",
    FileKind.LIBRARY: rb"\x7fELF|\xcf\xfa\xed\xfe",
    FileKind.PARAMS: rb"\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7",
    FileKind.VM_BYTECODE: rb"[\x1d\x1e]\x15\x14\x42\x2f\xde\x25\xd2",
    FileKind.ARRAYS: rb"\x93NUMPY",
    FileKind.GZIP: rb"\x1f\x8b",
    FileKind.BZIP2: rb"BZh[1-9]",
    FileKind.XZ: rb"\xfd7zXZ\x00",
    FileKind.ZSTD: rb"\x28\xb5\x2f\xfd",
    FileKind.ZIP: rb"PK\x03\x04",
    FileKind.ORT: rb"[^\x08].\x00\x00ORTM|\x08\x00\x00\x00ORTM",
    FileKind.TFLITE: rb"..\x00\x00TFL3",
    FileKind.TAR: rb"[^\x08].{256}ustar(\x0000|  \x00)",
    FileKind.LFS_POINTER: rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)",
    FileKind.ANNEX_POINTER: rb"(\.\./)*(\.git)?/annex/objects/",
    FileKind.WEB_PAGE: rb"(\xef\xbb\xbf)?\s*(?i:<!doctype html|<html|<head|<body|<!--|<\?xml[^>]*>\s*<(error|!doc|html)"
    rb'|\{\s*"error"\s*:|[45]\d\d:? [a-z]|(\w+ )?not found\W*\Z|invalid username or password|access to model )',
    FileKind.GRAPH: rb'(\xef\xbb\xbf)?\s*\{\s*"(nodes|arg_nodes)"\s*:',
}
_MAY_BE_TAR = (FileKind.TAR, FileKind.GZIP, FileKind.BZIP2, FileKind.XZ)
_OBJECT_SUFFIXES = (".o", ".obj", ".c", ".cc", ".cpp", ".cu")
_TORCH_MEMBERS = {"archive_format", "serialized_exported_program.json", "data.pkl"}
_MLC_FILES = ("mlc-chat-config.json", "ndarray-cache.json", "tensor-cache.json")
_MOST_MEMBERS = 500


def kind_of_contents(head: bytes) -> FileKind:
    """By the first HEAD_BYTES alone, so it does not look inside an archive."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), FileKind.UNKNOWN)


def kind_of(path: Path) -> FileKind:
    """UNKNOWN also for what is missing or unreadable, which its reader will report."""
    try:
        if not path.is_file():
            return FileKind.MLC_FOLDER if any((path / name).is_file() for name in _MLC_FILES) else FileKind.UNKNOWN
        with path.open("rb") as file:
            kind = kind_of_contents(file.read(HEAD_BYTES))
    except (OSError, ValueError):
        return FileKind.UNKNOWN
    if kind is FileKind.ZIP:
        return _kind_of_zip(path)
    if kind in _MAY_BE_TAR:
        return _kind_of_tar(path, kind)
    if kind is FileKind.UNKNOWN and (path.name in _MLC_FILES or re.fullmatch(r"params_shard_\d+\.bin", path.name)):
        return FileKind.MLC_FILE
    return kind


def _kind_of_zip(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [PurePosixPath(name) for name in archive.namelist()]
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return FileKind.ZIP if path.suffix.lower() == ".zip" else FileKind.UNKNOWN
    if any(member.name in _TORCH_MEMBERS for member in members):
        return FileKind.UNKNOWN  # torch's own files are zips
    suffixes = {member.suffix for member in members}
    return FileKind.ARRAYS if ".npy" in suffixes and not suffixes & {".onnx", ".pt2", ".so"} else FileKind.ZIP


def _kind_of_tar(path: Path, wrapping: FileKind) -> FileKind:
    names: set[str] = set()
    try:
        with tarfile.open(path) as archive:
            for member in itertools.islice(archive, _MOST_MEMBERS):
                name = PurePosixPath(member.name)
                # Listing further would decompress the whole of a large archive.
                if len(name.parts) == 1 and name.suffix in _OBJECT_SUFFIXES:
                    return FileKind.OBJECTS
                names.update(name.parts[:1])
                if name.suffix in (".onnx", ".pt2"):
                    break
    except ARCHIVE_ERRORS:
        if not names:
            return FileKind.UNKNOWN if path.suffix.lower() == ".tar" else wrapping
        if names & {"mod.so", "mod.tar"}:
            return FileKind.TVMC_PACKAGE  # its reader says that it is cut
    if "metadata.json" in names and names & {"codegen", "executor-config", "parameters"}:
        return FileKind.MODEL_LIBRARY_FORMAT
    if "mod.json" in names and names & {"mod.so", "mod.tar"}:
        return FileKind.TVMC_PACKAGE
    if names in ({"lib.so"}, {"lib.tar"}):
        return FileKind.TVMC_VM_PACKAGE
    if names >= {"model.json", "model.params"}:
        return FileKind.TVMC_MODEL
    return FileKind.TAR if wrapping is FileKind.TAR else FileKind.COMPRESSED_TAR


def library_suffix(path: Path) -> str | None:
    """The kind of library that a name promises, as the suffix that TVM knows it by: .so for libm.SO.1.2."""
    match = re.search(r"(\.(?:so|dylib|dll|o|tar))(\.\d+)*\Z|\.tar\.gz\Z|\.tgz\Z", path.name.lower())
    return (match[1] or ".tar") if match else None
