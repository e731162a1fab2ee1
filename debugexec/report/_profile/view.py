"""Which rows a report shows, in what order, as plain records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from debugexec._analysis import layers
from debugexec._analysis.profile import rollup
from debugexec._analysis.profile.rows import NodeRow
from debugexec._analysis.profile.summary import Summary
from debugexec._analysis.statistics import Distribution
from debugexec.errors import InputError

T = TypeVar("T")
Record = dict[str, Any]

GROUPINGS = ("node", "kernel", "layer")
SORTS = ("time", "order", "name", "p50", "p90", "p99", "max", "std")
_UNTIMED: Record = {**dict.fromkeys(Distribution._fields), "samples": 0, "unsupported_percentiles": []}


@dataclass(frozen=True)
class View:
    by: str = "node"
    sort: str | None = None
    """None is by time for people, and execution order for programs."""
    top: int | None = None
    fold: bool = False

    def __post_init__(self) -> None:
        if self.by not in GROUPINGS:
            raise InputError(f"by must be one of {', '.join(GROUPINGS)}, not {self.by!r}.")
        sorts = SORTS[:3] if self.by == "layer" else SORTS
        if self.sort is not None and self.sort not in sorts:
            raise InputError(f"By {self.by}, sort must be one of {', '.join(sorts)}, not {self.sort!r}.")
        if self.top is not None and (not isinstance(self.top, int) or self.top < 1):
            raise InputError(f"top must be a whole number from 1, not {self.top!r}. Leave it out for the default.")
        if self.fold and self.by != "layer":
            raise InputError("Folding joins repeated layers, so it needs --by layer (by='layer').")


def records(summary: Summary, view: View) -> tuple[list[Record], int]:
    """The chosen rows, and how many there were to choose from."""
    if view.by == "node":
        rows = _choose(summary.rows, view, lambda row: (row.node.name, row.mean_us, row.time))
        return [node_record(summary, row) for row in rows], len(summary.rows)
    if view.by == "kernel":
        kernels = rollup.by_kernel(summary.rows)
        chosen = _choose(kernels, view, lambda group: (group.kernel, group.total_us, group.time))
        return [_kernel_record(summary, group) for group in chosen], len(kernels)
    groups = list(rollup.by_layer(summary.rows, view.fold).descendants(by_time=view.sort != "order"))
    # Time is the order among siblings: the rows stay a tree.
    tree = View("layer", "name" if view.sort == "name" else "order", view.top)
    branches = _choose(groups, tree, lambda group: ("/".join(group.path), group.total_us, None))
    return [_layer_record(summary, group) for group in branches], len(groups)


def _choose(items: Sequence[T], view: View, facts: Callable[[T], tuple[str, float, Distribution | None]]) -> list[T]:
    """The top rows are the largest by the sort's own measure, or else by time."""
    by_measure = view.sort not in (None, "order", "name")
    positions = list(range(len(items)))
    if by_measure or view.top:
        field = f"{view.sort}_us"
        measures = [getattr(time, field, total) for _, total, time in map(facts, items)]
        positions = sorted(positions, key=lambda position: -measures[position])[: view.top]
    if not by_measure:
        positions.sort(key=(lambda position: facts(items[position])[0]) if view.sort == "name" else None)
    return [items[position] for position in positions]


def _time_fields(time: Distribution | None) -> Record:
    return {**time._asdict(), "unsupported_percentiles": time.unsupported} if time else _UNTIMED


def node_record(summary: Summary, row: NodeRow) -> Record:
    node, timing = row.node, row.timing
    record = {
        "index": node.index,
        "name": node.name,
        "kernel": node.kernel,
        "layers": list(node.layers),
        "main_layer": layers.main_layer(node),
        "shape": " ".join([info.describe() for info in node.outputs]),
        "share_percent": summary.share(row.mean_us) if timing else None,
        **_time_fields(row.time),
        "sample_kind": timing and ("repeat means" if timing.calls_us is None else "calls"),
        "number": timing and timing.number,
        "repeats_us": timing.repeats_us.tolist() if timing else [],
        "live_bytes": row.live_bytes,
    }
    known = (("flops", node.flops), ("bytes", node.bytes_touched), ("device", timing and timing.device))
    record.update(pair for pair in (*known, *row.roofline._asdict().items()) if pair[1] is not None)
    return record


def _kernel_record(summary: Summary, group: rollup.KernelGroup) -> Record:
    return {
        "kernel": group.kernel,
        "nodes": len(group.rows),
        "total_us": group.total_us,
        "share_percent": summary.share(group.total_us),
        **_time_fields(group.time),
    }


def _layer_record(summary: Summary, group: rollup.LayerGroup) -> Record:
    return {
        "layer": "/".join(group.path),
        "depth": len(group.path),
        "nodes": group.node_count,
        "total_us": group.total_us,
        "self_us": sum(row.mean_us for row in group.rows),
        "share_percent": summary.share(group.total_us),
    }
