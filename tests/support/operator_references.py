"""What each operator of the catalogue should give, from NumPy or ONNX Runtime. Arguments have Relax's names."""

import math

import numpy as np
import onnxruntime
from onnx import helper


def onnx(op, *arrays, **attributes):
    given = {f"x{position}": array for position, array in enumerate(arrays) if array is not None}
    names = [f"x{position}" if array is not None else "" for position, array in enumerate(arrays)]
    node = helper.make_node(op, names, ["y"], **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in given.items()
    ]
    graph = helper.make_graph([node], op, inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, given)[0]


def _unary(function):
    return lambda x: function(x)


def _binary(function):
    return lambda x1, x2: function(x1, x2)


def _reduction(function):
    return lambda x, axis: function(x.astype(np.float64), axis=axis)


def _convolution(op):
    def reference(data, weight, strides=1, padding=0, groups=1):
        rank = data.ndim - 2
        return onnx(op, data, weight, strides=[strides] * rank, pads=[padding] * 2 * rank, group=groups)

    return reference


def _pool(op, **attributes):
    return lambda data, pool_size, strides, padding: onnx(
        op, data, kernel_shape=pool_size, strides=strides, pads=padding * 2, **attributes
    )


def _global_pool(data, output_size):
    assert output_size == 1
    return onnx("GlobalAveragePool", data)


def _attention(query, key, value, bias=0, causal_mask=None):
    query, key, value = (array.transpose(0, 2, 1, 3) for array in (query, key, value))
    scores = query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]) + bias
    if causal_mask:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return (onnx("Softmax", scores) @ value).transpose(0, 2, 1, 3)


def _group_norm(data, gamma, beta, num_groups, channel_axis, axes):
    return onnx("GroupNormalization", data, gamma, beta, num_groups=num_groups)


def _index_put(data, indices, values, accumulate):
    result = data.copy()
    np.add.at(result, tuple(indices), values)
    return result


def _slice_scatter(input_tensor, src, start, end, step):
    result = input_tensor.copy()
    result[start:end:step] = src
    return result


def _topk(data, k):
    order = np.argsort(-data, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(data, order, -1), order


def _median(x, axis):
    return np.median(x, axis), np.argsort(x, axis, kind="stable").take(x.shape[axis] // 2, axis)


_SAME_NAME = """abs negative sign square exp sin cos tan sinh cosh tanh isfinite isinf isnan ceil floor round trunc log
    sqrt bitwise_not logical_not tril triu"""
_SAME_NAME_BINARY = """add subtract multiply divide maximum minimum equal not_equal greater greater_equal less
    less_equal power logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift
    floor_divide matmul outer"""
_BINARY = {"atan2": np.arctan2, "log_add_exp": np.logaddexp, "floor_mod": np.mod, "mod": np.fmod}
_REDUCTIONS = {name: getattr(np, name) for name in ("sum", "mean", "max", "min", "std", "prod", "argmax", "argmin")}

REFERENCES = {
    **{name: _unary(getattr(np, name)) for name in _SAME_NAME.split()},
    **{f"a{name}": _unary(getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _binary(getattr(np, name)) for name in _SAME_NAME_BINARY.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _reduction(function) for name, function in (_REDUCTIONS | {"variance": np.var}).items()},
    **{f"conv{rank}d": _convolution("Conv") for rank in (1, 2, 3)},
    **{f"conv{rank}d_transpose": _convolution("ConvTranspose") for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": _pool("MaxPool") for rank in (1, 2, 3)},
    # Relax's default for counting the padding differs by rank.
    **{f"avg_pool{rank}d": _pool("AveragePool", count_include_pad=int(rank != 2)) for rank in (1, 2, 3)},
    **{f"adaptive_avg_pool{rank}d": _global_pool for rank in (1, 2, 3)},
    "erf": lambda x: onnx("Erf", x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "clip": lambda x, min, max: np.clip(x, min, max),
    "astype": lambda x, dtype: x.astype(dtype),
    "full_like": lambda x, fill_value: np.full_like(x, fill_value),
    "quantize": lambda data, scale, zero_point: onnx("QuantizeLinear", data, scale, zero_point, axis=-1),
    "dequantize": lambda data, scale, zero_point: onnx("DequantizeLinear", data, scale, zero_point, axis=-1),
    "where": lambda condition, x1, x2: np.where(condition, x1, x2),
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "cumsum": lambda data, axis: np.cumsum(data, axis),
    "cumprod": lambda data, axis: np.cumprod(data, axis),
    "collapse_sum_to": lambda data, shape: data.sum(0).reshape(shape),
    "cross_entropy_with_logits": lambda predictions, labels: -(predictions * labels).sum(1, np.float64).mean(),
    "nll_loss": lambda predictions, targets: onnx("NegativeLogLikelihoodLoss", predictions, targets),
    "linear": lambda data, weight, bias: data @ weight.T + bias,
    "einsum": lambda operands, subscripts: np.einsum(subscripts, *operands),
    "batch_norm": lambda data, gamma, beta, moving_mean, moving_var, axis, training: (
        onnx("BatchNormalization", data, gamma, beta, moving_mean, moving_var),
        moving_mean,
        moving_var,
    ),
    "layer_norm": lambda data, gamma, beta, axes: onnx("LayerNormalization", data, gamma, beta, axis=axes),
    "rms_norm": lambda data, weight: data / np.sqrt((data**2).mean(-1, keepdims=True) + 1e-5) * weight,
    "group_norm": _group_norm,
    "instance_norm": lambda data, gamma, beta, channel_axis, axes: onnx("InstanceNormalization", data, gamma, beta),
    "sigmoid": lambda x: onnx("Sigmoid", x),
    "relu": lambda data: onnx("Relu", data),
    "relu6": lambda data: np.clip(data, 0, 6),
    "leakyrelu": lambda data: onnx("LeakyRelu", data),
    "gelu": lambda data: onnx("Gelu", data),
    "gelu_tanh": lambda data: onnx("Gelu", data, approximate="tanh"),
    "silu": lambda data: data * onnx("Sigmoid", data),
    "selu": lambda data: onnx("Selu", data),
    "softplus": lambda data: onnx("Softplus", data),
    "prelu": lambda data, alpha: onnx("PRelu", data, alpha.reshape(-1, 1, 1)),
    "softmax": lambda data: onnx("Softmax", data),
    "log_softmax": lambda data: onnx("LogSoftmax", data),
    "attention": _attention,
    "attention_bias": _attention,
    "take": lambda x, indices, axis: np.take(x, indices, axis),
    "gather_elements": lambda data, indices, axis: np.take_along_axis(data, indices, axis),
    "gather_nd": lambda data, indices: onnx("GatherND", data, indices),
    "index_tensor": lambda data, indices: data[tuple(indices)],
    "index_put": _index_put,
    "scatter_elements": lambda data, indices, updates, **rest: onnx("ScatterElements", data, indices, updates, **rest),
    "scatter_nd": lambda data, indices, updates, **rest: onnx("ScatterND", data, indices, updates, **rest),
    "strided_slice": lambda x, axes, begin, end, strides: x[tuple(map(slice, begin, end, strides))],
    "slice_scatter": _slice_scatter,
    "one_hot": lambda indices, on_value, off_value, depth: np.where(np.eye(depth)[indices], on_value, off_value),
    "grid_sample": lambda data, grid: onnx("GridSample", data, np.ascontiguousarray(grid.transpose(0, 2, 3, 1))),
    "permute_dims": lambda x, axes=None: x.transpose(axes),
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": lambda x: x.ravel(),
    "squeeze": lambda x, axis: x.squeeze(axis),
    "expand_dims": lambda x, axis: np.expand_dims(x, axis),
    "concat": lambda tensors, axis: np.concatenate(tensors, axis),
    "stack": lambda tensors, axis: np.stack(tensors, axis),
    "split": lambda x, indices_or_sections, axis: np.split(x, indices_or_sections, axis),
    "flip": lambda data, axis: np.flip(data, axis),
    "tile": lambda data, repeats: np.tile(data, repeats),
    "repeat": lambda data, repeats, axis: np.repeat(data, repeats, axis),
    "meshgrid": lambda tensors: np.meshgrid(*tensors, indexing="ij"),
    "pad": lambda data, pad_width: np.pad(data, np.reshape(pad_width, (-1, 2))),
    "batch_flatten": lambda data: data.reshape(len(data), -1),
    "resize2d": lambda data, size: onnx("Resize", data, None, None, np.array([*data.shape[:2], *size]), mode="linear"),
    "sort": lambda x: np.sort(x),
    "argsort": lambda data: np.argsort(data, kind="stable"),
    "topk": _topk,
    "median": _median,
    "bucketize": lambda input_tensor, boundaries: np.searchsorted(boundaries, input_tensor),
}
