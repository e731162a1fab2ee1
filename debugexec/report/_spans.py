"""A timeline's spans and node calls, summed by name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from debugexec._analysis import statistics
from debugexec._base import counted
from debugexec._types import Span
from debugexec.report._formats import terminal
from debugexec.report._formats.sheet import NESTED, Sheet, Table, column, samples_needed, time_column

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

    tables = [_table("Span", [NESTED * row["depth"] + row["name"] for row in spans], spans, wide)]
    if shown:
        tables.append(_table("Node", list(map(node_label, shown)), shown, wide))
    lines = list(notes)
    if len(shown) < len(nodes):
        lines.insert(0, f"{counted(len(nodes) - len(shown), 'more node')}; table(wide=True) shows all.")
    if needs := samples_needed(spans + shown):
        lines.append(f"* Too few samples ({needs}).")
    return terminal.render(Sheet(tables=tables, notes=lines))


def saved_tables(spans: Sequence[Span], wide: bool) -> list[Table]:
    """A dump's spans other than its nodes' calls, summed by name, the longest first; no table if it has none."""
    durations_ns = defaultdict(list)
    for span in spans:
        if span.node is None:
            durations_ns[span.name].append(round(span.duration_us * 1e3))
    rows = sorted((record({"name": name}, each) for name, each in durations_ns.items()), key=lambda r: -r["total_us"])
    shown = rows if wide else rows[:_NODE_ROWS]
    more = [f"{counted(len(rows) - len(shown), 'more name')}; --wide shows all."] if len(shown) < len(rows) else []
    return [_table("Span", column(shown, "name"), shown, wide, more)] if rows else []


def _table(heading: str, labels: list[str], rows: Sequence[Record], wide: bool, notes: Sequence[str] = ()) -> Table:
    scale, unit = (1e3, "ms") if max(row["mean_us"] for row in rows) >= 1e3 else (1, "µs")
    times = {f"Total {unit}" if name == "total" else name: time_column(rows, name, scale) for name in _TIMES}
    return Table({heading: labels, "Count": column(rows, "count", "{:,}".format), **times}, {heading}, (), notes, wide)
