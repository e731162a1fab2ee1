"""A report for people: a terminal table, or Markdown."""

from collections.abc import Callable
from dataclasses import replace

from debugexec._analysis.profile import advice
from debugexec._analysis.profile.summary import Summary
from debugexec._analysis.statistics import SAMPLES_NEEDED
from debugexec._base.messages import counted
from debugexec._base.units import duration, figure, size
from debugexec.report import _prose, _spans, _text
from debugexec.report._view import Record, View, records

DEFAULT_ROWS = 15
_TEXT_COLUMNS = {"Node", "Layer", "Kernel", "Shape", "Bound", "Device"}
_Column = Callable[[Record], str]


def terminal(summary: Summary, view: View, wide: bool = False) -> str:
    table, notes = grid(summary, replace(view, top=view.top or DEFAULT_ROWS), "simple", wide)
    tips = [_text.wrap(tip, f"{number}. ", "   ") for number, tip in enumerate(_tips(summary), 1)]
    blocks = [
        [_text.wrap(line) for line in _prose.alarms(summary) + _prose.headline(summary)],
        [table, *map(_text.wrap, notes)] if summary.rows else [],
        [_spans.saved_table(summary.spans, wide)] if _prose.span_count(summary) else [],
        ["Advice, by the time at stake:", *tips] if tips else [],
        [_text.wrap(line) for line in _prose.footnotes(summary)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def markdown(summary: Summary, view: View) -> str:
    table, notes = grid(summary, view, "pipe", wide=True)
    escape = _text.markdown_text
    tips = "\n".join(f"{number}. {escape(tip)}" for number, tip in enumerate(_tips(summary), 1))
    blocks = [
        *(f"**{escape(line)}**" for line in _prose.alarms(summary)),
        *map(escape, _prose.headline(summary)),
        table,
        *map(escape, notes),
        *(["Advice, by the time at stake:", tips] if tips else []),
        "\n".join(f"- {escape(line)}" for line in _prose.footnotes(summary)),
    ]
    return "\n\n".join(blocks)


def _tips(summary: Summary) -> list[str]:
    return [f"[{duration(item.at_stake_us)}] {item.evidence} {item.action}" for item in advice.advise(summary)]


def grid(summary: Summary, view: View, style: str, wide: bool) -> tuple[str, list[str]]:
    """The table, and the notes that belong right under it."""
    rows, available = records(summary, replace(view, sort=view.sort or "time"))
    longest = max((row.get("total_us") or row.get("mean_us") or 0 for row in rows), default=0)
    scale, unit = (1e3, "ms") if longest >= 1e4 else (1, "µs")
    columns = _columns(view.by, rows, scale, unit, wide)
    cells = [[cell(row) for cell in columns.values()] for row in rows]
    spare = "Node" if all(row.get("main_layer") for row in rows) else None
    width = None if wide else _text.WIDTH
    table = _text.table(list(columns), cells, _TEXT_COLUMNS, style=style, width=width, spare=spare)

    notes = []
    if len(rows) < available:
        hidden = summary.total_us - sum(row.get("total_us") or row.get("mean_us") or 0 for row in rows)
        rest = f" ({summary.share(max(hidden, 0)):.1f}% of the time)" if view.by != "layer" else ""
        notes.append(f"{counted(available - len(rows), 'more ' + view.by)}{rest}; --top {available} shows all.")
    weak = [name for name in SAMPLES_NEEDED if any(name in row.get("unsupported_percentiles", ()) for row in rows)]
    if weak:
        needs = ", ".join(f"{name} needs {SAMPLES_NEEDED[name]}" for name in weak)
        notes.append(f"* Too few samples ({needs}); raise number or repeat.")
    if any(row.get("sample_kind") == "repeat means" for row in rows):
        notes.append("N is single calls; with r, it is repeat means, as calls were not timed singly.")
    return table, notes


def _columns(by: str, rows: list[Record], scale: float, unit: str, wide: bool) -> dict[str, _Column]:
    def known(key: str, show: Callable[..., str]) -> _Column:
        return lambda row: "-" if row.get(key) is None else show(row[key])

    def time(name: str) -> _Column:
        plain = known(f"{name}_us", lambda value: figure(value / scale))
        return lambda row: plain(row) + ("*" if name in row.get("unsupported_percentiles", ()) else "")

    def present(key: str) -> bool:
        return any(row.get(key) is not None for row in rows)

    share = {"Share": known("share_percent", "{:.1f}%".format)}
    group = {"Nodes": known("nodes", str), **share, f"Total {unit}": time("total")}
    if by == "layer":
        return {"Layer": known("layer", str), **group, f"Self {unit}": time("self")}
    named = by == "node" and present("main_layer")
    spread = ("min", "p50", "p90", "p99", "max", "std") if wide or not named else ("p50", "p90", "p99")
    times = {f"Mean {unit}": time("mean"), **{name: time(name) for name in spread}, "N": _sample_count}
    if by == "kernel":
        return {"Kernel": known("kernel", str), **group, **times}
    columns = {"#": known("index", str)}
    if named:
        columns["Layer"] = _layer_cell
    shape = known("shape", str) if wide else lambda row: row["shape"].replace("float32", "")
    columns |= {"Node": known("name", str), "Shape": shape, **share, **times}
    optional = {"Peak": ("percent_of_peak", "{:.0f}%".format)}
    extras: dict[str, tuple[str, Callable[..., str]]] = {
        "GFLOP/s": ("gflops_per_s", figure),
        "GB/s": ("gb_per_s", figure),
        "Bound": ("bound", str),
        "Live": ("live_bytes", size),
        "Device": ("device", str),
    }
    chosen = {**optional, **extras} if wide else optional
    return columns | {header: known(key, show) for header, (key, show) in chosen.items() if present(key)}


def _layer_cell(row: Record) -> str:
    others = len(row["layers"]) - 1
    return (row["main_layer"] or "?") + (f" +{others}" if others > 0 else "")


def _sample_count(row: Record) -> str:
    return f"{row['samples']}{'r' if row.get('sample_kind') == 'repeat means' else ''}"
