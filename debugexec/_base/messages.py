"""Wording shared by errors, warnings and reports: lists, counts and quantities as people read them."""

import contextlib
import difflib
import math
import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from debugexec.errors import DebugExecError, DebugExecWarning, InputError

Caught = type[BaseException] | tuple[type[BaseException], ...]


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


@contextlib.contextmanager
def reraised_as(kind: type[Exception], before: str = "", after: str = "", caught: Caught = Exception) -> Iterator[None]:
    """Gives the block's failure a type, with its cause between the two texts. Keep our own logic out of the block."""
    try:
        yield
    except DebugExecError:
        raise
    except caught as error:
        raise kind(before + (getattr(error, "strerror", None) or cause(error)) + after) from error


def checked_number(name: str, value: object, lowest: float = 0, highest: float = math.inf, whole: bool = False) -> Any:
    """The argument as a plain int or float, or an error that says what it must be."""
    number: Any = value
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(value, bool)
    if is_number and lowest <= number <= highest and number < math.inf:
        return int(number) if whole else float(number)
    span = f"from {lowest:,} " + ("up" if highest == math.inf else f"to {highest:,}")
    raise InputError(f"{name} must be {'a whole number' if whole else 'a number'} {span}, not {value!r}.")


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural}"


def figure(value: float) -> str:
    """Three significant digits, and never an exponent for what is large."""
    if value == 0:
        return "0"
    size = abs(value)
    return f"{value:,.0f}" if size >= 99.95 else f"{value:.{1 if size >= 9.995 else 2 if size >= 0.9995 else 3}f}"


def duration(microseconds: float) -> str:
    size = abs(microseconds)
    scale, unit = (1e6, "s") if size >= 1e6 else (1e3, "ms") if size >= 1e3 else (1, "µs")
    return f"{figure(microseconds / scale)} {unit}"


def size(nbytes: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if nbytes >= scale:
            return f"{figure(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} B"
