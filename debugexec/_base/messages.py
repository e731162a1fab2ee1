"""Wording shared by errors and warnings."""

import difflib
import sys
import warnings
from collections.abc import Iterable

from debugexec.errors import DebugExecWarning


def warn(message: str) -> None:
    """Warns from the first caller outside debugexec, which is the line that the user can change."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("debugexec", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DebugExecWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    items = [repr(name) for name in names]
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest if items else "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def cause(error: BaseException) -> str:
    """The line of another library's exception that says what went wrong, without its stack."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    # Classic TVM puts a C++ traceback first and the reason last.
    text = lines[-1] if any(line.startswith("Traceback") for line in lines) else " ".join(lines[:3])
    return text if len(text) <= 300 else text[:299] + "…"


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural}"
