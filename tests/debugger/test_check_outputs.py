"""The model's outputs decide the verdict of `check`, whatever its nodes show."""

import math

import numpy as np
import pytest
from support import planted
from support.onnx_models import make_model, node, out, seeded_weights
from support.stages import without_stage_search  # noqa: F401
from tvm import relax

import debugexec
from debugexec._workflows.check import accumulation, rounding


def normal(*shape, scale=1.0, dtype="float32", seed=1):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


X = {"x": normal(4, 8)}
NAMES = ["p", "q", "r"]
THREE = make_model(
    [
        node("MatMul", ["x", "w"], "mix"),
        *(node(op, [out("mix")], op, [name]) for op, name in zip(("Tanh", "Sigmoid", "Cos"), NAMES, strict=True)),
    ],
    {"x": (4, 8)},
    NAMES,
    seeded_weights(w=(8, 8)),
)


def mutation(kind, random):
    """The change, and the name of an output that it spoils."""
    at, other = map(int, random.permutation(3)[:2])
    factor, constant = random.choice([-1, 0.5, 0.99, 1.01, 3]), random.standard_normal((4, 8)).astype("float32")
    shape = [(32,), (8, 4), (1, 4, 8)][random.integers(3)]
    dtype = random.choice(["float16", "float64", "int32"])

    def change(outputs, parameters):
        if at >= len(outputs) or other >= len(outputs):  # a piece of the model
            return outputs
        chosen = outputs[at]
        if kind == "swapped":
            chosen, outputs[other] = outputs[other], chosen
        outputs[at : at + 1] = {
            "dropped": [],
            "extra": [chosen, parameters[0]],
            "swapped": [chosen],
            "repeated": [outputs[other]],
            "reshaped": [relax.op.reshape(chosen, shape)],
            "cast": [relax.op.astype(chosen, str(dtype))],
            "scaled": [planted.scaled(factor)(chosen)],
            "input": [parameters[0]],
            "constant": [relax.const(constant)],
        }[kind]
        return outputs

    return change, f"output {at + 1}" if kind == "extra" else NAMES[at]


SAID = {
    "dropped": "returns 2, and the model has 3",
    "extra": "returns 4, and the model has 3",
    "swapped": "in another order",
    "repeated": "Diverges",
    "reshaped": "should have [4, 8]",
    "cast": "should be float32",
    "scaled": "Diverges",
    "input": "is the build's input 'x'",
    "constant": "computed by no kernel",
}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*SAID, *SAID])))
def test_a_mutated_output_never_passes(seed, kind):
    change, spoiled = mutation(kind, np.random.default_rng(seed))
    document = debugexec.check(THREE, X, pipeline=planted.in_outputs(change)).to_dict()
    assert document["outcome"] == "diverged"
    assert SAID[kind] in document["verdict"]
    wrong = [output["name"] for output in document["outputs"] if output["status"] != "match"]
    assert spoiled in wrong and len(wrong) == (2 if kind == "swapped" else 1)


def test_the_unmutated_model_passes_without_a_run_in_higher_precision(monkeypatch):
    for module in (accumulation, rounding):
        monkeypatch.delattr(module, "run_precisely")
    document = debugexec.check(THREE, X, pipeline=planted.in_outputs(lambda outputs, _: outputs)).to_dict()
    assert (document["outcome"], document["caveats"]) == ("agrees", [])
    assert [(output["name"], output["status"]) for output in document["outputs"]] == [(n, "match") for n in NAMES]


def test_right_outputs_agree_without_any_kernel():
    model = make_model([node("Identity", ["x"], "same")], {"x": (4, 8)}, [out("same"), "w"], seeded_weights(w=(3,)))
    result = debugexec.check(model, X)
    assert (result.outcome, result.compared, len(result.to_dict()["outputs"])) == ("agrees", 0, 2)


def rotations(dtype, width=16, count=40):
    weights = {f"w{i}": np.linalg.qr(normal(width, width, seed=i))[0].astype(dtype) for i in range(count)}
    nodes = [node("MatMul", [out(i - 1) if i else "x", f"w{i}"], str(i)) for i in range(count)]
    return make_model(nodes, {"x": (dtype, (4, width))}, [out(count - 1)], weights), {
        "x": normal(4, width, dtype=dtype)
    }


@pytest.mark.parametrize(
    ("dtype", "factor", "width"), [("float16", 1.009, 16), ("float16", 0.9995, 128), ("float32", 1.0005, 16)]
)
def test_a_bias_is_not_rounding(dtype, factor, width):
    result = debugexec.check(*rotations(dtype, width), pipeline=planted.in_operator("matmul", planted.scaled(factor)))
    assert (result.outcome, result.first_divergence.cause) == ("diverged", "accumulation")
    assert f"too {'large' if factor > 1 else 'small'}" in result.to_dict()["verdict"]
    assert "rounding" not in [record["status"] for record in result.records()]


def test_healthy_float16_is_rounding_unless_the_tolerance_says_otherwise():
    model, inputs = rotations("float16", 128)
    built = debugexec.build(model)
    document = debugexec.check(built, inputs, source=model).to_dict()
    assert (document["outcome"], document["outputs"][0]["status"]) == ("agrees", "rounding")
    assert "by rounding alone" in document["verdict"]
    strict = debugexec.check(built, inputs, source=model, rtol=1e-2, atol=2e-2)
    assert (strict.outcome, strict.first_divergence.layer) == ("diverged", None)
    assert "tolerance that was given" in strict.to_dict()["verdict"]


@pytest.mark.parametrize(("scale", "words"), [(200, "overflows float16"), (1e-4, "underflows float16")])
def test_float16_that_only_a_whole_session_survives_names_its_layer(scale, words):
    nodes = [
        node("Neg", ["x"], "neg"),
        node("Pow", [out("neg"), "two"], "pow"),
        node("ReduceMean", [out("pow")], "mean", axes=[1]),
        node("Sqrt", [out("mean")], "sqrt"),
        node("Div", ["x", out("sqrt")], "div"),
    ]
    model = make_model(nodes, {"x": ("float16", (2, 32))}, [out("div")], {"two": np.float16(2)})
    result = debugexec.check(model, {"x": normal(2, 32, scale=scale, dtype="float16")})
    assert (result.first_divergence.layer, result.first_divergence.cause) == ("pow", "precision")
    assert words in result.to_dict()["verdict"]


def test_a_float16_sum_that_stalls_is_put_down_to_precision():
    model = make_model([node("ReduceSum", ["x"], "sum")], {"x": ("float16", (4096,))}, [out("sum")])
    first = debugexec.check(model, {"x": np.ones(4096, "float16")}).first_divergence
    assert (first.layer, first.cause, first.errors.worst.actual) == ("sum", "precision", 2048)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_float64_gelu_is_held_to_float64(approximate):
    gelu = node("Gelu", ["x"], "act", approximate=approximate)
    model = make_model([gelu], {"x": ("float64", (4,))}, [out("act")], opset=20)
    inputs = {"x": np.array([-4, -3.5, -1, math.pi])}
    assert debugexec.check(model, inputs).outcome == "agrees"
    shifted = planted.in_outputs(lambda outputs, _: [planted.offset(1e-6)(outputs[0])])
    assert debugexec.check(model, inputs, pipeline=shifted).outcome == "diverged"


def test_an_output_far_below_atol_cannot_be_doubled():
    model = make_model([node("Mul", ["x", "w"], "shrink")], {"x": (4, 8)}, [out("shrink")], {"w": np.float32([1e-8])})
    assert debugexec.check(model, X).outcome == "agrees"
    result = debugexec.check(model, X, pipeline=planted.in_operator("multiply", planted.scaled(2)))
    assert result.outcome == "diverged" and "a multiple of the expected" in result.to_dict()["verdict"]


def test_a_mistake_that_onnx_runtime_shares_is_no_pass():
    pool = node("AveragePool", ["x"], "pool", kernel_shape=[2], strides=[2], dilations=[3], auto_pad="SAME_UPPER")
    model = make_model([pool], {"x": (1, 1, 5)}, [out("pool")], opset=19)
    (output,) = debugexec.check(model, {"x": normal(1, 1, 5)}).to_dict()["outputs"]
    assert (output["status"], output["shapes"]) == ("diverged", [[1, 1, 2], [1, 1, 3]])  # SAME keeps ceil(5 / 2)


def test_agreeing_on_nan_is_in_the_headline_with_its_node():
    nodes = [node("Softmax", ["x"], "soft"), node("Sub", [out("soft"), "x"], "sub"), node("Sqrt", [out("sub")], "root")]
    document = debugexec.check(make_model(nodes, {"x": (4, 8)}, [out("root")]), X, fuse=False).to_dict()
    assert document["outcome"] == "agrees"
    assert "Both sides return NaN: node 2" in document["verdict"] and "'root'" in document["verdict"]


def test_a_figure_that_leaves_out_nan_says_so():
    result = debugexec.check(THREE, X, pipeline=planted.in_operator("tanh", planted.one_element(np.nan)))
    assert result.to_dict()["outputs"][0]["nonfinite_mismatched"] == 1
    text = " ".join(result.table().split())
    assert all(words in text for words in ("that figure leaves out", "no figure includes", "leave them out"))


@pytest.mark.parametrize(
    ("fuse", "start"), [(False, "layer 'gemm' (Gemm), in or before node 1"), (True, "or before node 1")]
)
def test_no_node_is_blamed_after_nodes_that_were_not_compared(fuse, start):
    nodes = [node("Gemm", ["x", "w", "b"], "gemm"), node("Tanh", [out("gemm")], "tanh")]
    model = make_model(nodes, {"x": (4, 8)}, [out("tanh")], seeded_weights(w=(8, 8), b=(8,)))

    def pipeline(module):
        """The product is a node of its own, which has no source tensor. With `fuse`, the bias joins the tanh."""
        module = relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(module))
        for name, function in module.functions_items():
            if name.name_hint == "matmul":
                module[name] = function.with_attr("op_pattern", 8)
        if fuse:
            module = relax.transform.FuseTIR()(relax.transform.FuseOps()(module))
        return planted.in_kernels(lambda name: name == "matmul", 0.1)(module)

    built = debugexec.build(model, pipeline=pipeline)
    result = debugexec.check(built, X, source=model)
    assert result.records()[0]["status"] == "not_compared"
    assert result.to_dict()["verdict"].startswith(f"Diverges at {start}")


def test_a_ready_build_keeps_its_diagnosis_when_it_is_said_to_be_unfused():
    built = debugexec.build(THREE, schedule=planted.in_kernels(lambda name: "tanh" in name, 0.1), fuse=False)
    first = debugexec.check(built, X, source=THREE, fuse=False).first_divergence
    assert (first.layer, first.cause) == ("Tanh", "build")
