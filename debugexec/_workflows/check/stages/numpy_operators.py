"""What Relax operators mean, in NumPy. Each takes the call's attributes and then its operands."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from debugexec._base import Array

Attributes = Any
_erf = np.vectorize(math.erf, otypes=[np.float64])

# By the names that Relax and TIR share.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite")},
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": _erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_AS_IN_NUMPY = (
    *("add", "subtract", "multiply", "power", "maximum", "minimum", "negative", "abs", "square", "sign", "round"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "where", "clip", "matmul"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "reshape", "broadcast_to", "ones_like", "zeros_like"),
)


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError("this form of the operator")


def _ints(values: Any) -> tuple[int, ...] | None:
    return None if values is None else tuple(map(int, values))


def _without_attributes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *operands: function(*operands)


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda attrs, x: function(x, axis=_ints(attrs.axis), keepdims=bool(attrs.keepdims))


def _position(function: Callable[..., Array]) -> Callable[..., Array]:
    def find(attrs: Attributes, x: Array) -> Array:
        _require(not np.isnan(x).any())  # frameworks disagree on where NaN sorts, and Relax does not say
        return function(x, axis=None if attrs.axis is None else int(attrs.axis), keepdims=bool(attrs.keepdims))

    return find


def _divide(_: Attributes, a: Array, b: Array) -> Array:
    _require(a.dtype.kind == "f")
    return a / b


def _log_softmax(attrs: Attributes, x: Array) -> Array:
    shifted = x - x.max(int(attrs.axis), keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(int(attrs.axis), keepdims=True))


def _standardised(x: Array, axes: tuple[int, ...] | None, epsilon: float) -> Array:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + float(epsilon))


def _layer_norm(attrs: Attributes, x: Array, scale: Array, shift: Array) -> Array:
    _require(attrs.scale and attrs.center and sorted(int(each) % x.ndim for each in attrs.axes)[-1] == x.ndim - 1)
    return _standardised(x, _ints(attrs.axes), attrs.epsilon) * scale + shift


def _group_norm(attrs: Attributes, x: Array, scale: Array, shift: Array) -> Array:
    _require(int(attrs.channel_axis) == 1 and _ints(attrs.axes) == tuple(range(2, x.ndim)))
    result = _standardised(x.reshape(len(x), int(attrs.num_groups), -1), (2,), attrs.epsilon).reshape(x.shape)
    by_channel = (-1, *[1] * (x.ndim - 2))
    return result * (scale.reshape(by_channel) if attrs.scale else 1) + (
        shift.reshape(by_channel) if attrs.center else 0
    )


def _windows(attrs: Attributes, x: Array, size: Any, fill: float) -> Array:
    """As [batch, channel, row, column, row in the window, column in the window]."""
    top, left, bottom, right = map(int, attrs.padding)
    (down, across), (gap_down, gap_across) = map(int, attrs.strides), map(int, attrs.dilation)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    span = (int(size[0]) - 1) * gap_down + 1, (int(size[1]) - 1) * gap_across + 1
    return sliding_window_view(padded, span, (2, 3))[:, :, ::down, ::across, ::gap_down, ::gap_across]  # type: ignore[call-overload, unused-ignore]


def _conv2d(attrs: Attributes, x: Array, weight: Array) -> Array:
    _require((attrs.data_layout, attrs.kernel_layout, attrs.out_layout) == ("NCHW", "OIHW", "NCHW"))
    windows, count = _windows(attrs, x, weight.shape[2:], 0), int(attrs.groups)
    groups = zip(np.split(windows, count, 1), np.split(weight, count), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *group, optimize=False) for group in groups], 1)


def _max_pool2d(attrs: Attributes, x: Array) -> Array:
    _require(attrs.layout == attrs.out_layout == "NCHW" and not attrs.ceil_mode)
    return _windows(attrs, x, attrs.pool_size, -np.inf).max((4, 5))


def _resize2d(attrs: Attributes, x: Array, size: tuple[int, int]) -> Array:
    _require(attrs.layout == "NCHW" and attrs.method == "linear")
    for axis, new in zip((2, 3), size, strict=True):
        old, positions = x.shape[axis], np.arange(new)
        source = {
            "half_pixel": (positions + 0.5) * old / new - 0.5,
            "asymmetric": positions * old / new,
            "align_corners": positions * (old - 1) / max(new - 1, 1),
        }[str(attrs.coordinate_transformation_mode)].clip(0, old - 1)
        low = source.astype(int)
        share = (source - low).reshape(-1, *[1] * (3 - axis))
        x = x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, old - 1), axis) * share
    return x


def _take(attrs: Attributes, x: Array, indices: Array) -> Array:
    axis = int(attrs.axis or 0)
    _require(attrs.mode == "wrap" or np.all((indices >= 0) & (indices < x.shape[axis])))
    return np.take(x, indices, axis, mode="wrap")


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _without_attributes(function) for name, function in FUNCTIONS.items()},
    **{name: _without_attributes(getattr(np, name)) for name in _AS_IN_NUMPY},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "prod", "mean", "max", "min", "std")},
    "variance": _reduction(np.var),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "divide": _divide,
    "astype": lambda _, x: x,
    "shape_of": lambda _, x: x.shape,
    "shape_to_tensor": lambda _, shape: shape,
    "flatten": lambda _, x: x.reshape(-1),
    "permute_dims": lambda attrs, x: x.transpose(_ints(attrs.axes)),
    "expand_dims": lambda attrs, x: np.expand_dims(x, _ints(attrs.axis) or ()),
    "squeeze": lambda attrs, x: x.squeeze(_ints(attrs.axis)),
    "concat": lambda attrs, parts: np.concatenate(parts, int(attrs.axis)),
    "take": _take,
    "nn.relu": lambda _, x: np.maximum(x, 0),
    "nn.leakyrelu": lambda attrs, x: np.where(x < 0, x * float(attrs.alpha), x),
    "nn.silu": lambda _, x: x / (1 + np.exp(-x)),
    "nn.gelu": lambda _, x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "nn.softmax": lambda attrs, x: np.exp(_log_softmax(attrs, x)),
    "nn.log_softmax": _log_softmax,
    "nn.layer_norm": _layer_norm,
    "nn.group_norm": _group_norm,
    "nn.conv2d": _conv2d,
    "nn.max_pool2d": _max_pool2d,
    "image.resize2d": _resize2d,
}
