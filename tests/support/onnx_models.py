"""Small ONNX models with seeded weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def node(op, inputs, name, outputs=None, **attributes):
    """A node whose one output, unless given, is called `<name>_output_0`, as torch's exporter would."""
    return helper.make_node(op, inputs, outputs or [out(name)], name=name, **attributes)


def out(name):
    return f"{name}_output_0"


def make_model(nodes, inputs, outputs, weights=None, opset=17):
    """`inputs` maps names to a float32 shape or to `(dtype, shape)`; `outputs` lists names."""
    declared = []
    for name, spec in inputs.items():
        typed = len(spec) == 2 and isinstance(spec[1], (tuple, list))
        dtype, shape = spec if typed else ("float32", spec)
        declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
    graph = helper.make_graph(
        nodes,
        "model",
        declared,
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return onnx.shape_inference.infer_shapes(model)


def seeded_weights(seed=0, **shapes):
    """Scaled so that values keep their size from layer to layer."""
    rng = np.random.default_rng(seed)
    return {
        name: (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 10)).astype("f4")
        for name, shape in shapes.items()
    }


def small_cnn(batch=1):
    """`data` float32[batch,3,32,32] to `logits` float32[batch,10]. Its two blocks share one kernel."""
    weights = seeded_weights(
        stem_w=(8, 3, 3, 3),
        stem_b=(8,),
        w0=(8, 8, 3, 3),
        b0=(8,),
        w1=(8, 8, 3, 3),
        b1=(8,),
        w=(10, 8),
        b=(10,),
    )
    nodes = [
        node("Conv", ["data", "stem_w", "stem_b"], "/stem/Conv", pads=[1] * 4, strides=[2, 2]),
        node("Relu", [out("/stem/Conv")], "/stem/Relu"),
    ]
    for i in range(2):
        nodes.append(node("Conv", [nodes[-1].output[0], f"w{i}", f"b{i}"], f"/layer.{i}/conv/Conv", pads=[1] * 4))
        nodes.append(node("Relu", [nodes[-1].output[0]], f"/layer.{i}/Relu"))
    nodes += [
        node("GlobalAveragePool", [out("/layer.1/Relu")], "/pool/GlobalAveragePool"),
        node("Flatten", [out("/pool/GlobalAveragePool")], "/head/Flatten"),
        node("Gemm", [out("/head/Flatten"), "w", "b"], "/head/Gemm", ["logits"], transB=1),
    ]
    return make_model(nodes, {"data": (batch, 3, 32, 32)}, ["logits"], weights)


def small_cnn_inputs(seed=0, batch=1):
    return {"data": np.random.default_rng(seed).standard_normal((batch, 3, 32, 32)).astype("float32")}


def mlp(layers=3, width=16, rows=4):
    """`x` float32[rows,width] through MatMul, Add and Tanh, `layers` times. `rows` may be a name."""
    nodes, shapes, last = [], {}, "x"
    for i in range(layers):
        shapes |= {f"w{i}": (width, width), f"b{i}": (width,)}
        nodes += [
            node("MatMul", [last, f"w{i}"], f"/layer.{i}/MatMul"),
            node("Add", [out(f"/layer.{i}/MatMul"), f"b{i}"], f"/layer.{i}/Add"),
            node("Tanh", [out(f"/layer.{i}/Add")], f"/layer.{i}/Tanh"),
        ]
        last = out(f"/layer.{i}/Tanh")
    return make_model(nodes, {"x": (rows, width)}, [last], seeded_weights(**shapes))


def embedding(vocabulary=100, width=8, length="length"):
    """`ids` int64[1,length] through Gather, MatMul and Softmax to `scores`."""
    nodes = [
        node("Gather", ["table", "ids"], "/embed/Gather"),
        node("MatMul", [out("/embed/Gather"), "w"], "/project/MatMul"),
        node("Softmax", [out("/project/MatMul")], "/Softmax", ["scores"]),
    ]
    weights = seeded_weights(table=(vocabulary, width), w=(width, width))
    return make_model(nodes, {"ids": ("int64", (1, length))}, ["scores"], weights)


def branching():
    """`y` is exp(x) where `flag` is true and -x otherwise, then doubled. `x` is float32[4]."""

    def branch(op, name):
        result = helper.make_tensor_value_info(out(name), onnx.TensorProto.FLOAT, (4,))
        return helper.make_graph([node(op, ["x"], name)], name, [], [result])

    nodes = [
        node(
            "If",
            ["flag"],
            "/If",
            then_branch=branch("Exp", "/then/Exp"),
            else_branch=branch("Neg", "/else/Neg"),
        ),
        node("Add", [out("/If"), out("/If")], "/Add", ["y"]),
    ]
    return make_model(nodes, {"x": (4,), "flag": ("bool", ())}, ["y"])


def reference_values(model, inputs):
    """Every tensor of the main graph, from ONNX Runtime."""
    import onnxruntime

    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    outputs = {value.name for value in model.graph.output}
    names = [name for item in model.graph.node for name in item.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    return dict(zip(names, session.run(names, inputs), strict=True))
