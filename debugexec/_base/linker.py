"""The C++ compiler with which TVM links a library."""

import os
import shutil

from debugexec.errors import InputError

_COMPILERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")


def require_linker(purpose: str, alternative: str = "", named: str | None = None) -> None:
    """Raises InputError unless the compiler that TVM would call exists. `named` is the user's own choice."""
    chosen = named or os.environ.get("CXX") or os.environ.get("CC")
    if not any(map(shutil.which, [chosen] if chosen else _COMPILERS)):
        missing = f"{chosen!r} was not found" if chosen else "none is on the PATH"
        fix = f"Install one, such as g++ or clang++. {alternative}".strip()
        raise InputError(f"{purpose} needs a C++ compiler, and {missing}. {fix}")
