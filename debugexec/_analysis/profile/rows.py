"""Each node with what was measured and worked out for it."""

from typing import NamedTuple

from debugexec._analysis import statistics
from debugexec._analysis.profile import memory, roofline
from debugexec._dump.dump import Dump, contents
from debugexec._types.nodes import Node
from debugexec._types.timing import NodeTiming


class NodeRow(NamedTuple):
    node: Node
    timing: NodeTiming | None
    time: statistics.Distribution | None
    roofline: roofline.Roofline
    live_bytes: int

    @property
    def mean_us(self) -> float:
        """Zero for a node that was not timed, so that sums need no care."""
        return self.time.mean_us if self.time else 0.0


def node_rows(dump: Dump) -> list[NodeRow]:
    timings = contents(dump).node_timings
    described = statistics.describe_each([timing.samples_us for timing in timings.values()])
    times = dict(zip(timings, described, strict=True))
    rows = []
    bandwidths: dict[int, float] = {}
    for node, live in zip(dump.nodes, memory.live_bytes(dump.nodes, contents(dump).run.outputs), strict=True):
        time = times.get(node.index)
        placed = roofline.place(node, time.mean_us if time else 0.0, dump.conditions.peak, bandwidths)
        rows.append(NodeRow(node, timings.get(node.index), time, placed, live))
    return rows
