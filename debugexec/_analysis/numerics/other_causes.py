"""What, other than a node, may be why its tensors differ: the inputs, the weights, or nodes that were not compared."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from debugexec._analysis.conditions import Difference
from debugexec._analysis.numerics import closeness
from debugexec._base import Array
from debugexec._dump import values
from debugexec._dump.dump import Dump, contents
from debugexec._types import Argument, Node, TensorInfo
from debugexec.errors import DumpError

Sameness = Literal["same", "different", "unknown"]


@dataclass
class InputDiff:
    different: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """Those whose values one of the dumps lacks."""
    unhashed: list[Difference] = field(default_factory=list)
    """The differences that the runs' conditions cannot show, as a classic dump has no hashes."""


def compare_inputs(a: Dump, b: Dump) -> InputDiff:
    found = InputDiff()
    in_a, in_b = ({info.name or "": info for info in contents(dump).run.inputs} for dump in (a, b))
    only_a, only_b = [name for name in in_a if name not in in_b], [name for name in in_b if name not in in_a]
    paired = [(name, name) for name in in_a if name in in_b]
    if len(only_a) == len(only_b):
        paired += zip(only_a, only_b, strict=True)
    else:
        # The other build may have it as a weight, which is compared where a node reads it.
        for names, other in ((only_a, b), (only_b, a)):
            weights = {arg.name for arg in _weights(other.nodes)}
            found.unknown += [name for name in names if name not in weights]
    for name, other_name in paired:
        left, right = in_a[name], in_b[other_name]
        hashes = a.conditions.input_sha256.get(name), b.conditions.input_sha256.get(other_name)
        if all(hashes) and left.dtype == right.dtype:
            sameness = "same" if hashes[0] == hashes[1] and left.shape == right.shape else "different"
        else:
            sameness = _compare_stored(a, left, b, right) if left.shape == right.shape else "different"
        if sameness != "same":
            (found.different if sameness == "different" else found.unknown).append(name)
        if sameness == "different" and not all(hashes):
            found.unhashed.append(Difference(f"input {name}", _summary(a, left), _summary(b, right)))
    forms = contents(a).run.input_forms | contents(b).run.input_forms
    found.unknown += [name for name, form in forms.items() if form.holds_object]
    return found


def _summary(dump: Dump, info: TensorInfo) -> str:
    array = _values(dump, info)
    return info.describe() + ("" if array is None else f" with checksum {values.checksum(array):08x}")


def _values(dump: Dump, info: TensorInfo) -> Array | None:
    try:
        return contents(dump).load(info) if info.file else None
    except DumpError:
        return None


def _compare_stored(a: Dump, left: TensorInfo, b: Dump, right: TensorInfo) -> Sameness:
    """Values that were only rounded to a narrower float are the same."""
    first, second = _values(a, left), _values(b, right)
    if first is None or second is None:
        return "unknown"
    if left.dtype != right.dtype and all(closeness.precision(info.dtype).epsilon for info in (left, right)):
        narrower = (first if closeness.coarsest([left.dtype, right.dtype]) == left.dtype else second).dtype
        with np.errstate(all="ignore"):
            first, second = first.astype(narrower), second.astype(narrower)
    return "same" if closeness.measure(first, second, closeness.Limits(0, 0)).agrees else "different"


def unverified(dump: Dump, node: Node, verified: Collection[tuple[int, int]]) -> list[Node]:
    """The nodes that `node` depends on through tensors that are not `verified`, in order, and then itself."""
    needed, found = {node.index}, []
    for each in reversed(dump.nodes):
        if each.index in needed:
            found.append(each)
            needed.update(
                arg.node for arg in each.args if arg.node is not None and (arg.node, arg.output) not in verified
            )
    return found[::-1]


def compare_weights(a: Dump, nodes_a: Sequence[Node], b: Dump, nodes_b: Sequence[Node]) -> Sameness:
    """Whether two groups of nodes read the same weights.

    Builds number their weights as they please, so a weight is sought among all of its size. One that only one side
    has, such as a constant that fusion inlined, is part of the computation.
    """
    in_a, in_b = _weights(nodes_a), _weights(nodes_b)
    spare = list(in_b)
    left_over: list[dict[Argument, Sameness]] = []
    for weight in in_a:
        tried: dict[Argument, Sameness] = {}
        for other in spare:
            if math.prod(weight.shape or ()) == math.prod(other.shape or ()):
                tried[other] = _compare_weight(a, weight, b, other)
                if tried[other] == "same":
                    spare.remove(other)
                    break
        else:
            left_over.append(tried)
    answers = [{sameness for other, sameness in tried.items() if other in spare} for tried in left_over]
    return "different" if {"different"} in answers else "unknown" if any(answers) else "same"


def _weights(nodes: Iterable[Node]) -> list[Argument]:
    return list(dict.fromkeys(arg for node in nodes for arg in node.args if arg.role == "weight"))


def _compare_weight(a: Dump, left: Argument, b: Dump, right: Argument) -> Sameness:
    sums = [contents(dump).run.weight_checksums.get(arg.name or "") for dump, arg in ((a, left), (b, right))]
    if None not in sums and left.dtype == right.dtype:
        sameness: Sameness = "same" if sums[0] == sums[1] else "different"
    else:
        stored = [*_stored(a, left), *_stored(b, right)]
        sameness = _compare_stored(a, stored[0], b, stored[1]) if len(stored) == 2 else "unknown"
    # In another shape it may be the same weight in another layout.
    return "unknown" if sameness == "different" and left.shape != right.shape else sameness


def _stored(dump: Dump, weight: Argument) -> Iterator[TensorInfo]:
    return (info for info in contents(dump).run.weights if info.name == weight.name)
