"""Which tensors of two runs should be equal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from debugexec._analysis.matching import layer_names, pair_by_key
from debugexec._dump.dump import Dump, contents
from debugexec._types.nodes import Node, TensorInfo


class Output(NamedTuple):
    node: Node
    position: int

    @property
    def info(self) -> TensorInfo:
        return self.node.outputs[self.position]

    @property
    def key(self) -> tuple[int, int]:
        return self.node.index, self.position


class Pair(NamedTuple):
    a: Output
    b: Output
    method: str


_Keyed = Iterator[tuple[Hashable, Output]]


def align(a: Dump, b: Dump) -> list[Pair]:
    """In the first run's order. Each method pairs only what the surer ones before it left."""
    methods: dict[str, Callable[[Dump], _Keyed]] = {"source tensor": _by_tensor, "source layer": _by_layer}
    if _same_kernels(a, b):
        methods["kernel order"] = _by_order
    methods["model output"] = _by_model_output
    if not (layer_names(a.nodes) and layer_names(b.nodes)):
        methods["node name"] = _by_name
    pairs: dict[tuple[int, int], Pair] = {}
    taken: set[tuple[int, int]] = set()
    for method, keyed in methods.items():
        for left, right in pair_by_key(keyed(a), keyed(b)):
            if left.key not in pairs and right.key not in taken:
                pairs[left.key] = Pair(left, right, method)
                taken.add(right.key)
    found = [*pairs.values(), *_uncompared_outputs(a, b, pairs)]
    place = {output.key: position for position, output in enumerate(_outputs(a))}
    return sorted(found, key=lambda pair: place[pair.a.key])


def _uncompared_outputs(a: Dump, b: Dump, pairs: dict[tuple[int, int], Pair]) -> Iterator[Pair]:
    """Where one model goes on after the other's result, the two results are still held against each other."""
    others = dict(_by_model_output(b))
    results_b = {output.key for output in others.values()}
    for key, left in _by_model_output(a):
        if key in others and (left.key not in pairs or pairs[left.key].b.key not in results_b):
            yield Pair(left, others[key], "model output")


def _outputs(dump: Dump) -> Iterator[Output]:
    return (Output(node, position) for node in dump.nodes for position in range(len(node.outputs)))


def _by_tensor(dump: Dump) -> _Keyed:
    return ((output.info.name, output) for output in _outputs(dump))


def _by_layer(dump: Dump) -> _Keyed:
    """For a converter that renamed the tensors: the last kernel of a layer gives that layer's result."""
    last = {layer: node.index for node in dump.nodes for layer in node.layers}
    for output in _outputs(dump):
        node = output.node
        if node.layers and output.info.name and last[node.layers[-1]] == node.index:
            yield (node.layers[-1], len(node.outputs), output.position, output.info.shape), output


def _same_kernels(a: Dump, b: Dump) -> bool:
    """A run that was cut short need only begin like the other."""
    shorter = min(a, b, key=lambda dump: len(dump.nodes))
    if shorter.complete and len(a.nodes) != len(b.nodes):
        return False
    return all(left.kernel == right.kernel for left, right in zip(a.nodes, b.nodes, strict=False))


def _by_order(dump: Dump) -> _Keyed:
    for place, node in enumerate(dump.nodes):
        yield from (((place, position), Output(node, position)) for position in range(len(node.outputs)))


def _by_model_output(dump: Dump) -> _Keyed:
    sources = contents(dump).run.outputs
    for position, source in enumerate(sources):
        if source.node is not None:
            yield (position, len(sources)), Output(dump.node(source.node), source.output)


def _by_name(dump: Dump) -> _Keyed:
    """A name numbers a kernel's calls, so it means the same call only where there are as many."""
    calls = Counter(node.kernel for node in dump.nodes)
    for output in _outputs(dump):
        yield (output.node.name, calls[output.node.kernel], output.position, output.info.shape), output


def groups(dump: Dump, matched: set[int]) -> dict[int, list[Node]]:
    """For each matched node, what fusion would join: the unmatched nodes that it is the first to need, then itself."""
    owners = {index: index for index in matched}
    for node in reversed(dump.nodes):
        if node.index in owners:
            owners.update({index: owners[node.index] for index in node.producers if index not in matched})
    members = defaultdict(list)
    for node in dump.nodes:
        if node.index in owners:
            members[owners[node.index]].append(node)
    return members
