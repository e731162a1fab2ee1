"""How the time of a route's calls, and of each layer in them, changes with their position and their shapes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from debugexec._analysis import layers
from debugexec._analysis.live.overview import RouteCalls
from debugexec._dump.live import own_times
from debugexec._types import Node, Samples

_MOST_POINTS = 40
_MOST_DIMENSIONS = 3
# The median of three calls is the least that a cold first call cannot move.
_CALLS_IN_A_POINT = 3
_CALLS_FOR_A_TREND = 12
_LEAST_SIGMAS = 3
_LEAST_CHANGE = 0.05

Trend = Literal["grows", "shrinks", "none"]


class Series(NamedTuple):
    times_us: Samples
    """The median of each point's calls."""
    slope_us: float
    """For each unit of the curve's axis: the median of the slopes between all pairs of points."""

    @property
    def change_us(self) -> float:
        return float(self.times_us[-1] - self.times_us[0])


class Curve(NamedTuple):
    dimension: str | None
    """The argument's dimension that is the axis, as `tokens[1]`. None where the axis is the call's position."""
    values: Samples
    """Each point's place on the axis."""
    calls: list[int]
    """How many kept calls each point has."""
    step: Series
    layers: dict[str, Series]
    trend: Trend | None
    """None where there are too few calls to tell."""


def layer_of(node: Node, fold: bool) -> str:
    """The curve that holds a node's time: its module's, or its kernel's where its layer is unknown."""
    return "/".join(layers.module_path(node, fold)) if node.layers else node.kernel


def curves(calls: RouteCalls, nodes: Sequence[Node], parameters: Sequence[str], fold: bool) -> list[Curve]:
    """Over the position, and then over the dimensions that changed. There is none for a single call."""
    kept = calls.kept
    members = defaultdict(list)
    for node in nodes:
        members[layer_of(node, fold)].append(node.index)
    own = own_times(kept.node_durations_us, calls.route.parents)
    times = np.column_stack([kept.durations_us, *(own[:, indices].sum(axis=1) for indices in members.values())])
    changing = sorted(_dimensions(calls, parameters), key=lambda each: -abs(_correlation(each[1], kept.durations_us)))
    found = []
    for dimension, places in [(None, kept.positions.astype(np.float64)), *changing[:_MOST_DIMENSIONS]]:
        points = _points(places, max(2, len(places) // _CALLS_IN_A_POINT) if dimension is None else _MOST_POINTS)
        if len(points) > 1:
            values = np.array([np.median(places[rows]) for rows in points])
            medians = np.array([np.median(times[rows], axis=0) for rows in points])
            step, *each_layer = map(Series, medians.T, _slopes(values, medians).tolist())
            trend = _trend(places, kept.durations_us, step)
            by_name = dict(zip(members, each_layer, strict=True))
            found.append(Curve(dimension, values, list(map(len, points)), step, by_name, trend))
    return found


def _dimensions(calls: RouteCalls, parameters: Sequence[str]) -> Iterator[tuple[str, Samples]]:
    """Each dimension that is not the same in all calls, with its size in each. Of equal ones, only the first."""
    seen = set()
    for position, shapes in enumerate(zip(*calls.route.shapes, strict=False)):
        name = parameters[position] if position < len(parameters) else f"argument {position}"
        for axis, sizes in enumerate(zip(*(shape or () for shape in shapes), strict=False)):
            if len(set(sizes)) > 1 and sizes not in seen:
                seen.add(sizes)
                yield f"{name}[{axis}]", np.array(sizes, dtype=np.float64)[calls.kept.shapes]


def _points(places: Samples, most: int) -> list[np.ndarray]:
    """The calls of each point, in the axis's order. Calls at one place stay together."""
    distinct, ranks = np.unique(places, return_inverse=True)
    count = min(len(distinct), most, _MOST_POINTS)
    points = ranks * count // len(distinct)
    return [np.flatnonzero(points == point) for point in range(count)]


def _slopes(values: Samples, medians: Samples) -> Samples:
    first, second = np.triu_indices(len(values), 1)
    slopes = (medians[second] - medians[first]) / (values[second] - values[first])[:, None]
    return np.asarray(np.median(slopes, axis=0))


def _trend(places: Samples, durations_us: Samples, step: Series) -> Trend | None:
    """A change must be steady, beyond chance, and large enough to matter."""
    scale = math.sqrt(len(places) - 1)
    # If nearly all calls are at one place, not even times in perfect order could show a trend.
    best_sigmas = _correlation(np.sort(places), np.arange(len(places), dtype=np.float64)) * scale
    if len(places) < _CALLS_FOR_A_TREND or best_sigmas < _LEAST_SIGMAS:
        return None
    sigmas = _correlation(places, durations_us) * scale
    changes = np.array([step.change_us, step.slope_us * np.ptp(places)]) * np.sign(sigmas)
    if abs(sigmas) < _LEAST_SIGMAS or changes.min() < _LEAST_CHANGE * np.median(durations_us):
        return "none"
    return "grows" if sigmas > 0 else "shrinks"


def _correlation(a: Samples, b: Samples) -> float:
    """Spearman's, and 0 where either side is constant."""
    left, right = _centred_ranks(a), _centred_ranks(b)
    spread = math.sqrt((left @ left) * (right @ right))
    return float(left @ right / spread) if spread else 0.0


def _centred_ranks(values: Samples) -> Samples:
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[groups] - len(values) / 2)
