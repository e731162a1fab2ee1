"""The ONNX models that the benchmarks share."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

MINILM_SHAPES = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 32))
_LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_MODELS = {"SqueezeNet": _LIGHT / "light_squeezenet.onnx", "ShuffleNet": _LIGHT / "light_shufflenet.onnx"}


def chain(length, shape):
    """`x` plus a constant, over and over. A string in `shape` is symbolic."""
    names = ["x", *(f"t{i}" for i in range(length))]
    nodes = [helper.make_node("Add", [names[i], "step"], [names[i + 1]], f"/block.{i}/Add") for i in range(length)]
    first, last = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("x", names[-1]))
    step = onnx.numpy_helper.from_array(np.array([0.5], "float32"), "step")
    graph = helper.make_graph(nodes, "chain", [first], [last], [step])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def inputs_for(model, shapes=None):
    weights, inputs = {tensor.name for tensor in model.graph.initializer}, {}
    for value in model.graph.input:
        if value.name not in weights:
            kind = value.type.tensor_type
            shape = (shapes or {}).get(value.name) or [dimension.dim_value for dimension in kind.shape.dim]
            is_float = kind.elem_type == onnx.TensorProto.FLOAT
            inputs[value.name] = (
                np.random.default_rng(0).random(shape, "float32") if is_float else np.ones(shape, "int64")
            )
    return inputs
