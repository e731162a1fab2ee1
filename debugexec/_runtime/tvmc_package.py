"""Reading what `tvmc compile` writes: a tar of a classic graph, its kernels and its weights."""

import contextlib
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from debugexec._base import as_path, reraised_as
from debugexec._base.file_kinds import ARCHIVE_ERRORS, FileKind, kind_of
from debugexec._runtime import compat
from debugexec.errors import InputError

GRAPH, WEIGHTS = "mod.json", "mod.params"


def find(lib: compat.Library) -> Path | None:
    """The package's path, if `lib` is one. Raises InputError under a TVM that cannot run it."""
    path = as_path(lib)
    if path is None or kind_of(path) is not FileKind.TVMC_PACKAGE:
        return None
    if compat.GRAPH_EXECUTOR is None:
        raise InputError(
            f"{path} is a tvmc package, which only a classic TVM such as 0.19 can run, and this is TVM "
            f"{compat.VERSION}. Run debugexec beside the TVM that built it, or give the source model."
        )
    return path


@contextlib.contextmanager
def member(package: Path, *names: str) -> Iterator[BinaryIO]:
    """Opens the first of these files that the package has."""
    with (
        reraised_as(InputError, f"Cannot unpack the tvmc package {package} (", "). Copy it again.", ARCHIVE_ERRORS),
        tarfile.open(package) as archive,
    ):
        files = {str(PurePosixPath(each.name)): each for each in archive if each.isfile()}
        found = next((files[name] for name in names if name in files), None)
        if found is None:
            raise InputError(f"The tvmc package {package} has no {names[0]}. Copy or compile it again.")
        yield cast(BinaryIO, archive.extractfile(found))


def copy_library(package: Path, destination: Path) -> None:
    with member(package, "mod.so", "mod.tar") as source, destination.open("wb") as copy:
        shutil.copyfileobj(source, copy)
