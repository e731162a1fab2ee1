"""Which nodes of two builds do the same work, so that their times can be compared."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from debugexec._analysis.matching import KERNEL_KEYS, LAYER_KEYS, NodeKey, layer_names, pair_by_key, shapes
from debugexec._types.nodes import Node


class Unit(NamedTuple):
    """Positions in each build's call order. There are several where the builds fuse differently."""

    a: tuple[int, ...]
    b: tuple[int, ...]
    matched_by: str


class Matching(NamedTuple):
    units: list[Unit]
    only_a: list[int]
    only_b: list[int]


def match(nodes_a: Sequence[Node], nodes_b: Sequence[Node]) -> Matching:
    unmatched = dict(enumerate(nodes_a)), dict(enumerate(nodes_b))
    units: list[Unit] = []

    def take(found: list[Unit]) -> None:
        units.extend(found)
        for unit in found:
            for side, positions in zip(unmatched, (unit.a, unit.b), strict=True):
                for position in positions:
                    del side[position]

    for key in LAYER_KEYS:
        take(_by_key(unmatched, "layers", key))
    take(_by_shared_layers(unmatched))
    # If the builds share layer names, a node that its layers did not match has no partner, whatever its kernel's name.
    shared = layer_names(nodes_a) & layer_names(nodes_b)

    def unless_named(key: NodeKey) -> NodeKey:
        return lambda position, node: None if shared and node.layers else key(position, node)

    for how, key in KERNEL_KEYS:
        take(_by_key(unmatched, how, unless_named(key)))
    if len(nodes_a) == len(nodes_b):
        take(_by_key(unmatched, "order", unless_named(lambda position, node: (position, shapes(node)))))
    return Matching(sorted(units, key=lambda unit: unit.b), list(unmatched[0]), list(unmatched[1]))


def _by_key(unmatched: Sequence[dict[int, Node]], how: str, key: NodeKey) -> list[Unit]:
    keyed = ([(key(position, node), position) for position, node in nodes.items()] for nodes in unmatched)
    return [Unit((a,), (b,), how) for a, b in pair_by_key(*keyed)]


def _by_shared_layers(unmatched: Sequence[dict[int, Node]]) -> list[Unit]:
    """The smallest sets of nodes that share no layer with any other."""
    holders = defaultdict(list)
    for side, nodes in enumerate(unmatched):
        for position, node in nodes.items():
            for layer in node.layers:
                holders[layer].append((side, position))
    units = []
    while holders:
        members, waiting = set(), holders.popitem()[1]
        while waiting:
            side, position = member = waiting.pop()
            members.add(member)
            for layer in unmatched[side][position].layers:
                waiting += holders.pop(layer, [])
        a, b = (tuple(sorted(position for side, position in members if side == wanted)) for wanted in (0, 1))
        if a and b:
            units.append(Unit(a, b, "layers"))
    return units
