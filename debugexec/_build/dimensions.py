"""Dimensions that are arithmetic on other dimensions, such as `past + seq`."""

import ast
import bisect
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_LONGEST = 500
_LARGEST_SIZE = 1 << 31


def plain_text(dimension: str) -> str:
    """Without the types that TVM prints around numbers."""
    return re.sub(r"T\.int\d+\((-?\d+)\)", r"\1", dimension)


def _parse(dimension: str) -> ast.expr | None:
    try:
        tree = ast.parse(plain_text(dimension).strip()[:_LONGEST], mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return tree if isinstance(tree, ast.BinOp) and _is_arithmetic(tree) and len(dimension) <= _LONGEST else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and type(node.value) is int)


def is_formula(dimension: int | str) -> bool:
    return isinstance(dimension, str) and _parse(dimension) is not None


def symbols_in(formula: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", plain_text(formula))))


def evaluate(formula: str, values: Mapping[str, Any]) -> Any:
    """The values may be numbers or TVM's variables. None if one is missing, or a divisor is 0."""

    def value(node: ast.expr | None) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        return node.value if isinstance(node, ast.Constant) else values[getattr(node, "id", formula)]

    try:
        return value(_parse(formula))
    except (KeyError, ZeroDivisionError):
        return None


def rewritten(formula: str, bound: Mapping[str, int | str]) -> int | str:
    """With the bound symbols replaced, and as a number if that leaves none."""
    text = re.sub(r"[^\W\d]\w*", lambda name: str(bound.get(name[0], name[0])), plain_text(formula))
    size = evaluate(text, {})
    return text if size is None else int(size)


def solved(sizes: Mapping[str, int | str]) -> dict[str, int | str]:
    """`sizes` by dimension, and also the size of each symbol that is the last unknown in a formula of known size."""
    found = dict(sizes)
    formulas = {formula: size for formula, size in sizes.items() if is_formula(formula) and isinstance(size, int)}
    for _ in formulas:  # Each round may settle a symbol that another formula waits for.
        for formula, size in formulas.items():
            known = {name: each for name, each in found.items() if isinstance(each, int)}
            unknown = [name for name in symbols_in(formula) if name not in known]
            if len(unknown) == 1 and (root := _root(formula, unknown[0], size, known)) is not None:
                found.setdefault(unknown[0], root)
    return found


def _root(formula: str, symbol: str, size: int, known: Mapping[str, int]) -> int | None:
    """It is found where the formula grows with the symbol, as the sizes of tensors do."""

    def size_at(guess: int) -> int:
        return int(evaluate(formula, {**known, symbol: guess}) or 0)

    root = bisect.bisect_left(range(_LARGEST_SIZE), size, key=size_at)
    return root if size_at(root) == size else None


def made_up_sizes(
    shapes: Iterable[Iterable[int | str]], given: Mapping[str, int | str], default: Callable[[int, int], int]
) -> dict[str, int]:
    """A size for each symbolic dimension of `shapes`, which agrees with the formulas and with the sizes `given`.

    `default` gives the size of a free symbol from its axis and its tensor's rank.
    """
    sizes = solved({name: size for name, size in given.items() if isinstance(size, int)})
    for formula in [name for name in sizes if is_formula(name)]:
        for name in [name for name in symbols_in(formula) if name not in sizes][1:]:
            sizes[name] = 1
        sizes = solved(sizes)
    places = [
        (dimension, axis, len(shape))
        for shape in map(tuple, shapes)
        for axis, dimension in enumerate(shape)
        if isinstance(dimension, str)
    ]
    for dimension, axis, rank in sorted(places, key=lambda place: is_formula(place[0])):
        size = evaluate(dimension, sizes)
        sizes.setdefault(dimension, default(axis, rank) if size is None or size < 0 else size)
    return {name: int(size) for name, size in sizes.items()}
