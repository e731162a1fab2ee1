"""A live run as a whole: the calls of each entry function, and the time outside them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from debugexec._analysis import statistics
from debugexec._dump.live import LiveRun
from debugexec._types.live import Entry, KeptCalls, Route


class RouteCalls(NamedTuple):
    route: Route
    kept: KeptCalls
    time: statistics.Distribution


class EntryCalls(NamedTuple):
    entry: Entry
    routes: list[RouteCalls]
    time: statistics.Distribution | None
    """Of the calls that returned; None if none was recorded."""


class Overview:
    def __init__(self, run: LiveRun) -> None:
        self.run, self.index = run, run.index
        self.entries = [_entry_calls(run, entry) for entry in run.index.entries]
        self.routes = [each for entry in self.entries for each in entry.routes]
        self.calls = sum(entry.calls for entry in run.index.entries)
        self.in_calls_us = sum(entry.total_us for entry in run.index.entries)
        self.threads = len({thread for each in self.routes for thread in each.kept.threads.tolist()})

    @property
    def outside_us(self) -> float | None:
        """The time in which no call ran. None where calls of several threads may overlap, and some were not kept."""
        if self.threads <= 1:
            return max(self.index.wall_us - self.in_calls_us, 0)
        if any(each.route.kept < each.route.calls for each in self.routes):
            return None
        if any(entry.unrecorded_calls for entry in self.index.entries):
            return None
        starts = np.concatenate([each.kept.starts_us for each in self.routes])
        ends = starts + np.concatenate([each.kept.durations_us for each in self.routes])
        order = np.argsort(starts)
        covered_until = np.maximum.accumulate(ends[order])
        idle = starts[order] - np.concatenate([[0], covered_until[:-1]])
        return float(np.maximum(idle, 0).sum() + max(self.index.wall_us - covered_until[-1], 0))

    @property
    def first_call_us(self) -> float | None:
        """When the first recorded call began."""
        return min((float(each.kept.starts_us.min()) for each in self.routes), default=None)


def _entry_calls(run: LiveRun, entry: Entry) -> EntryCalls:
    routes = []
    for route in entry.routes:
        kept = run.calls(route)
        time = statistics.describe(kept.durations_us)._replace(min_us=route.shortest_us, max_us=route.longest_us)
        routes.append(RouteCalls(route, kept, time.standing_for(route.calls, route.total_us / route.calls)))
    if not routes or entry.mean_us is None:
        return EntryCalls(entry, routes, None)
    extremes = min(each.time.min_us for each in routes), max(each.time.max_us for each in routes)
    time = _pooled(routes)._replace(min_us=extremes[0], max_us=extremes[1])
    return EntryCalls(entry, routes, time.standing_for(entry.calls - entry.failed_calls, entry.mean_us))


def _pooled(routes: Sequence[RouteCalls]) -> statistics.Distribution:
    """Routes are thinned at different rates, so each sample weighs as much as the calls that it stands for."""
    samples = np.concatenate([each.kept.durations_us for each in routes])
    weights = np.concatenate([np.full(each.route.kept, each.route.calls / each.route.kept) for each in routes])
    order = np.argsort(samples)
    even_ranks = (np.arange(len(samples)) + 0.5) * weights.mean()
    return statistics.describe(samples[order][np.searchsorted(np.cumsum(weights[order]), even_ranks)])
