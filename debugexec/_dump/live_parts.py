"""Choosing a route or a captured call of a live run, as a user names it."""

from pathlib import Path

from debugexec._base import checked_number, counted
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
    return f"{entry.name}:{number}"


def choose_route(run: LiveRun, name: str | None) -> tuple[Entry, Route | None]:
    """By an entry's name, or as `decode:2`. There is no route where no call of the entry was recorded."""
    if not isinstance(name, str | None):
        raise InputError(f"entry must be a function's name, not {type(name).__name__}.")
    function, _, digits = (name or "").rpartition(":")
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


def describe_captures(captures: tuple[Capture, ...] | list[Capture]) -> str:
    shown = ", ".join(describe_call(each.entry, each.call) for each in captures[:_LISTED_CAPTURES])
    rest = len(captures) - _LISTED_CAPTURES
    return shown + (f" and {rest:,} more" if rest > 0 else "") if captures else "none"


def find_capture(run: LiveRun, entry: str, call: int) -> Capture | None:
    return next((each for each in run.index.captures if (each.entry, each.call) == (entry, call)), None)


def choose_capture(run: LiveRun, entry: str | None, call: int) -> Capture:
    """`entry` may be left out where only one entry had that call captured."""
    call = checked_number("call", call, whole=True)
    name = None if entry is None else choose_route(run, entry)[0].name
    found = [each for each in run.index.captures if each.call == call and name in (None, each.entry)]
    if len(found) > 1:
        raise InputError(f"Name the entry too, as these were captured: {describe_captures(found)}.")
    if not found:
        wanted = describe_call(name, call) if name else f"call {call}"
        raise DumpError(
            f"The tensors of {wanted} were not captured in {run.path}. "
            f"Captured: {describe_captures(run.index.captures)}. Run again, and capture that call."
        )
    return found[0]
