"""The bytes of intermediate tensors that must exist while each node runs."""

import itertools
from collections.abc import Sequence

from debugexec._types import Argument, Node


def live_bytes(nodes: Sequence[Node], model_outputs: Sequence[Argument]) -> list[int]:
    """A tensor lives from the node that makes it to the last that reads it. Inputs and weights are apart."""
    last_use: dict[tuple[int | None, int], int] = {}
    # A classic graph's reshape is a node, and its output is its argument's memory.
    views: dict[int | None, tuple[int | None, int]] = {}
    for position, node in enumerate(nodes):
        for arg in node.args:
            if arg.node is not None:
                last_use[views.get(arg.node) or (arg.node, arg.output)] = position
        if node.kernel == "__nop" and node.args:
            viewed = node.args[0]
            views[node.index] = views.get(viewed.node) or (viewed.node, viewed.output)
    last_use.update((views.get(arg.node) or (arg.node, arg.output), len(nodes) - 1) for arg in model_outputs)
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for output, info in enumerate(() if node.index in views else node.outputs):
            size = info.nbytes
            # A buffer written in place is the producer's bytes for as long as this node runs.
            changes[position + (output < node.in_place)] += size
            changes[last_use.get((node.index, output), position) + 1] -= size
    return list(itertools.accumulate(changes[:-1]))
