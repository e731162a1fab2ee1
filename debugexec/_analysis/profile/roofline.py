"""How close a node comes to what the device can do."""

from typing import Literal, NamedTuple

from debugexec._types import Node, Peak


class Roofline(NamedTuple):
    gflops_per_s: float | None = None
    gb_per_s: float | None = None
    bound: Literal["compute", "memory"] | None = None
    percent_of_peak: float | None = None
    """The least time that its FLOPs or its bytes could take, over the time it took."""


def place(node: Node, mean_us: float, peak: Peak | None, known_bandwidths: dict[int, float] | None = None) -> Roofline:
    """`known_bandwidths` keeps the roof of each size from one call to the next, as a model repeats its sizes."""
    if mean_us <= 0 or (node.flops is None and node.bytes_touched is None):
        return Roofline()
    gflops = None if node.flops is None else node.flops / mean_us / 1e3
    gb_per_s = None if node.bytes_touched is None else node.bytes_touched / mean_us / 1e3
    if peak is None or gflops is None or gb_per_s is None:
        return Roofline(gflops, gb_per_s)
    roofs, nbytes = {} if known_bandwidths is None else known_bandwidths, node.bytes_touched or 0
    if nbytes not in roofs:
        roofs[nbytes] = bandwidth_for(nbytes, peak)
    compute_roof, memory_roof = compute_peak(node, peak), roofs[nbytes]
    if compute_roof <= 0 or memory_roof <= 0:
        return Roofline(gflops, gb_per_s)
    compute, memory = gflops / compute_roof, gb_per_s / memory_roof
    return Roofline(gflops, gb_per_s, "compute" if compute > memory else "memory", 100 * max(compute, memory))


def compute_peak(node: Node, peak: Peak) -> float:
    """The peak is measured in float32; a vector holds half as many float64 values."""
    return peak.gflops / (2 if "float64" in [info.dtype for info in node.outputs] else 1)


def bandwidth_for(nbytes: int, peak: Peak) -> float:
    """Data that could be in a cache, wholly or in part, is held to that cache's speed, so the roof is never too low."""
    whole = rate = nanoseconds = 0.0
    placed = 0
    for level in peak.bandwidths:
        if level.gb_per_s <= 0:
            return 0.0
        size, rate = level.working_set_bytes, level.gb_per_s
        whole = rate if size <= nbytes else max(whole, rate)
        # The fastest memory is filled first, and each next one takes what is left.
        portion = max(min(size, nbytes) - placed, 0)
        nanoseconds += portion / rate
        placed += portion
    return max(whole, nbytes / (nanoseconds + (nbytes - placed) / rate)) if rate and nbytes > 0 else whole
