"""Tables of operator benchmarks: one result file, or two side by side. docs/opperf.md describes the documents."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from debugexec._analysis.statistics import SAMPLES_NEEDED
from debugexec._base import records, units
from debugexec._base.messages import counted
from debugexec._types.run import Conditions
from debugexec.report import _prose, _text

Record = Mapping[str, Any]

TEXT_COLUMNS = ("Operator", "Category", "Inputs", "Default inputs", "Note")
_TIMERS = {"native": "the device's timer", "python": "the host's clock"}
_INPUTS_WIDTH = 36


@dataclass(frozen=True)
class Sheet:
    """What every format shows, as plain text."""

    above: list[str]
    headers: list[str]
    rows: list[list[str]]
    below: list[str]


class OperatorReport:
    def __init__(self, document: Record) -> None:
        self._document = document

    def table(self) -> str:
        shown = sheet(self._document)
        rows = [line for row in shown.rows for line in _folded(row, shown.headers)]
        grid = _text.table(shown.headers, rows, TEXT_COLUMNS, width=None)
        above, below = ("\n".join(map(_text.wrap, lines)) for lines in (shown.above, shown.below))
        return "\n\n".join(part for part in (above, grid, below) if part)

    def markdown(self) -> str:
        shown = sheet(self._document)
        grid = _text.table(shown.headers, shown.rows, TEXT_COLUMNS, style="pipe")
        notes = "\n".join(f"- {_text.markdown_text(line)}" for line in shown.below)
        return "\n\n".join(part for part in (*map(_text.markdown_text, shown.above), grid, notes) if part)

    def json(self) -> str:
        return _text.json_text(self._document)

    def html(self) -> str:
        from debugexec.report._html import operators_page

        return operators_page(self._document)


def _folded(row: list[str], headers: list[str]) -> list[list[str]]:
    """Long inputs go on over further lines: clipped, two convolutions would look the same."""
    if "Inputs" not in headers:
        return [row]
    column = headers.index("Inputs")
    lines = textwrap.wrap(_text.printable(row[column]), _INPUTS_WIDTH, break_on_hyphens=False) or [""]
    return [
        [line if position == column else "" if count else cell for position, cell in enumerate(row)]
        for count, line in enumerate(lines)
    ]


def sheet(document: Record) -> Sheet:
    if "operators" in document:
        return _catalogue(document["operators"])
    return _comparison(document) if "a" in document else _run(document)


def conditions_text(conditions: Record) -> str:
    built = "".join(f", {role} {conditions[role]}" for role in ("schedule", "pipeline") if conditions.get(role))
    return (
        f"{_prose.conditions_text(records.decode(Conditions, dict(conditions)))}{built}, {conditions['dtype']}. "
        f"{counted(conditions['runs'], 'single call')} on {_TIMERS[conditions['timer']]}, "
        f"after {conditions['warmup']:,} to warm up."
    )


def _catalogue(operators: Sequence[Record]) -> Sheet:
    rows = [[operator["op"], operator["category"], label] for operator in operators for label in operator["labels"]]
    return Sheet([], ["Operator", "Category", "Default inputs"], rows, [f"{counted(len(operators), 'operator')}."])


def _shown(value: float | None, style: Callable[[float], str] = units.figure) -> str:
    return "-" if value is None else style(value)


def _ms(value: float | None) -> str:
    """Three digits even of a call that takes less than a µs."""
    return f"{value:.6f}" if value and value < 1e-3 else f"{value:.4f}" if value and value < 0.1 else _shown(value)


def _tags(result: Record) -> str:
    return "error" if result.get("error") else "view" if result["kernels"] == 0 else ""


def _backward(result: Record) -> str:
    if result["avg_time_backward"] is not None or result.get("error"):
        return _ms(result["avg_time_backward"])
    return "no gradient" if any(note.startswith("No gradient") for note in result["notes"]) else "failed"


def _run(document: Record) -> Sheet:
    conditions, results = document["conditions"], document["results"]
    unsupported = [name for name, needed in SAMPLES_NEEDED.items() if conditions["runs"] < needed]
    columns: dict[str, Callable[[Record], str]] = {
        "Operator": lambda result: result["op"],
        "Inputs": lambda result: result["label"],
        "Forward ms": lambda result: _ms(result["avg_time_forward"]),
        "Backward ms": _backward,
        **{name + "*" * (name in unsupported): _percentile(name) for name in SAMPLES_NEEDED},
        "Memory": lambda result: _shown(result["memory_allocated_bytes"], units.size),
        "GFLOP/s": lambda result: _shown(result["gflops_per_s"] or None),
        "% peak": lambda result: _shown(result["percent_of_peak"], "{:.1f}".format),
        "Note": _tags,
    }
    if not conditions["backward"]:
        del columns["Backward ms"]
    if not any(map(_tags, results)):
        del columns["Note"]
    above = [] if document["complete"] else [f"INCOMPLETE: the run stopped after {counted(len(results), 'input')}."]
    below = [f"Error in {result['op']} {result['label']}: {result['error']}" for result in results if "error" in result]
    below += _notes(results)
    if conditions["backward"]:
        below.append("Percentiles are in ms, of forward plus backward. GFLOP/s and % peak are the forward pass's.")
    if unsupported:
        needs = ", ".join(f"{name} needs {SAMPLES_NEEDED[name]}" for name in unsupported)
        below.append(f"* Too few calls to tell from the slowest one: {needs}. Raise runs.")
    rows = [[cell(result) for cell in columns.values()] for result in results]
    return Sheet([*above, conditions_text(conditions)], list(columns), rows, below)


def _percentile(name: str) -> Callable[[Record], str]:
    return lambda result: _ms(result[f"{name}_time"])


def _notes(results: Sequence[Record]) -> list[str]:
    """One line for each note, however many operators have it."""
    operators: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        for note in result["notes"]:
            is_own = note.endswith(f".{result['op']}.") and note.startswith("No gradient")
            operators["No gradient: TVM has none." if is_own else note][result["op"]] = None
    return [f"{note.removesuffix('.')} ({', '.join(names)})." for note, names in operators.items()]


def _comparison(document: Record) -> Sheet:
    results = document["results"]
    passes = {"": ("avg_time_forward", "ratio")}
    if any(result["backward_ratio"] for result in results):
        passes[" backward"] = ("avg_time_backward", "backward_ratio")
    headers = [text for name in passes for text in (f"A{name} ms", f"B{name} ms", f"B÷A{name}")]
    rows = []
    for result in results:
        cells = [result["op"], result["label"]]
        for time, ratio in passes.values():
            cells += [*(_side(result[side], time) for side in "ab"), _shown(result[ratio], "{:.2f}×".format)]
        rows.append(cells)
    above = [
        f"{side.upper()}: {document[side]['file']}{'' if document[side]['complete'] else ' (INCOMPLETE)'}. "
        + conditions_text(document[side]["conditions"])
        for side in "ab"
    ]
    if document["differences"]:
        above.append(f"The conditions differ in: {', '.join(document['differences'])}.")
    below = [
        f"{document['compared']:,} of {counted(len(results), 'input')} compared. Below 1, B is faster.",
        "Ratios are indicative: the runs were made at different times, so a change of load looks like a change of "
        "speed. `debugexec compare` tests a difference.",
    ]
    return Sheet(above, ["Operator", "Inputs", *headers], rows, below)


def _side(result: Record | None, key: str) -> str:
    return "absent" if result is None else "error" if result.get("error") else _ms(result[key])
