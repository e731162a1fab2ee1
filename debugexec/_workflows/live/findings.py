"""What the watch saw, as findings: where the first NaN was made, and which Inf is worth an alarm."""

import re
from collections.abc import Iterable, Sequence

from debugexec._measure.live.measured import Graph, Place, VmLog
from debugexec._types import Argument, Node
from debugexec._types.live import Finding, Watch

MOST_HARMLESS = 100
# Kernels that put a value in place, and compute none. An Inf from one of them was written there on purpose.
_FILLS = re.compile(r"(^|_)(where|full|triu|tril|trilu|mask|masked|bitmask)\d*(_|$)")
_ADDS = re.compile(r"(^|_)add\d*(_|$)")

Names = dict[tuple[object, ...], str]
"""Each entry's name, by its executable's identity and its function."""


def watch_of(logs: Sequence[VmLog], names: Names) -> Watch:
    def finding(log: VmLog, place: Place, tainted: Iterable[int]) -> Finding:
        node = place.graph.nodes[place.node]
        sources = tuple(dict.fromkeys(name for i in tainted if (name := node.args[i].name)))
        entry = names[(*log.plan.identity, place.graph.function)]
        return Finding(entry, place.call, node.index, node.name, node.layers, sources)

    def inf_finding(log: VmLog, graph: Graph, node: int) -> Finding:
        if node in graph.first_made_inf:
            return finding(log, Place(graph, node, graph.first_made_inf[node]), ())
        return finding(log, Place(graph, node, graph.first_inf[node].call), graph.first_inf[node].tainted)

    first_nan, causes, alarms, made = None, [], [], []
    if seen := [(log.first_nan, log) for log in logs if log.first_nan]:
        (place, tainted, _), log = min(seen, key=lambda pair: pair[0].at_ns)
        first_nan, args = finding(log, place, tainted), place.graph.nodes[place.node].args
        causes = [inf_finding(log, place.graph, at) for at in _origins(place.graph, [args[i].node for i in tainted])]
    for log in logs:
        for graph in (route.graph for entry in log.entries.values() for route in entry.routes.values()):
            made += [inf_finding(log, graph, node) for node in _origins(graph, graph.first_inf)]
            returned = _origins(graph, [output.node for output in graph.outputs])
            alarms += [inf_finding(log, graph, node) for node in returned if not _is_mask(graph, node)]
    first_inf = min(alarms or causes, key=lambda each: (each.call, each.node), default=None)
    harmless = [each for each in dict.fromkeys(made) if each not in alarms and each not in causes]
    return Watch(first_nan, first_inf, tuple(harmless[:MOST_HARMLESS]))


def _origins(graph: Graph, ends: Iterable[int | None]) -> list[int]:
    """The nodes that made the Inf which these nodes' outputs held, or took it from a weight or an input."""
    tainted, origins = {node for node in ends if node in graph.first_inf}, []
    for node in sorted(graph.first_inf, reverse=True):
        if node in tainted:
            producers = [each for each in graph.nodes[node].producers if each in graph.first_inf]
            tainted.update(producers)
            if node in graph.first_made_inf or not producers:
                origins.append(node)
    return origins[::-1]


def _is_mask(graph: Graph, index: int) -> bool:
    """Whether the Inf was put there on purpose: by a kernel that fills values in or adds a mask, or by the caller."""
    node: Node = graph.nodes[index]
    names = [name.lower() for name in (node.kernel, *node.ops)]
    if index not in graph.first_made_inf:
        sources = [node.args[i] for i in graph.first_inf[index].tainted]
        if any(source.role == "input" for source in sources):
            return True
        is_added = any(map(_ADDS.search, names)) and all(_is_spread_over(each, node) for each in sources)
        if is_added and index not in graph.had_positive_inf:
            return True
    return any(map(_FILLS.search, names))


def _is_spread_over(source: Argument, node: Node) -> bool:
    """Whether it broadcasts to the node's output, as a mask does and the matrix of a fused product seldom does."""
    shape, whole = source.shape or (), node.outputs[0].shape if node.outputs else ()
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False))
