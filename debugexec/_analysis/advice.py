"""What to do about a profile. Each rule speaks only where the dump holds its evidence."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from debugexec._analysis.rows import NodeRow
from debugexec._analysis.summary import Summary
from debugexec._model.messages import counted
from debugexec._model.units import duration, figure

# Below this, a model's time is call overhead, and no schedule or target changes it.
_SHORTEST_KERNEL_US = 20
_WORTH_A_THREAD_US = 200
# For libraries that come without a description, TVM's kernel names are the evidence.
_LAYOUT_NAME = re.compile(
    r"(tvmgen_\w+?_)?(fused?_)?((transpose|layout_transform|reshape|concatenate|split|strided_slice|"
    r"expand_dims|squeeze|broadcast_to|(nn_)?pad|__copy)\d*_?)+\d*"
)
_ELEMENTWISE_NAME = re.compile(r"(tir_)?(add|subtract|multiply|divide|relu|sigmoid|tanh|erf|exp|sqrt|power)\d*")


@dataclass(frozen=True)
class Advice:
    kind: str
    at_stake_us: float
    """The time of the nodes that it concerns; at best, most of it can be saved."""
    evidence: str
    action: str


def advise(summary: Summary) -> list[Advice]:
    if not summary.total_us:
        return []
    found = [advice for rule in _RULES if (advice := rule(summary))]
    return sorted(found, key=lambda advice: -advice.at_stake_us)


def _kind(summary: Summary, row: NodeRow) -> str:
    kernel = row.node.kernel
    if kernel in summary.kernels:
        return summary.kernels[kernel].kind
    if _LAYOUT_NAME.fullmatch(kernel[:200]):
        return "layout"
    return "elementwise" if _ELEMENTWISE_NAME.fullmatch(kernel) else "other"


def _time(rows: list[NodeRow]) -> float:
    return sum(row.mean_us for row in rows)


def _portion(summary: Summary, rows: list[NodeRow], noun: str) -> str:
    return f"{summary.share(_time(rows)):.0f}% of the time is in {counted(len(rows), noun)}"


def _contractions(summary: Summary) -> list[NodeRow]:
    if not summary.kernels:
        return []
    return [row for row in summary.timed if row.mean_us >= _SHORTEST_KERNEL_US and _kind(summary, row) == "contraction"]


def _unscheduled(summary: Summary) -> Advice | None:
    rows = [
        row
        for row in _contractions(summary)
        if summary.kernels[row.node.kernel].scheduled is False and (row.roofline.percent_of_peak or 0) < 30
    ]
    if summary.share(_time(rows)) < 15:
        return None
    evidence = f"{_portion(summary, rows, 'unscheduled matmul or convolution node')}"
    if all(row.node.flops for row in rows):
        evidence += f", at {figure(sum(row.node.flops or 0 for row in rows) / _time(rows) / 1e3)} GFLOP/s"
        if peak := summary.run.conditions.peak:
            evidence += f" of a possible {figure(peak.gflops)}"
    action = "Build with --schedule reorder (schedule='reorder'), which lets their loops vectorise, or tune them."
    return Advice("unscheduled", _time(rows), evidence + ".", action)


def _single_thread(summary: Summary) -> Advice | None:
    threads = summary.run.conditions.threads or 1
    if threads < 2:
        return None
    rows = [
        row
        for row in _contractions(summary)
        if row.mean_us >= _WORTH_A_THREAD_US and summary.kernels[row.node.kernel].parallel is False
    ]
    if summary.share(_time(rows)) < 25:
        return None
    evidence = f"{_portion(summary, rows, 'node')} with no parallel loop, so 1 of {threads} threads works."
    action = "Build with --schedule parallel (schedule='parallel')."
    return Advice("single-thread", _time(rows) * (1 - 1 / threads), evidence, action)


def _vector_instructions(summary: Summary) -> Advice | None:
    unused, rows = summary.run.conditions.unused_vector_features, _contractions(summary)
    if not unused or summary.share(_time(rows)) < 15:
        return None
    portion = _portion(summary, rows, "matmul or convolution node")
    evidence = f"The target does not use this processor's {', '.join(unused)}, and {portion}."
    action = "Build with --target native, or with the -mcpu of the machine that will run the model."
    # Twice the lanes at the least, so half the time at the least.
    return Advice("vector-instructions", _time(rows) / 2, evidence, action)


def _unfused(summary: Summary) -> Advice | None:
    conditions = summary.run.conditions
    if conditions.fused or conditions.kind != "relax":
        return None
    if conditions.fused is None and any(row.node.kernel.startswith("fused") for row in summary.rows):
        return None
    readers = Counter(producer for row in summary.rows for producer in row.node.producers)
    rows = [
        row
        for row in summary.timed
        if _kind(summary, row) == "elementwise" and any(readers[index] == 1 for index in row.node.producers)
    ]
    if len(rows) < 2 or summary.share(_time(rows)) < 2:
        return None
    evidence = f"The build is unfused: {_portion(summary, rows, 'elementwise node')} that could join a producer."
    action = "Build with debugexec build, or pass relax_pipeline=relax.get_default_pipeline(target) to tvm.compile."
    return Advice("unfused", _time(rows), evidence, action)


def _layout(summary: Summary) -> Advice | None:
    rows = [row for row in summary.timed if row.mean_us >= _SHORTEST_KERNEL_US and _kind(summary, row) == "layout"]
    if summary.share(_time(rows)) < 30:
        return None
    worst = max(rows, key=lambda row: row.mean_us).node
    evidence = f"{_portion(summary, rows, 'node')} that only move data; the slowest is node {worst.index}."
    action = "Keep one layout from input to output, and bind weights as constants so that their transposes fold."
    return Advice("layout", _time(rows), evidence, action)


def _outside_kernels(summary: Summary) -> Advice | None:
    gap, whole = summary.gap_us, summary.end_to_end
    if gap is None or whole is None or summary.timing is None:
        return None
    # Medians, so that one slow run is no evidence. Nodes timed alone are up to a fifth faster anyway.
    typical_gap = whole.p50_us - sum(row.time.p50_us for row in summary.timed if row.time)
    least = 0.25 if summary.timing.mode == "graph" else 0.5
    if min(gap, typical_gap) < max(least * whole.p50_us, _SHORTEST_KERNEL_US):
        return None
    evidence = (
        f"{100 * gap / whole.mean_us:.0f}% of the end-to-end time ({duration(gap)}) is outside "
        f"the {counted(len(summary.rows), 'kernel call')}."
    )
    action = "Fuse, give static shapes, or batch more work into a run, so that the runtime has less to do."
    return Advice("outside-kernels", gap, evidence, action)


def _noise(summary: Summary) -> Advice | None:
    repeats = [row.timing.repeats_us for row in summary.timed if row.timing]
    if summary.total_us < 10 * _SHORTEST_KERNEL_US:
        return None
    action = "Close other programs, raise --repeat, and trust p50 over the mean."
    excess = summary.total_us - sum(row.time.p50_us for row in summary.timed if row.time)
    if summary.share(excess) >= 15:
        evidence = f"The measurement was noisy: slow outliers make up {summary.share(excess):.0f}% of the node sum."
        return Advice("noisy", excess, evidence, action)
    if len(repeats[0]) < 3 or len(set(map(len, repeats))) > 1:
        return None
    low, high = np.percentile(np.sum(repeats, axis=0), [10, 90])
    if high < 1.3 * low:
        return None
    evidence = f"The measurement was noisy: the node sum went from {duration(low)} to {duration(high)} between repeats."
    return Advice("noisy", float(high - low), evidence, action)


_RULES: tuple[Callable[[Summary], Advice | None], ...] = (
    _unscheduled,
    _single_thread,
    _vector_instructions,
    _unfused,
    _layout,
    _outside_kernels,
    _noise,
)
