"""What the processes of a comparison measured, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from debugexec._analysis.regression import pairing, significance
from debugexec._analysis.regression.pairing import Unit
from debugexec._analysis.regression.significance import Criteria, Estimate
from debugexec._types.nodes import Node
from debugexec.errors import InputError


@dataclass(frozen=True)
class ProcessTimes:
    nodes: tuple[Node, ...]
    """Those that took time."""
    medians_us: tuple[float, ...]
    end_to_end_us: float | None
    samples: int
    """Behind each node's median, at the least."""
    conditions: dict[str, Any]


Pair = tuple[ProcessTimes, ProcessTimes]


class Evidence:
    def __init__(self, pairs: Sequence[Pair], criteria: Criteria) -> None:
        self.pairs, self.criteria = pairs, criteria
        self.a, self.b = pairs[0]
        sides = [[pair[side] for pair in pairs] for side in (0, 1)]
        for label, processes in zip("AB", sides, strict=True):
            if len({tuple(node.name for node in each.nodes) for each in processes}) > 1:
                raise InputError(f"{label} called other kernels from one run to the next. Its path must be fixed.")
            if not processes[0].nodes and processes[0].end_to_end_us is None:
                raise InputError(f"Nothing of {label} could be timed, so nothing was compared.")
        if not (self.a.nodes or self.b.nodes):
            raise InputError("Neither model calls a kernel that can be timed, so nothing was compared.")
        self.matching = pairing.match(self.a.nodes, self.b.nodes)
        self.whole_is_node_sum = any(each.end_to_end_us is None for pair in pairs for each in pair)
        self.medians_us = [np.array([each.medians_us for each in processes]) for processes in sides]
        columns = []
        for side, (processes, medians) in enumerate(zip(sides, self.medians_us, strict=True)):
            whole = medians.sum(axis=1) if self.whole_is_node_sum else [each.end_to_end_us for each in processes]
            parts = [medians[:, unit.b if side else unit.a].sum(axis=1) for unit in self.matching.units]
            columns.append(np.array([whole, *parts]).T)
        # The whole model is tested in one family with the nodes, as any of them can raise the alarm.
        self.estimates = significance.judge(columns[0], columns[1], criteria)

    @property
    def whole(self) -> Estimate:
        return self.estimates[0]

    @property
    def units(self) -> list[tuple[Unit, Estimate]]:
        return list(zip(self.matching.units, self.estimates[1:], strict=True))
