"""The operators that `debugexec opperf` runs, with their default inputs. It imports no TVM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from debugexec.opperf._cases.input_dicts import InputDict
from debugexec.opperf._cases.values import COORDINATES, POSITIVE, Indices, Values


@dataclass(frozen=True)
class Entry:
    path: str
    """Under `tvm.relax.op`."""
    category: str
    inputs: tuple[InputDict, ...]
    """Each starts with the operator's leading parameters, in order and by Relax's names."""
    values: Mapping[str, Values | Indices]
    """For the tensors that cannot hold any value from -1 to 1."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


MATRIX, ROW = (1024, 1024), (1, 1024)
# The activations of a transformer, and of CNNs for audio, images and video.
TOKENS, AUDIO, IMAGE, VIDEO = (8, 128, 768), (1, 64, 4096), (1, 64, 56, 56), (1, 16, 8, 28, 28)
HEADS = (1, 128, 12, 64)  # batch, sequence, heads, head size

UNIT, ABOVE_ONE, WIDE, NEAR_ONE = Values(-0.9, 0.9), Values(1.1, 4), Values(-8, 8), Values(0.98, 1.02)
BITS, SHIFTS, MASK = Values(dtype="int32"), Values(1, dtype="int32"), Values(dtype="bool")

ONE, TWO, SPREAD = {"x": MATRIX}, {"x1": MATRIX, "x2": MATRIX}, {"x1": MATRIX, "x2": ROW}
ROWS = {"x": MATRIX, "axis": 1}
QKV = {"query": HEADS, "key": HEADS, "value": HEADS}
SCALED = {"data": IMAGE, "gamma": (64,), "beta": (64,)}
QUANTIZED = {"data": MATRIX, "scale": (1024,), "zero_point": (1024,)}


def _pool(data: tuple[int, ...]) -> dict[str, Any]:
    rank = len(data) - 2
    return {"data": data, "pool_size": (3,) * rank, "strides": (2,) * rank, "padding": (1,) * rank}


# By category: the operators' paths, their default inputs (a dict, or a list of them), and their values.
# fmt: off
_TABLE: dict[str, list[tuple[str, Any, dict[str, Values | Indices]]]] = {
    "elementwise": [
        ("abs negative sign square exp erf sin cos tan sinh cosh atan asinh isfinite isinf isnan", ONE, {}),
        ("ceil floor round trunc", ONE, {"x": WIDE}),
        ("log sqrt rsqrt", ONE, {"x": POSITIVE}),
        ("asin acos atanh", ONE, {"x": UNIT}),
        ("acosh", ONE, {"x": ABOVE_ONE}),
        ("bitwise_not", ONE, {"x": BITS}),
        ("logical_not", ONE, {"x": MASK}),
        ("clip", ONE | {"min": -0.5, "max": 0.5}, {}),
        ("astype", ONE | {"dtype": "int32"}, {"x": WIDE}),
        ("full_like", ONE | {"fill_value": 2}, {}),
        ("add multiply", [TWO, SPREAD], {}),
        ("atan2 log_add_exp", TWO, {}),
        ("bitwise_and bitwise_or bitwise_xor", TWO, {"x1": BITS, "x2": BITS}),
        ("left_shift right_shift", TWO, {"x1": SHIFTS, "x2": SHIFTS}),
        ("quantize", QUANTIZED, {"scale": Values(0.01, 0.1), "zero_point": Values(dtype="int8")}),
        ("dequantize", QUANTIZED,
         {"data": Values(dtype="int8"), "scale": POSITIVE, "zero_point": Values(dtype="int8")}),
    ],
    "broadcast": [
        ("subtract maximum minimum equal not_equal greater greater_equal less less_equal", SPREAD, {}),
        ("divide floor_divide floor_mod mod", SPREAD, {"x1": WIDE, "x2": POSITIVE}),
        ("power", SPREAD, {"x1": POSITIVE, "x2": POSITIVE}),
        ("logical_and logical_or logical_xor", SPREAD, {"x1": MASK, "x2": MASK}),
        ("where", {"condition": MATRIX} | SPREAD, {"condition": MASK}),
        ("masked_fill", ONE | {"mask": ROW, "value": 0}, {"mask": MASK}),
        ("broadcast_to", {"x": ROW, "shape": MATRIX}, {}),
    ],
    "reduction": [
        ("sum", [ROWS, {"x": MATRIX, "axis": 0}], {}),
        ("mean max min variance std argmax argmin", ROWS, {}),
        ("prod", ROWS, {"x": NEAR_ONE}),
        ("cumsum", {"data": MATRIX, "axis": 1}, {}),
        ("cumprod", {"data": MATRIX, "axis": 1}, {"data": NEAR_ONE}),
        ("collapse_sum_to", {"data": MATRIX, "shape": ROW}, {}),
        ("nn.cross_entropy_with_logits", {"predictions": (256, 1000), "labels": (256, 1000)}, {"labels": POSITIVE}),
        ("nn.nll_loss", {"predictions": (1024, 1000), "targets": (1024,)}, {"targets": Indices("predictions", 1)}),
    ],
    "matmul": [
        ("matmul", [{"x1": (256, 256), "x2": (256, 256)}, {"x1": (12, 128, 64), "x2": (12, 64, 128)},
                    {"x1": (1, 768), "x2": (768, 3072)}], {}),
        ("linear", {"data": (32, 768), "weight": (768, 768), "bias": (768,)}, {}),
        ("einsum", {"operands": [(12, 128, 64), (12, 128, 64)], "subscripts": "hqd,hkd->hqk"}, {}),
        ("outer", {"x1": (1024,), "x2": (1024,)}, {}),
    ],
    "convolution": [
        ("nn.conv1d", {"data": (1, 64, 1024), "weight": (64, 64, 3), "padding": 1}, {}),
        ("nn.conv2d", [{"data": (1, 64, 28, 28), "weight": (64, 64, 3, 3), "padding": 1},
                       {"data": IMAGE, "weight": (64, 64, 1, 1)},
                       {"data": IMAGE, "weight": (64, 1, 3, 3), "padding": 1, "groups": 64}], {}),
        ("nn.conv3d", {"data": (1, 16, 8, 14, 14), "weight": (16, 16, 3, 3, 3), "padding": 1}, {}),
        ("nn.conv1d_transpose", {"data": (1, 64, 512), "weight": (64, 32, 4), "strides": 2, "padding": 1}, {}),
        ("nn.conv2d_transpose", {"data": (1, 64, 14, 14), "weight": (64, 32, 4, 4), "strides": 2, "padding": 1}, {}),
        ("nn.conv3d_transpose", {"data": (1, 32, 4, 14, 14), "weight": (32, 16, 2, 2, 2), "strides": 2}, {}),
    ],
    "pooling": [
        ("nn.max_pool1d nn.avg_pool1d", _pool(AUDIO), {}),
        ("nn.max_pool2d nn.avg_pool2d", _pool((1, 64, 112, 112)), {}),
        ("nn.max_pool3d nn.avg_pool3d", _pool(VIDEO), {}),
        ("nn.adaptive_avg_pool1d", {"data": AUDIO, "output_size": 1}, {}),
        ("nn.adaptive_avg_pool2d", {"data": (8, 2048, 7, 7), "output_size": 1}, {}),
        ("nn.adaptive_avg_pool3d", {"data": VIDEO, "output_size": 1}, {}),
    ],
    "normalisation": [
        ("nn.batch_norm", SCALED | {"moving_mean": (64,), "moving_var": (64,), "axis": 1, "training": False},
         {"moving_var": POSITIVE}),
        ("nn.layer_norm", {"data": TOKENS, "gamma": (768,), "beta": (768,), "axes": -1}, {}),
        ("nn.rms_norm", {"data": TOKENS, "weight": (768,)}, {}),
        ("nn.group_norm", SCALED | {"num_groups": 32, "channel_axis": 1, "axes": (2, 3)}, {}),
        ("nn.instance_norm", SCALED | {"channel_axis": 1, "axes": (2, 3)}, {}),
    ],
    "activation": [
        ("sigmoid tanh", {"x": TOKENS}, {}),
        ("nn.relu nn.leakyrelu nn.gelu nn.gelu_tanh nn.silu nn.selu nn.softplus", {"data": TOKENS}, {}),
        ("nn.relu6", {"data": TOKENS}, {"data": WIDE}),
        ("nn.prelu", {"data": IMAGE, "alpha": (64,)}, {}),
        ("nn.softmax nn.log_softmax", {"data": (256, 1000)}, {}),
    ],
    "attention": [
        ("nn.attention", [QKV, QKV | {"causal_mask": "TopLeft"},
                          {"query": (1, 1, 12, 64), "key": (1, 1024, 12, 64), "value": (1, 1024, 12, 64)}], {}),
        ("nn.attention_bias", QKV | {"bias": (1, 12, 128, 128)}, {}),
    ],
    "indexing": [
        ("take", {"x": (8192, 384), "indices": (1024,), "axis": 0}, {"indices": Indices("x")}),
        ("gather_elements", {"data": MATRIX, "indices": (1024, 256), "axis": 1}, {"indices": Indices("data")}),
        ("gather_nd", {"data": (64, 64, 256), "indices": (1024, 2)}, {"indices": Indices("data", COORDINATES)}),
        ("index_tensor", {"data": MATRIX, "indices": [(65536,), (65536,)]}, {"indices": Indices("data", COORDINATES)}),
        ("index_put", {"data": MATRIX, "indices": [(65536,), (65536,)], "values": (65536,), "accumulate": True},
         {"indices": Indices("data", COORDINATES)}),
        ("scatter_elements",
         {"data": MATRIX, "indices": (1024, 256), "updates": (1024, 256), "axis": 1, "reduction": "add"},
         {"indices": Indices("data")}),
        ("scatter_nd", {"data": MATRIX, "indices": (256, 1), "updates": (256, 1024), "reduction": "add"},
         {"indices": Indices("data", COORDINATES)}),
        ("strided_slice", ONE | {"axes": (0, 1), "begin": (0, 1), "end": MATRIX, "strides": (2, 2)}, {}),
        ("slice_scatter", {"input_tensor": MATRIX, "src": (256, 1024), "start": 0, "end": 512, "step": 2}, {}),
        ("one_hot", {"indices": (1024,), "on_value": 1.0, "off_value": 0.0, "depth": 1000},
         {"indices": Indices("depth")}),
        ("tril triu", ONE, {}),
        ("image.grid_sample", {"data": IMAGE, "grid": (1, 2, 56, 56)}, {}),
    ],
    "layout": [
        ("permute_dims", [ONE, {"x": IMAGE, "axes": (0, 2, 3, 1)}], {}),
        ("reshape", {"x": TOKENS, "shape": (-1, 768)}, {}),
        ("flatten", {"x": IMAGE}, {}),
        ("nn.batch_flatten", {"data": IMAGE}, {}),
        ("squeeze expand_dims", {"x": IMAGE, "axis": 0}, {}),
        ("concat stack", {"tensors": [IMAGE, IMAGE], "axis": 1}, {}),
        ("split", {"x": (1, 128, 2304), "indices_or_sections": 3, "axis": 2}, {}),
        ("flip", {"data": MATRIX, "axis": 1}, {}),
        ("tile", {"data": (256, 256), "repeats": (4, 4)}, {}),
        ("repeat", {"data": HEADS, "repeats": 4, "axis": 2}, {}),
        ("meshgrid", {"tensors": [(512,), (512,)]}, {}),
        ("nn.pad", {"data": IMAGE, "pad_width": (0, 0, 0, 0, 1, 1, 1, 1)}, {}),
        ("image.resize2d", {"data": (1, 3, 480, 640), "size": (224, 224)}, {}),
    ],
    "sorting": [
        ("sort", {"x": (64, 1000)}, {}),
        ("argsort", {"data": (64, 1000)}, {}),
        ("topk", {"data": (8, 32000), "k": 50}, {}),
        ("median", {"x": (64, 1001), "axis": 1}, {}),
        ("bucketize", {"input_tensor": (256, 256), "boundaries": (255,)}, {"boundaries": Values(ascending=True)}),
    ],
}
# fmt: on

CATEGORIES = tuple(_TABLE)
CATALOGUE = {
    entry.name: entry
    for category, lines in _TABLE.items()
    for paths, inputs, values in lines
    for entry in (
        Entry(path, category, tuple(inputs) if isinstance(inputs, list) else (inputs,), values)
        for path in paths.split()
    )
}


def relax_path(name: str) -> str:
    """ "relax.op.nn.relu" is "nn.relu"."""
    return name.removeprefix("tvm.").removeprefix("relax.").removeprefix("op.")


def find(name: str) -> Entry | None:
    path = relax_path(name)
    entry = CATALOGUE.get(path.rpartition(".")[2])
    return entry if entry and path in (entry.name, entry.path) else None
