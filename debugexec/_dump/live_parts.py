"""Choosing a route or a captured call of a live run, as a user names it."""

from collections.abc import Sequence
from pathlib import Path

from debugexec._base import counted
from debugexec._dump import folder as files
from debugexec._dump import live
from debugexec._dump.live import LiveRun
from debugexec._types.live import Capture, Entry, Route
from debugexec.errors import DumpError, InputError

_LISTED_CAPTURES = 6


def open_run(folder: Path) -> tuple[LiveRun, str | None]:
    """The live run that `folder` is or belongs to. For a route's own folder, also the name of that route."""
    if run := live.open_live(folder):
        return run, None
    home = folder.resolve().parent.parent
    if (home / live.INDEX).exists() and (run := live.open_live(home)):
        for entry in run.index.entries:
            for number, route in enumerate(entry.routes, 1):
                if home / route.folder == folder.resolve():
                    return run, route_name(entry, number)
    raise files.damaged(folder, f"it holds live calls, but {live.INDEX} is missing")


def route_name(entry: Entry, number: int) -> str:
    """Routes count from 1, the one with the most time."""
    return f"{entry.name}/{number}"


def choose_route(run: LiveRun, name: str | None) -> tuple[Entry, Route | None]:
    """By an entry's name, or as `decode/2`. There is no route where no call of the entry was recorded."""
    if not isinstance(name, str | None):
        raise InputError(f"entry must be a function's name, not {type(name).__name__}.")
    function, _, digits = (name or "").rpartition("/")
    names = {entry.name for entry in run.index.entries}
    if name in names or function not in names:
        entry = run.entry(name)
        return entry, next(iter(entry.routes), None)
    entry = run.entry(function)
    routes = {str(number): route for number, route in enumerate(entry.routes, 1)}
    if digits not in routes:
        raise InputError(f"{function!r} has {counted(len(routes), 'route')}, numbered from 1, and no route {digits!r}.")
    return entry, routes[digits]


def describe_call(entry: str, call: int) -> str:
    return f"call {call} of {entry!r}"


def describe_captures(captures: Sequence[Capture]) -> str:
    shown = ", ".join(describe_call(each.entry, each.call) for each in captures[:_LISTED_CAPTURES])
    rest = len(captures) - _LISTED_CAPTURES
    return shown + (f" and {rest:,} more" if rest > 0 else "") if captures else "none"


def find_capture(run: LiveRun, entry: str, call: int) -> Capture | None:
    return next((each for each in run.index.captures if (each.entry, each.call) == (entry, call)), None)


def choose_capture(run: LiveRun, call: int | str) -> Capture:
    """By a name such as "decode:137". The number is enough where only one entry had that call captured."""
    entry, _, digits = str(call).rpartition(":")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise InputError(f"A call is given as ENTRY:N or as N, counted from 0, not as {call!r}.")
    if entry:
        run.entry(entry)
    found = [each for each in run.index.captures if each.call == int(digits) and entry in ("", each.entry)]
    if len(found) > 1:
        raise InputError(f"Give the call as ENTRY:N, as these were captured: {describe_captures(found)}.")
    if not found:
        raise DumpError(
            f"The tensors of call {call} were not captured in {run.path}. Captured: "
            f"{describe_captures(run.index.captures)}. Run again with --capture {entry or 'ENTRY'}:{digits}."
        )
    return found[0]
