"""Each node with what was measured and worked out for it."""

from typing import NamedTuple

from debugexec._analysis import memory, roofline, statistics
from debugexec._dump.dump import Dump
from debugexec._model.graph import Node
from debugexec._model.timing import NodeTiming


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
    timings = dump._timing.nodes if dump._timing else {}
    described = statistics.describe_each([timing.samples_us for timing in timings.values()])
    times = dict(zip(timings, described, strict=True))
    rows = []
    bandwidths: dict[int, float] = {}
    for node, live in zip(dump.nodes, memory.live_bytes(dump.nodes, dump._run.outputs), strict=True):
        time = times.get(node.index)
        placed = roofline.place(node, time.mean_us if time else 0.0, dump.conditions.peak, bandwidths)
        rows.append(NodeRow(node, timings.get(node.index), time, placed, live))
    return rows
