"""Samples and tensors as a few bins, which is all of them that a page carries."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from debugexec._analysis.statistics import Distribution
from debugexec._base import Array
from debugexec._dump import values
from debugexec._dump.dump import Dump
from debugexec._types import Node, Samples
from debugexec.errors import DumpError

BINS = 32
MAX_TENSORS = 2_000
MAX_VALUES = 100_000_000


def of_samples(samples: Samples, time: Distribution) -> dict[str, Any]:
    """Bins from the least sample to the greatest, on a log scale where an outlier would flatten the rest."""
    log = 0 < 4 * time.min_us < time.max_us
    if log:
        counts = _count(np.log(samples), math.log(time.min_us), math.log(time.max_us))
    else:
        counts = _count(samples, time.min_us, time.max_us)
    return {"log": log, "counts": counts.tolist()}


def _count(finite: Array, low: float, high: float) -> Array:
    # Halves, because the span of a float64 tensor can overflow.
    span = high / 2 - low / 2
    if not span > 0:
        return np.array([finite.size])
    positions = np.clip((finite / 2 - low / 2) / span * BINS, 0, BINS - 1)
    return np.bincount(positions.astype(np.intp), minlength=BINS)


class TensorHistograms:
    """Reads stored tensors, one at a time and in the order given, for as long as the limits allow."""

    def __init__(self, dump: Dump, nodes: Iterable[Node]) -> None:
        self.found: dict[tuple[int, int], dict[str, Any]] = {}
        self.skipped = 0
        self.unreadable = 0
        values_left = MAX_VALUES
        for node in nodes:
            for output, info in enumerate(node.outputs):
                if info.file is None:
                    continue
                size = math.prod(info.shape)
                if size > values_left or len(self.found) >= MAX_TENSORS:
                    self.skipped += 1
                    continue
                values_left -= size
                try:
                    self.found[node.index, output] = _of_tensor(dump, node, output)
                except DumpError as error:
                    self.unreadable += 1
                    self.found[node.index, output] = {"problem": str(error)}


def _of_tensor(dump: Dump, node: Node, output: int) -> dict[str, Any]:
    array = dump.tensor(node.index, output)
    stats = node.outputs[output].stats or values.statistics(array)
    if stats.min is None or stats.max is None:
        return {"stats": vars(stats), "counts": []}
    counts = sum(_count(chunk[np.isfinite(chunk)], stats.min, stats.max) for chunk in values.real_chunks(array))
    return {"stats": vars(stats), "counts": np.atleast_1d(counts).tolist()}
