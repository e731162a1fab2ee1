"""One route of a live run, as the summary that the usual table and page are made from."""

from collections import defaultdict
from dataclasses import replace

from debugexec._analysis.live.overview import RouteCalls
from debugexec._analysis.profile.summary import NodeRow, Summary, node_rows
from debugexec._dump import folder as files
from debugexec._dump.dump import Dump, changed, contents
from debugexec._dump.live import LiveRun
from debugexec._dump.reader import open_dump
from debugexec._types import Failure, Node
from debugexec._types.live import Entry, Route


def summarize_route(run: LiveRun, entry: Entry | None, calls: RouteCalls | None) -> Summary:
    """Counts and means cover every call. Without `calls`, the summary has no nodes."""
    dump = route_dump(run, calls.route) if calls else changed(open_dump(run.path), [], timing=None)
    record, failure = contents(dump).run, _failure(run, entry, dump)
    record = replace(record, complete=record.complete and not failure, failure=failure)
    dump = changed(dump, run=record if calls else replace(record, outputs=()), spans=run.index.spans)
    summary = Summary(dump, live_rows=_rows(dump, calls.route) if calls else [])
    summary.end_to_end = calls.time if calls else None
    return summary


def route_dump(run: LiveRun, route: Route) -> Dump:
    """The route's run, checked against the index. A nested kernel without a layer takes its parent's."""
    dump = run.dump(route)
    timings, count = contents(dump).node_timings, len(dump.nodes)
    indices = [node.index for node in dump.nodes]
    if indices != list(range(count)) or sorted(timings) != indices or len(route.parents) not in (0, count):
        raise files.damaged(dump.path, "its nodes are not those of the index")
    if any((timing.number, len(timing.samples_us)) != (route.calls, route.kept) for timing in timings.values()):
        raise files.damaged(dump.path, "its counts of calls are not those of the index")
    nodes: list[Node] = []
    for node, parent in zip(dump.nodes, parents_of(route, count), strict=True):
        if parent is not None and not node.layers:
            node = replace(node, layers=nodes[parent].layers, ops=nodes[parent].ops)
        # The stored work is the first call's. It changes with the shapes, and inside a cache with the context.
        is_steady = len(route.shapes) == 1 and parent is None
        nodes.append(node if is_steady else replace(node, flops=None, bytes_touched=None))
    return changed(dump, nodes)


def parents_of(route: Route, node_count: int) -> tuple[int | None, ...]:
    return route.parents or (None,) * node_count


def _failure(run: LiveRun, entry: Entry | None, dump: Dump) -> Failure | None:
    """The run's failure, with its node only if that is one of this route's."""
    failure = run.index.failure or contents(dump).run.failure
    if failure is None or failure.node is None:
        return failure
    is_here = any((node.index, node.kernel) == (failure.node.index, failure.node.kernel) for node in dump.nodes)
    return failure if entry and entry.failed_calls and is_here else Failure(failure.message)


def _rows(dump: Dump, route: Route) -> list[NodeRow]:
    rows, nested_us = [], defaultdict[int | None, float](float)
    # Backwards, so that the kernels nested in a node are added up before the node is reached.
    for row, parent in reversed(list(zip(node_rows(dump), parents_of(route, len(dump.nodes)), strict=True))):
        assert row.time and row.timing
        time = row.time.standing_for(route.calls, float(row.timing.repeats_us.mean()))
        rows.append(row._replace(time=time, parent=parent, nested_us=nested_us[row.node.index]))
        nested_us[parent] += time.mean_us + nested_us[row.node.index]
    return rows[::-1]
