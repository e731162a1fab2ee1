"""Two runs held against each other, one pair of tensors at a time."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from debugexec._analysis.conditions import Use, differences
from debugexec._analysis.layers import node_identity
from debugexec._analysis.numerics import alignment, closeness
from debugexec._analysis.numerics.divergence import Divergence, Findings, NodeResult, ranked, severity
from debugexec._base import counted
from debugexec._dump.dump import Dump, contents
from debugexec._types import Node, TensorStats
from debugexec.errors import DumpError

# From best to worst. A node is reported by its worst output.
_STATUS_ORDER = ("match", "statistics_match", "not_compared", "diverged")


def compare_dumps(a: Dump, b: Dump, tolerance: closeness.Tolerance) -> Findings:
    pairs = alignment.align(a, b)
    comparer = _Comparer(a, b, pairs, tolerance)
    matched = {index: comparer.node(list(own)) for index, own in groupby(pairs, lambda pair: pair.a.node.index)}
    nodes = _with_lost_sqnr([matched.get(node.index) or NodeResult(node, reason="not in B") for node in a.nodes])
    first = next((result for result in nodes if result.status == "diverged"), None)
    details = {
        "aligned_by": dict(Counter(result.details["aligned_by"] for result in matched.values())),
        "ranking": [result.node.index for result in ranked(nodes)],
        "unmatched_a": [node_identity(node) for node in a.nodes if node.index not in matched],
        "unmatched_b": [node_identity(node) for node in b.nodes if node.index not in comparer.groups_b],
    }
    return Findings(
        "diff",
        str(a.path),
        str(b.path),
        nodes,
        comparer.divergence(first) if first else None,
        tuple(differences(Use.DIFF, a, b)),
        tuple(_doubts(a, b, nodes)),
        tuple(_notes(nodes)),
        details,
    )


def _badness(result: NodeResult) -> tuple[Any, ...]:
    return _STATUS_ORDER.index(result.status), severity(result.errors) if result.errors else ()


class _Comparer:
    def __init__(self, a: Dump, b: Dump, pairs: list[alignment.Pair], tolerance: closeness.Tolerance) -> None:
        self._a, self._b, self._tolerance = a, b, tolerance
        self._precision_a, self._precision_b = _coarsest_so_far(a), _coarsest_so_far(b)
        self.groups_a = alignment.groups(a, {pair.a.node.index for pair in pairs})
        self.groups_b = alignment.groups(b, {pair.b.node.index for pair in pairs})

    def node(self, pairs: list[alignment.Pair]) -> NodeResult:
        result, pair = max(((self._pair(pair), pair) for pair in pairs), key=lambda item: _badness(item[0]))
        time_a = _time_us(self._a, self.groups_a[pair.a.node.index])
        others = {each.b.node.index for each in pairs}
        time_b = _time_us(self._b, [node for index in others for node in self.groups_b[index]])
        details = {
            "index_b": pair.b.node.index,
            "name_b": pair.b.node.name,
            "aligned_by": pair.method,
            "time_a_us": time_a,
            "time_b_us": time_b,
            "time_ratio": time_b / time_a if time_a and time_b else None,
        }
        return replace(result, tensor=pair.a.info.name or pair.b.info.name, details=details)

    def _pair(self, pair: alignment.Pair) -> NodeResult:
        node, left, right = pair.a.node, pair.a.info, pair.b.info
        dtype = closeness.coarsest([self._precision_a[node.index], self._precision_b[pair.b.node.index]])
        if math.prod(left.shape) != math.prod(right.shape):
            size = math.prod(left.shape)
            return NodeResult(node, "diverged", errors=closeness.Errors(size, size, shapes=(right.shape, left.shape)))
        if left.file and right.file:
            try:
                expected, actual = self._a.tensor(*pair.a.key), self._b.tensor(*pair.b.key)
            except DumpError as error:
                return NodeResult(node, reason="unreadable", read_error=str(error))
            # Nothing can be rerun here, so the rounding of large values is allowed for from the start.
            peak, typical = closeness.magnitude(expected)
            errors = closeness.measure(actual, expected, self._tolerance.limits(dtype, max(typical, min(1, peak))))
            return NodeResult(node, "match" if errors.agrees else "diverged", errors=errors)
        if not (left.stats and right.stats):
            return NodeResult(node, reason="values not stored")
        exact = not any(closeness.precision(info.dtype).epsilon for info in (left, right))
        limits = closeness.Limits(0, 0) if exact else self._tolerance.limits(dtype)
        if reason := _unlike_statistics(left.stats, right.stats, limits, left.dtype == right.dtype):
            return NodeResult(node, "diverged", reason=reason)
        return NodeResult(node, "statistics_match", reason="only statistics stored")

    def divergence(self, result: NodeResult) -> Divergence:
        node, other = result.node, result.details["index_b"]
        since = self.groups_a[node.index] + self.groups_b[other]
        layers = tuple(dict.fromkeys(layer for member in since for layer in member.layers))
        explanation = f"In B it is node {other} {result.details['name_b']!r}."
        if result.reason:
            explanation += f" Only statistics were stored, and {result.reason}."
        if len(layers) > 1:
            explanation += " The runs share no tensor between these layers, so any of them may be the cause."
        return Divergence(node.index, node.name, layers, result.tensor, result.errors, explanation, index_b=other)


def _coarsest_so_far(dump: Dump) -> dict[int, str]:
    """A float32 tensor that was computed from float16 ones is no more exact than they are."""
    found: dict[int, str] = {}
    for node in dump.nodes:
        own = [info.dtype for info in node.outputs] + [arg.dtype for arg in node.args if arg.dtype]
        found[node.index] = closeness.coarsest(["bool", *own, *(found.get(i, "bool") for i in node.producers)])
    return found


def _unlike_statistics(a: TensorStats, b: TensorStats, limits: closeness.Limits, same_dtype: bool) -> str | None:
    if a.nan != b.nan:
        return f"the count of NaN is {b.nan:,} against {a.nan:,}"
    peak = max(abs(a.min or 0), abs(a.max or 0))
    if not same_dtype and max(peak, abs(b.min or 0), abs(b.max or 0)) >= closeness.MASK:
        return None
    if a.inf != b.inf:
        return f"the count of Inf is {b.inf:,} against {a.inf:,}"
    for name in ("min", "max", "mean"):
        left, right = getattr(a, name), getattr(b, name)
        if left is not None and right is not None and abs(left - right) > limits.atol + limits.rtol * peak:
            return f"the {name} is {right:.6g} against {left:.6g}"
    return None


def _time_us(dump: Dump, nodes: list[Node]) -> float | None:
    timed = contents(dump).node_timings
    if not all(node.index in timed and timed[node.index].repeats_us.size for node in nodes):
        return None
    return sum(float(timed[node.index].repeats_us.mean()) for node in nodes)


def _with_lost_sqnr(nodes: list[NodeResult]) -> list[NodeResult]:
    """How much worse each node is than its worst input: error that it added, and did not inherit."""
    reaching: dict[int, float] = {}
    for result in nodes:
        before = min((reaching.get(index, math.inf) for index in result.node.producers), default=math.inf)
        own = result.errors.sqnr_db if result.errors else None
        reaching[result.node.index] = before if own is None else own
        if result.details:
            result.details["sqnr_lost_db"] = before - own if own is not None and before < math.inf else None
    return nodes


def _doubts(a: Dump, b: Dump, nodes: list[NodeResult]) -> Iterator[str]:
    for label, dump in (("A", a), ("B", b)):
        if not dump.complete:
            yield f"{label} is incomplete: it stops after {counted(len(dump.nodes), 'node')}."
    if errors := [result.read_error for result in nodes if result.read_error]:
        yield f"{counted(len(errors), 'node')} could not be read. {errors[0]}"


def _notes(nodes: list[NodeResult]) -> Iterator[str]:
    if unstored := sum(bool(result.details) and result.errors is None for result in nodes):
        yield (
            f"Values are missing for {counted(unstored, 'matched node')}. Statistics can show that two tensors "
            "differ, but not that they agree: profile both with --tensors all."
        )
    if any(result.details.get("aligned_by") == "node name" for result in nodes):
        yield "Without layer names, nodes of one name are taken to compute the same thing, which they may not."
    if any(result.details.get("time_ratio") for result in nodes):
        yield "Time ratios (B ÷ A) come from one run each and are only indicative; `debugexec compare` tests them."
