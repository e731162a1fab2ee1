"""Input shapes as people type them."""

import operator
import re
from collections.abc import Mapping, Sequence

from debugexec._base import listing, suggestion
from debugexec._build import dimensions
from debugexec.errors import InputError

Shape = tuple[int | str, ...]

_DIMENSION = re.compile(r"[0-9]{1,18}|[A-Za-z_]\w*", re.ASCII)
# An x inside a name, as in max_len, separates nothing.
_TIMES = re.compile(r"\s*[×*]\s*|\s+[xX]\s+|(?<=\d)[xX]|[xX](?=\d)")


def parse_shape(text: str) -> Shape:
    """Reads `1x3x224x224`, `1,3,224,224`, `[1, 3]` or `(1, 3)`. A name is a symbolic dimension."""
    body = text.strip()
    if body[:1] + body[-1:] in ("[]", "()"):
        body = body[1:-1].strip()
        if not body:
            return ()
    parts = body.removesuffix(",").split(",") if "," in body else _TIMES.split(body)
    parts = [part.strip().strip("'\"") for part in parts]
    if not all(_DIMENSION.fullmatch(part) for part in parts):
        raise InputError(
            f"Cannot read the shape {text!r}. Write it like 1x3x224x224 or 1,3,224,224, "
            "with a name for a symbolic dimension, as in batch,3,224,224."
        )
    return tuple(int(part) if part.isdigit() else part for part in parts)


def normalise_shapes(input_shapes: Mapping[str, Sequence[int | str] | str] | None) -> dict[str, Shape]:
    if input_shapes is None:
        return {}
    if not isinstance(input_shapes, Mapping):
        raise InputError('input_shapes must map input names to shapes, as in {"data": (1, 3, 224, 224)}.')
    return {name: _normalise(name, shape) for name, shape in input_shapes.items()}


def _normalise(name: str, shape: Sequence[int | str] | str) -> Shape:
    if isinstance(shape, str):
        return parse_shape(shape)
    try:
        return parse_shape(str([dim if isinstance(dim, str) else operator.index(dim) for dim in shape]))
    except (TypeError, InputError):
        raise InputError(
            f"The shape {shape!r} for input {name!r} must hold sizes from 0 up, or names for symbolic dimensions."
        ) from None


def bind_symbols(declared: Mapping[str, Shape | None], given: Mapping[str, Shape]) -> dict[str, int | str]:
    """Checks `given` against the model's inputs, and returns what it makes of each symbolic dimension."""
    bound: dict[str, int | str] = {}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(
                f"A shape was given for {name!r}, but the model's inputs are {listing(declared)}."
                + suggestion(str(name), declared)
            )
        own = declared[name]
        if own is not None and len(own) != len(shape):
            raise InputError(
                f"Input {name!r} has {len(own)} dimensions, {list(own)}, "
                f"but the shape given has {len(shape)}, {list(shape)}."
            )
        for symbol, size in zip(own or (), shape, strict=False):
            if isinstance(symbol, str):
                bound.setdefault(symbol, size)
    return dimensions.solved(bound)


def substitute(shape: Sequence[int | str], bound: Mapping[str, int | str]) -> Shape:
    def size(dim: str) -> int | str:
        return dimensions.rewritten(dim, bound) if dimensions.is_formula(dim) else bound.get(dim, dim)

    return tuple(size(dim) if isinstance(dim, str) else dim for dim in shape)
