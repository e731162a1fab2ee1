"""The findings of `check` and `diff` for people: the verdict first, and all of it on one screen."""

from collections import Counter
from collections.abc import Callable, Iterator

from debugexec._analysis.layers import main_layer
from debugexec._analysis.numerics.closeness import Errors
from debugexec._analysis.numerics.divergence import COMPARED, Difference, Divergence, Findings, NodeResult, ranked
from debugexec._base.messages import counted, listing
from debugexec.report import _text
from debugexec.report._prose import target_text

_ROWS = 8
_TEXT_COLUMNS = {"Layer", "Node", "Status"}
_STATUSES = {
    "match": "within tolerance",
    "rounding": "off by rounding alone",
    "inherited": "wrong only through their inputs",
    "diverged": "diverging",
}


def verdict(findings: Findings) -> str:
    compared = findings.count(*COMPARED)
    if first := findings.first_divergence:
        where = first.name if first.index is None else f"node {first.index} {first.name!r}"
        if first.layer:
            return f"Diverges at layer {first.layer!r} ({first.op}), in {where}."
        return f"Diverges at {where}" + (f", layers {listing(first.layers, 4)}." if first.layers else ".")
    if findings.outcome == "agrees":
        return f"No divergence in the {compared:,} of {counted(len(findings.nodes), 'node')} compared."
    return " ".join(["Inconclusive:", *([] if compared else ["no node's values could be compared."]), *findings.doubts])


def terminal(findings: Findings, wide: bool) -> str:
    blocks = [[_text.wrap(line) for line in block] for block in _opening(findings)]
    blocks += [[title, table] for title, table in _tables(findings, "simple", wide)]
    blocks.append([_text.wrap(line) for line in _closing(findings)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def markdown(findings: Findings) -> str:
    opening, closing = _opening(findings), [list(_closing(findings))]
    headline = f"**{_text.markdown_text(opening[0].pop(0))}**"
    above, below = (
        ["\n".join(f"- {_text.markdown_text(line)}" for line in block) for block in blocks if block]
        for blocks in (opening, closing)
    )
    tables = [part for titled in _tables(findings, "pipe", wide=False) for part in titled]
    return "\n\n".join([headline, *above, *tables, *below])


def _opening(findings: Findings) -> list[list[str]]:
    """Conditions come before any figure, as they may explain it."""
    sides = ("Reference", "Build") if findings.kind == "check" else ("A", "B")
    head = [verdict(findings), f"{sides[0]}: {findings.expected}", f"{sides[1]}: {findings.actual}"]
    head += [_difference_text(item) for item in findings.differences]
    first = findings.first_divergence
    return [head, list(_divergence(first)) if first else [], list(_coverage(findings))]


def _divergence(first: Divergence) -> Iterator[str]:
    yield first.explanation
    if first.layers:
        yield f"Layers: {listing(first.layers)}"
    if first.errors:
        yield from _error_lines(first.errors, f"Tensor {first.tensor!r}" if first.tensor else "Its output")
    if first.reproducer:
        yield f"Reproducer, with its inputs and outputs beside it: {first.reproducer}"


def _error_lines(errors: Errors, subject: str) -> Iterator[str]:
    if errors.shapes:
        yield f"{subject} has shape {list(errors.shapes[0])}, and should have {list(errors.shapes[1])}."
        return
    limits = f"are beyond rtol {errors.rtol:.2g}, atol {errors.atol:.2g}" if errors.rtol or errors.atol else "differ"
    yield (
        f"{subject}: {errors.mismatched:,} of {counted(errors.elements, 'element')} {limits}. "
        f"Largest finite error: {_number(errors.max_abs_error)}."
    )
    if worst := errors.worst:
        actual, expected = (f"{v:.7g}" if isinstance(v, float) else v for v in (worst.actual, worst.expected))
        yield f"Worst element: {list(worst.index)} is {actual}, expected {expected}."
    counts = ("NaN", errors.nan, errors.expected_nan), ("Inf", errors.inf, errors.expected_inf)
    yield " ".join(f"{name}: {found:,}, expected {wanted:,}." for name, found, wanted in counts)


def _coverage(findings: Findings) -> Iterator[str]:
    compared = findings.count(*COMPARED)
    counts = ", ".join(f"{n:,} {text}" for status, text in _STATUSES.items() if (n := findings.count(status)))
    yield f"Compared {compared:,} of {counted(len(findings.nodes), 'node')}" + (f": {counts}." if counts else ".")
    if reasons := Counter((r.reason or "").partition(":")[0] for r in findings.nodes if r.status not in COMPARED):
        yield "Not compared: " + ", ".join(f"{count:,} ({reason})" for reason, count in reasons.items()) + "."
    if methods := findings.details.get("aligned_by"):
        yield "Aligned by " + ", ".join(f"{method} ({count:,})" for method, count in methods.items()) + "."
    if outputs := findings.details.get("outputs"):
        differing = [output["name"] for output in outputs if output["status"] != "match"]
        largest = _number(max(output["max_abs_error"] or 0 for output in outputs))
        state = f"beyond tolerance in {listing(differing, 4)}" if differing else "within tolerance"
        yield f"Model outputs: {state}; largest finite error {largest}."


def _closing(findings: Findings) -> Iterator[str]:
    for side in "ab":
        if nodes := findings.details.get(f"unmatched_{side}"):
            names = listing(((node["layers"] or [node["name"]])[-1] for node in nodes), 3)
            yield f"Only in {side.upper()}, {counted(len(nodes), 'node')}: {names}."
    yield from findings.doubts if findings.first_divergence else ()
    yield from findings.notes


def _tables(findings: Findings, style: str, wide: bool) -> Iterator[tuple[str, str]]:
    columns = _columns(findings)
    for title, rows in _selections(findings, wide):
        if rows:
            cells = [[cell(row) for cell in columns.values()] for row in rows]
            spare = "Node" if all(row.node.layers for row in rows) else None
            width = None if wide else _text.WIDTH
            yield title, _text.table(list(columns), cells, _TEXT_COLUMNS, style=style, width=width, spare=spare)


def _selections(findings: Findings, wide: bool) -> Iterator[tuple[str, list[NodeResult]]]:
    if wide:
        yield "Every node, in execution order:", findings.nodes
    elif findings.first_divergence:
        rows = [result for result in findings.nodes if result.status != "not_compared"]
        start = next((i for i, result in enumerate(rows) if result.status == "diverged"), 0)
        rows = rows[max(start - 2, 0) :][: _ROWS - 2]
        yield "Around the first divergence (--wide lists every node):", rows
    if findings.kind == "diff" or not (wide or findings.first_divergence):
        worst = ranked(findings.nodes)
        yield "Largest relative errors:", worst[:_ROWS]
        if findings.kind == "diff" and not (worst or wide or findings.first_divergence):
            timed = [result for result in findings.nodes if result.details.get("time_ratio")]
            yield "Slowest nodes:", sorted(timed, key=lambda result: -result.details["time_a_us"])[:_ROWS]


def _columns(findings: Findings) -> dict[str, Callable[[NodeResult], str]]:
    def error(name: str, form: str) -> Callable[[NodeResult], str]:
        return lambda result: _number(getattr(result.errors, name, None), form)

    def detail(name: str, form: str) -> Callable[[NodeResult], str]:
        return lambda result: _number(result.details.get(name), form)

    columns: dict[str, Callable[[NodeResult], str]] = {"#": lambda result: str(result.node.index)}
    if any(result.node.layers for result in findings.nodes):
        columns["Layer"] = _layer_cell
    columns |= {
        "Node": lambda result: result.node.name,
        "Status": lambda result: result.status.replace("_", " "),
        "Max error": error("max_abs_error", ".3g"),
        "Cosine": error("cosine", ".6f"),
        "SQNR dB": error("sqnr_db", ".1f"),
    }
    if findings.kind == "diff":
        return columns | {"Lost dB": detail("sqnr_lost_db", ".1f"), "Time B÷A": detail("time_ratio", ".2f")}
    if any(result.details.get("own_max_abs_error") is not None for result in findings.nodes):
        columns["Own error"] = detail("own_max_abs_error", ".3g")
    return columns


def _difference_text(item: Difference) -> str:
    a, b = item.a, item.b
    if item.name == "target" and (brief := (target_text(a), target_text(b)))[0] != brief[1]:
        a, b = brief
    return f"Differs: {item.name} is {a} in A, and {b} in B."


def _layer_cell(result: NodeResult) -> str:
    layers = result.node.layers
    return (main_layer(result.node) or "?") + (f" +{len(layers) - 1}" if len(layers) > 1 else "")


def _number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)
