"""The FLOPs and bytes of one kernel call, from the formulas that `build` worked out.

`KernelInfo.cost` is `{"flops": formula, "touched": [formula, ...]}`, the second counting the elements that
the kernel reaches in each argument. A formula is null (unknown), a number, `["dim", argument, axis]`,
`["value", argument]`, or an operator of `_OPERATORS` followed by formulas.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from debugexec._base import dtypes
from debugexec._types import Argument, KernelInfo, Node

Formula = Any  # JSON of the form above, which a damaged description may not keep to
Cost = tuple[float | None, int | None]

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
_UNUSABLE = (ArithmeticError, LookupError, TypeError, ValueError, RecursionError)
_MOST_CACHED = 4096
# Each entry holds its formulas, so that their id cannot pass to another object.
_cache: dict[tuple[object, ...], tuple[object, Cost]] = {}


def with_cost(node: Node, kernels: Mapping[str, KernelInfo], **changes: object) -> Node:
    """The node with its `flops` and `bytes_touched`, which are None where its kernel is not described."""
    kernel = kernels.get(node.kernel)
    flops, touched = node_cost(kernel, node.args) if kernel else (None, None)
    # Capture calls this for every node, and `dataclasses.replace` is slower.
    return Node(**{**vars(node), **changes, "flops": flops, "bytes_touched": touched})


def node_cost(kernel: KernelInfo, args: Sequence[Argument]) -> Cost:
    """Floating-point operations and bytes touched; None for what the description cannot tell."""
    formulas = kernel.cost
    if not formulas:
        return None, None
    # A tensor that is passed twice, as in x * x, is read from memory once.
    sources = [
        (arg.node, arg.output, arg.name) if arg.node is not None or arg.name else i for i, arg in enumerate(args)
    ]
    firsts = list(map(sources.index, sources))
    key = (id(formulas), *[(arg.shape, arg.dtype, arg.value) for arg in args], *firsts)
    if key not in _cache:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        _cache[key] = formulas, (_flops(formulas, args), _bytes(formulas, args, firsts))
    return _cache[key][1]


def _flops(formulas: dict[str, Formula], args: Sequence[Argument]) -> float | None:
    try:
        return float(max(_evaluate(formulas["flops"], args), 0))
    except _UNUSABLE:
        return None


def _bytes(formulas: dict[str, Formula], args: Sequence[Argument], firsts: Sequence[int]) -> int | None:
    touched: dict[int, int] = {}
    try:
        for arg, formula, first in zip(args, formulas["touched"], firsts, strict=True):
            if arg.shape is not None and arg.dtype is not None:
                elements = math.prod(arg.shape)
                if formula is not None:
                    elements = min(elements, max(_evaluate(formula, args), 0))
                touched[first] = max(touched.get(first, 0), dtypes.device_bytes((elements,), arg.dtype))
    except _UNUSABLE:
        return None
    return sum(touched.values())


def _evaluate(formula: Formula, args: Sequence[Argument]) -> int:
    if isinstance(formula, int):
        return formula
    head, *rest = formula
    if head == "dim":
        return (args[rest[0]].shape or ())[rest[1]]
    if head == "value":
        value: Any = args[rest[0]].value
        return operator.index(value)
    return functools.reduce(_OPERATORS[head], [_evaluate(operand, args) for operand in rest])
