"""`first_nonfinite` for a live run."""

from dataclasses import dataclass
from pathlib import Path

from debugexec._analysis.live import watch
from debugexec._analysis.live.route import route_dump
from debugexec._analysis.numerics.nonfinite import NonFinite
from debugexec._dump import live_parts
from debugexec._dump.live import LiveRun
from debugexec._types import Node
from debugexec._types.live import Finding
from debugexec.errors import DumpError


@dataclass(frozen=True)
class LiveNonFinite(NonFinite):
    """`nan` and `inf` are counts if the call was captured. Otherwise the kind that was seen is 1, for at least one."""

    entry: str = ""
    call: int = 0
    _text: str = ""

    def __str__(self) -> str:
        return self._text


def first_in_live_run(folder: Path, nan_only: bool) -> LiveNonFinite | None:
    """Its `node` is the first whose output held the value, and its `input` is what brought it there, if anything."""
    run, _ = live_parts.open_run(folder)
    if run.index.watch is None:
        raise DumpError(
            f"The live run in {run.path} was not watched, so NaN and Inf cannot be traced. Run again with --watch "
            "(watch=True), or examine a captured call with open_dump(path, call=...)."
        )
    if not run.index.entries:
        raise DumpError(f"No function of a VM was called during the live run in {run.path}, so nothing was watched.")
    found = run.index.watch.first_nan if nan_only else watch.first_alarm(run.index.watch)
    if found is None:
        return None
    is_nan, node = found is run.index.watch.first_nan, _node(run, found)
    output, counts = 0, (int(is_nan), int(not is_nan))
    for position, info in enumerate(node.outputs):
        if info.stats and (info.stats.nan if is_nan else info.stats.inf):
            output, counts = position, (info.stats.nan, info.stats.inf)
            break
    text = f"the first {'NaN' if is_nan else 'Inf'} is in {watch.describe(found)}"
    source = next(iter(found.came_from), None)
    return LiveNonFinite(*counts, node, output, source, entry=found.entry, call=found.call, _text=text)


def _node(run: LiveRun, found: Finding) -> Node:
    """From the captured call, which has its statistics; or else from a route that has such a node."""
    capture = live_parts.find_capture(run, found.entry, found.call)
    dumps = [run.dump(capture)] if capture else (route_dump(run, each) for each in run.entry(found.entry).routes)
    nodes = (node for dump in dumps for node in dump.nodes)
    return next((node for node in nodes if (node.index, node.name) == (found.node, found.name)), watch.node_of(found))
