"""Which nodes of two builds do the same work, so that their times can be compared."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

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
    left = dict(enumerate(nodes_a)), dict(enumerate(nodes_b))
    units: list[Unit] = []

    def take(found: list[Unit]) -> None:
        units.extend(found)
        for unit in found:
            for side, positions in zip(left, (unit.a, unit.b), strict=True):
                for position in positions:
                    del side[position]

    take(_by_key(left, "layers", lambda _, node: node.layers and (node.layers, _stem(node))))
    take(_by_key(left, "layers", lambda _, node: node.layers))
    take(_by_shared_layers(left))
    # A layer that both builds name is not also some other node, whatever its kernel is called.
    shared = {layer for node in nodes_a for layer in node.layers} & {layer for node in nodes_b for layer in node.layers}

    def unless_named(key: Callable[[int, Node], Hashable]) -> Callable[[int, Node], Hashable]:
        return lambda position, node: None if shared and node.layers else key(position, node)

    # TVM numbers its kernels, so one more in a build renames those after it: order goes before a bare name.
    take(_by_key(left, "name", unless_named(lambda _, node: (node.name, _shapes(node)))))
    take(_by_key(left, "order", unless_named(lambda _, node: (_stem(node), _shapes(node)))))
    take(_by_key(left, "name", unless_named(lambda _, node: node.name)))
    if len(nodes_a) == len(nodes_b):
        take(_by_key(left, "order", unless_named(lambda position, node: (position, _shapes(node)))))
    return Matching(sorted(units, key=lambda unit: unit.b), list(left[0]), list(left[1]))


def _stem(node: Node) -> str:
    return re.sub(r"_?\d+(?=_|$)", "", node.kernel)


def _shapes(node: Node) -> Hashable:
    return tuple(info.shape for info in node.outputs)


def _by_key(left: Sequence[dict[int, Node]], how: str, key: Callable[[int, Node], Hashable]) -> list[Unit]:
    """Nodes with one key are paired in order, if each side has as many of them."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate(left):
        for position, node in nodes.items():
            if found := key(position, node):
                groups[found][side].append(position)
    return [
        Unit((a,), (b,), how)
        for in_a, in_b in groups.values()
        if len(in_a) == len(in_b)
        for a, b in zip(in_a, in_b, strict=True)
    ]


def _by_shared_layers(left: Sequence[dict[int, Node]]) -> list[Unit]:
    """The smallest sets of nodes that share no layer with any other."""
    holders = defaultdict(list)
    for side, nodes in enumerate(left):
        for position, node in nodes.items():
            for layer in node.layers:
                holders[layer].append((side, position))
    units = []
    while holders:
        members, waiting = set(), holders.popitem()[1]
        while waiting:
            side, position = member = waiting.pop()
            members.add(member)
            for layer in left[side][position].layers:
                waiting += holders.pop(layer, [])
        a, b = (tuple(sorted(position for side, position in members if side == wanted)) for wanted in (0, 1))
        if a and b:
            units.append(Unit(a, b, "layers"))
    return units
