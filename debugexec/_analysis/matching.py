"""What identifies a node or a tensor in two builds of one model, and how things are paired by such a key.

`numerics/alignment.py` pairs the tensors that should be equal, and `regression/pairing.py` the nodes that do the same
work. Each tries its keys from the surest to the weakest. A key that is None or empty pairs nothing.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from debugexec._types.nodes import Node

T = TypeVar("T")


def pair_by_key(a: Iterable[tuple[Hashable, T]], b: Iterable[tuple[Hashable, T]]) -> Iterator[tuple[T, T]]:
    """Pairs, in order, the items whose key occurs equally often on both sides, as it does in a loop."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, keyed in enumerate((a, b)):
        for key, item in keyed:
            if key:
                groups[key][side].append(item)
    for in_a, in_b in groups.values():
        if len(in_a) == len(in_b):
            yield from zip(in_a, in_b, strict=True)


def kernel_stem(node: Node) -> str:
    """The kernel's name without TVM's numbering, which shifts when a build has one kernel more."""
    return re.sub(r"_?\d+(?=_|$)", "", node.kernel)


def shapes(node: Node) -> Hashable:
    return tuple(info.shape for info in node.outputs)


def layer_names(nodes: Iterable[Node]) -> set[str]:
    return {layer for node in nodes for layer in node.layers}
