"""A timeline's spans and node calls, summed by name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from debugexec._analysis import statistics
from debugexec._base.messages import counted
from debugexec._base.units import figure
from debugexec._types.timing import Span
from debugexec.report import _text

Record = dict[str, Any]
_TIMES = ("total", "min", "max", "mean", "p50", "p90", "p99")
_NODE_ROWS = 10


def record(identity: Mapping[str, Any], durations_ns: Sequence[int]) -> Record:
    time = statistics.describe(np.array(durations_ns) / 1e3)
    fields = time._asdict()
    totals = {"count": fields.pop("samples"), "total_us": sum(durations_ns) / 1e3}
    return {**identity, **totals, **fields, "unsupported_percentiles": time.unsupported}


def table(records: Sequence[Record], notes: Sequence[str], wide: bool) -> str:
    """Spans as a tree, then the slowest nodes."""
    if not records:
        return "The timeline is empty: no span has ended."
    spans = [row for row in records if row["kind"] == "span"]
    nodes = sorted((row for row in records if row["kind"] == "node"), key=lambda row: -row["total_us"])
    shown = nodes if wide else nodes[:_NODE_ROWS]
    several = len({row["within"] for row in nodes}) > 1

    def node_label(row: Record) -> str:
        layer = f" ({row['layer']})" if row["layer"] else ""
        return (f"{row['within']}: " if several else "") + row["name"] + layer

    # Leading spaces would not survive in a cell.
    blocks = [_grid("Span", ["· " * row["depth"] + row["name"] for row in spans], spans, wide)]
    if shown:
        blocks.append(_grid("Node", list(map(node_label, shown)), shown, wide))
    lines = list(notes)
    if len(shown) < len(nodes):
        lines.insert(0, f"{counted(len(nodes) - len(shown), 'more node')}; table(wide=True) shows all.")
    needed = statistics.SAMPLES_NEEDED
    if weak := [name for name in needed if any(name in row["unsupported_percentiles"] for row in spans + shown)]:
        lines.append(f"* Too few samples ({', '.join(f'{name} needs {needed[name]}' for name in weak)}).")
    return "\n\n".join(filter(None, [*blocks, "\n".join(map(_text.wrap, lines))]))


def saved_table(spans: Sequence[Span], wide: bool) -> str:
    """A dump's spans other than its nodes' calls, summed by name, the longest first."""
    durations_ns = defaultdict(list)
    for span in spans:
        if span.node is None:
            durations_ns[span.name].append(round(span.duration_us * 1e3))
    rows = sorted((record({"name": name}, each) for name, each in durations_ns.items()), key=lambda r: -r["total_us"])
    shown = rows if wide else rows[:_NODE_ROWS]
    more = f"\n{counted(len(rows) - len(shown), 'more name')}; --wide shows all." if len(shown) < len(rows) else ""
    return _grid("Span", [row["name"] for row in shown], shown, wide) + more


def _grid(heading: str, labels: Sequence[str], rows: Sequence[Record], wide: bool) -> str:
    scale, unit = (1e3, "ms") if max(row["mean_us"] for row in rows) >= 1e3 else (1, "µs")

    def times(row: Record) -> list[str]:
        return [figure(row[f"{name}_us"] / scale) + "*" * (name in row["unsupported_percentiles"]) for name in _TIMES]

    cells = [[label, f"{row['count']:,}", *times(row)] for label, row in zip(labels, rows, strict=True)]
    headers = [heading, "Count", f"Total {unit}", *_TIMES[1:]]
    return _text.table(headers, cells, {heading}, width=None if wide else _text.WIDTH)
