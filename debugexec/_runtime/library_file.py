"""Looking at a compiled library before the loader does: a cut one would crash the process."""

import contextlib
import mmap
import struct
import sys
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from debugexec._base import refuse_foreign_file, require_file, reraised_as
from debugexec._base.file_kinds import ARCHIVE_ERRORS, FileKind, kind_of, library_suffix
from debugexec.errors import InputError

_MACHINES = {3: "x86", 40: "32-bit Arm", 62: "x86-64", 164: "Hexagon", 183: "AArch64", 243: "RISC-V"}
_ELF_MAGIC = b"\x7fELF"
_SYMBOL_TABLE, _DYNAMIC_SYMBOLS, _NO_BITS = 2, 11, 8


@dataclass(frozen=True)
class LibraryFacts:
    machine: str
    era: Literal["classic", "current"] | None
    """None where it has no symbol of either era's TVM."""
    is_linked: bool = True


def loader_suffix(path: Path) -> str:
    """The suffix by which TVM's loader would know this library, which goes by nothing else."""
    by_kind = {FileKind.LIBRARY: ".so", FileKind.OBJECT: ".o", FileKind.OBJECTS: ".tar"}
    return by_kind.get(kind_of(path)) or library_suffix(path) or path.suffix


def require_library(path: Path) -> None:
    refuse_foreign_file(path, "library")
    require_file(path)


def inspect(path: Path, name: object = None) -> LibraryFacts | None:
    """None for what is not ELF and may still load: C sources, or another system's library.

    `name` stands for the file in errors, where `path` is a copy of the user's.
    """
    name, suffix = name or path, loader_suffix(path)
    try:
        if suffix == ".tar":
            return _inspect_objects(path, name)
        with path.open("rb") as file:
            if file.read(4) != _ELF_MAGIC:
                if suffix == ".so" and sys.platform == "linux":
                    raise InputError(f"{name} is not a shared library. Give a file that export_library() wrote.")
                return None
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return replace(_inspect_elf(data), is_linked=suffix != ".o")
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (struct.error, IndexError, OverflowError):
        raise InputError(f"{name} is cut short or damaged. Copy or export it again.") from None


def _inspect_objects(path: Path, name: object) -> LibraryFacts | None:
    found = None
    with (
        reraised_as(InputError, f"{name} is cut short or no archive (", "). Export it again.", ARCHIVE_ERRORS),
        tarfile.open(path) as archive,
    ):
        for member in archive:
            stream = archive.extractfile(member) if member.isfile() else None
            if stream and not found and (data := stream.read()).startswith(_ELF_MAGIC):
                facts = _inspect_elf(data)
                found = replace(facts, is_linked=False) if facts.era else None
    return found


def _machine(header: bytes | mmap.mmap) -> str:
    number = int.from_bytes(header[18:20], "little" if header[5] == 1 else "big")
    return _MACHINES.get(number, f"ELF machine {number}")


def _inspect_elf(data: bytes | mmap.mmap) -> LibraryFacts:
    order, wide = "<" if data[5] == 1 else ">", data[4] == 2
    table, entry_size, count = struct.unpack_from(order + ("40xQ10xHH" if wide else "32xI10xHH"), data)
    layout = order + ("4xI16xQQI20x" if wide else "4xI8xIII12x")
    # The section table comes last in the file, so reading it finds any cut.
    sections = [struct.unpack_from(layout, data, table + index * entry_size) for index in range(count)]
    if any(kind != _NO_BITS and start + size > len(data) for kind, start, size, _ in sections):
        raise IndexError
    tables = [sections[link] for kind, _, _, link in sections if kind in (_SYMBOL_TABLE, _DYNAMIC_SYMBOLS)]
    symbols = b"".join(data[start : start + size] for _, start, size, _ in tables) if tables else data[:]
    if b"__tvm_ffi" in symbols:
        return LibraryFacts(_machine(data), "current")
    classic = any(name in symbols for name in (b"__tvm_main__", b"__tvm_dev_mblob", b"TVMAPISetLastError"))
    return LibraryFacts(_machine(data), "classic" if classic else None)


def host_machine() -> str | None:
    with contextlib.suppress(OSError), Path(sys.executable).open("rb") as file:
        if (header := file.read(20)).startswith(_ELF_MAGIC):
            return _machine(header)
    return None


def inspect_for(path: Path, era: str, version: str, name: object) -> LibraryFacts | None:
    """As `inspect`, and refuses what this TVM cannot load."""
    facts = inspect(path, name)
    if facts and facts.era is None:
        raise InputError(f"{name} is a shared library, but not one that TVM compiled. Give the model's library.")
    if facts and facts.era != era:
        what = "was" if facts.is_linked else "holds objects that were"
        maker = "a classic TVM, such as 0.19" if facts.era == "classic" else "a newer TVM, such as 0.27"
        raise InputError(
            f"{name} {what} built by {maker}, and this is TVM {version}. "
            "Run debugexec beside the TVM that built it, or build the model again."
        )
    return facts
