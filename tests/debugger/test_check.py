"""Planted faults must be found and named; rounding must not be."""

import hashlib
import json
import pkgutil
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from support import planted
from support.onnx_models import (
    branching,
    embedding,
    make_model,
    mlp,
    node,
    out,
    reference_values,
    seeded_weights,
    small_cnn,
    small_cnn_inputs,
)
from support.site_runs import run_plain
from support.stages import without_stage_search  # noqa: F401
from tvm import relax

import debugexec
from debugexec._build.foreign import Refusal
from debugexec._workflows.check.references.onnx_runtime import OnnxRuntime
from debugexec.errors import InputError


def normal(*shape, scale=1.0):
    return (np.random.default_rng(1).standard_normal(shape) * scale).astype("float32")


def chain(*ops, shape=(4, 16), dtype="float32", weights=None):
    """Each item is an operator, or a tuple of it and its further inputs. A node is named `<operator><position>`."""
    nodes, last = [], "x"
    for position, item in enumerate(ops):
        op, *more = (item,) if isinstance(item, str) else item
        attributes = more.pop() if more and isinstance(more[-1], dict) else {}
        nodes.append(node(op, [last, *more], f"{op}{position}", **attributes))
        last = nodes[-1].output[0]
    return make_model(nodes, {"x": (dtype, shape)}, [last], weights)


X = {"x": normal(4, 16)}
FLOATS = chain(
    "Sigmoid",
    ("MatMul", "w"),
    "Tanh",
    ("Add", "b"),
    ("MatMul", "w"),
    "Cos",
    weights=seeded_weights(w=(16, 16), b=(16,)),
)


def test_a_healthy_model_is_quiet_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = debugexec.check(small_cnn(), small_cnn_inputs())
    assert (result.outcome, result.first_divergence) == ("agrees", None)
    assert result.compared == len(result.records()) >= 5
    assert str(result).startswith("No divergence")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [planted.offset(1e-2), planted.one_element(np.nan)], ids=["offset", "nan"])
@pytest.mark.parametrize(("op", "layer"), [("sigmoid", "Sigmoid0"), ("tanh", "Tanh2"), ("cos", "Cos5")])
def test_a_float_fault_is_named_at_the_start_middle_and_end(op, layer, change):
    result = debugexec.check(FLOATS, X, pipeline=planted.in_operator(op, change))
    first = result.first_divergence
    assert (first.layer, first.cause) == (layer, "operator")
    assert layer in result.records()[first.index]["layers"]
    assert [record["status"] for record in result.records()].count("diverged") == 1
    json.loads(result.json(), parse_constant=pytest.fail)
    assert all(layer in text for text in (result.table(wide=True), result.markdown(), result.html()))


@pytest.mark.parametrize(("op", "layer"), [("abs", "Abs0"), ("multiply", "Mul2"), ("negative", "Neg4")])
def test_a_wrong_integer_is_named_however_large(op, layer):
    model = chain("Abs", "Transpose", ("Mul", "two"), "Transpose", "Neg", dtype="int64", weights={"two": np.int64(2)})
    inputs = {"x": np.arange(64).reshape(4, 16) + 2**60}
    first = debugexec.check(model, inputs, pipeline=planted.in_operator(op, planted.one_element(1))).first_divergence
    assert (first.layer, first.errors.mismatched) == (layer, 1)
    assert first.errors.worst.actual != first.errors.worst.expected


def test_the_reproducer_is_one_node_that_shows_the_fault(tmp_path):
    pipeline = planted.in_operator("tanh", planted.offset(1e-2))
    first, again = (debugexec.check(FLOATS, X, pipeline=pipeline, out=tmp_path).first_divergence for _ in range(2))
    assert first.reproducer != again.reproducer
    assert first.errors.max_abs_error == pytest.approx(1e-2, rel=1e-3)
    model = onnx.load(first.reproducer)
    onnx.checker.check_model(model, full_check=True)
    assert [each.name for each in model.graph.node] == ["Tanh2"]
    inputs, expected, actual = (
        dict(np.load(Path(first.reproducer).with_name(f"{name}.npz"))) for name in ("inputs", "expected", "actual")
    )
    np.testing.assert_array_equal(expected[out("Tanh2")], reference_values(model, inputs)[out("Tanh2")])
    rerun = run_plain(debugexec.build(model, pipeline=pipeline)[1], *inputs.values())
    np.testing.assert_array_equal(actual[out("Tanh2")], rerun[0])


def test_a_fault_in_one_of_several_like_layers_is_narrowed_in_the_whole_model():
    result = debugexec.check(mlp(), X, pipeline=planted.in_operator("add", planted.offset(1e-2), only=1))
    assert (result.first_divergence.layer, result.first_divergence.cause) == ("/layer.1/Add", "context")


def test_a_fault_that_needs_fusion_is_called_so(tmp_path):
    schedule = planted.in_kernels(lambda name: "tanh" in name and "add" in name, 1e-2)
    first = debugexec.check(FLOATS, X, schedule=schedule, out=tmp_path).first_divergence
    assert (first.cause, first.layer) == ("fusion", "Add3")
    assert "only when fused" in first.explanation
    assert [each.name for each in onnx.load(first.reproducer).graph.node] == ["Tanh2", "Add3"]


def test_a_ready_build_is_narrowed_only_if_its_passes_are_given():
    pipeline = planted.in_operator("tanh", planted.offset(1e-2))
    built = debugexec.build(FLOATS, pipeline=pipeline)
    first = debugexec.check(built, X, source=FLOATS).first_divergence
    assert (first.layer, first.cause, first.layers) == (None, "build", ("MatMul1", "Tanh2", "Add3"))
    assert debugexec.check(built, X, source=FLOATS, pipeline=pipeline).first_divergence.layer == "Tanh2"
    with pytest.raises(InputError, match="source="):
        debugexec.check(built, X)


@pytest.mark.parametrize("after", [[("Softmax",)], []], ids=["inside", "at the output"])
def test_a_fault_in_a_view_surfaces_later(after):
    model = chain("Softmax", ("Reshape", "shape"), *after, weights={"shape": np.array([16, 4])})
    transposing = planted.in_operator("reshape", lambda call: relax.op.permute_dims(call.args[0]))
    assert debugexec.check(model, X, pipeline=transposing).first_divergence.layer == "Reshape1"


def test_a_wrong_output_shape_is_a_divergence():
    model = chain("Softmax", ("Reshape", "shape"), weights={"shape": np.array([16, 4])})
    flattening = planted.in_operator("reshape", lambda call: relax.op.reshape(call.args[0], (64,)))
    result = debugexec.check(model, X, pipeline=flattening)
    assert (result.first_divergence.layer, result.first_divergence.errors.shapes) == ("Reshape1", ((64,), (16, 4)))
    assert "should have [16, 4]" in result.table()


def test_a_fault_in_a_folded_constant_is_found():
    nodes = [node("Softmax", ["b"], "fold"), node("Add", ["x", out("fold")], "add")]
    model = make_model(nodes, {"x": (4, 16)}, [out("add")], seeded_weights(b=(16,)))
    first = debugexec.check(model, X, pipeline=planted.in_operator("nn.softmax", planted.offset(1e-2))).first_divergence
    assert first.layer == "fold"


def test_a_fault_in_a_tensor_of_small_values_is_not_hidden():
    weights = {"down": np.float32(1e-4), "up": np.float32(1e4)}
    model = chain(("Mul", "down"), "Abs", ("Mul", "up"), weights=weights)
    result = debugexec.check(model, X, pipeline=planted.in_operator("abs", planted.offset(2e-5)))
    assert result.first_divergence.layer == "Abs1"


def test_a_wrong_float16_softmax_is_not_taken_for_rounding():
    model = chain("Softmax", shape=(4, 512), dtype="float16")
    inputs = {"x": normal(4, 512, scale=0.1).astype("float16")}
    doubled = planted.in_operator("nn.softmax", lambda call: relax.op.add(call, call))
    assert debugexec.check(model, inputs, pipeline=doubled).first_divergence.layer == "Softmax0"
    assert debugexec.check(model, inputs).outcome == "agrees"


def test_inputs_whose_names_tvm_would_confuse():
    model = make_model([node("Sub", ["x.1", "x_1"], "Sub")], {"x.1": (4,), "x_1": (4,)}, [out("Sub")])
    assert debugexec.check(model, {"x_1": normal(4), "x.1": np.ones(4, "float32")}).outcome == "agrees"


def test_changed_external_weights_are_a_changed_source(tmp_path):
    onnx.save(mlp(), tmp_path / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    built = debugexec.build(tmp_path / "model.onnx")
    assert debugexec.check(built, X).outcome == "agrees"
    (2 * np.fromfile(tmp_path / "w.bin", "float32")).tofile(tmp_path / "w.bin")
    with pytest.raises(InputError, match="has changed since"):
        debugexec.check(built, X)


def test_the_dump_of_a_check_has_its_models_hash(tmp_path):
    onnx.save(mlp(), path := tmp_path / "model.onnx")
    debugexec.check(path, X, out=tmp_path / "checks")
    recorded = debugexec.open_dump(tmp_path / "checks").conditions.model_sha256
    assert recorded == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_fault_at_a_step_is_not_excused_as_sensitivity():
    inputs = {"x": np.arange(64, dtype="float32").reshape(4, 16)}
    result = debugexec.check(chain("Floor"), inputs, pipeline=planted.in_operator("floor", planted.one_element(-1)))
    assert result.first_divergence.layer == "Floor0"


def test_rounding_that_builds_up_is_no_fault():
    model = chain(*[("MatMul", "w"), "Sin"] * 12, weights={"w": normal(16, 16, scale=2)})
    result = debugexec.check(model, X)
    last = result.records()[-1]
    assert (result.outcome, last["status"]) == ("agrees", "rounding")
    assert last["max_abs_error"] > 0.1 > 1e-4 > last["own_max_abs_error"]
    assert "rounding that has built up" in result.table()


def test_cancellation_among_large_terms_is_no_fault_unless_the_tolerance_says_so():
    model = chain(("MatMul", "w"), shape=(64, 2048), weights={"w": normal(2048, 256)[::-1]})
    built, inputs = debugexec.build(model), {"x": normal(64, 2048, scale=1000)}
    result = debugexec.check(built, inputs, source=model)
    assert (result.outcome, result.records()[0]["status"]) == ("agrees", "rounding")
    assert debugexec.check(built, inputs, source=model, rtol=1e-3, atol=1e-4).first_divergence.layer == "MatMul0"


def test_rounding_that_crosses_a_step_inside_a_kernel_is_no_fault():
    model = chain(
        ("MatMul", "w"),
        "Floor",
        ("Mod", "two", {"fmod": 1}),
        shape=(32, 1024),
        weights={"w": normal(1024, 64)[::-1], "two": np.float32(2)},
    )
    result = debugexec.check(model, {"x": normal(32, 1024, scale=1000)})
    assert result.records()[-1]["mismatched"] > 0
    assert result.outcome == "agrees"


def test_a_wide_tolerance_lets_a_fault_pass():
    pipeline = planted.in_operator("cos", planted.offset(1e-2))
    assert debugexec.check(FLOATS, X, pipeline=pipeline, atol=0.02).outcome == "agrees"


def test_equal_infinities_and_nans_agree():
    mask = np.where(np.arange(16) < 8, 0, -np.inf).astype("float32")
    result = debugexec.check(chain(("Add", "mask"), "Sqrt", weights={"mask": mask}), X, fuse=False)
    assert result.outcome == "agrees"
    assert (result.records()[0]["inf"], result.records()[1]["nan"] > 32) == (32, True)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (embedding(), {"ids": np.array([[3, 99, 0]])}),
        (branching(), {"x": normal(4), "flag": np.array(False)}),
        (
            chain(("MatMul", "w"), "Tanh", dtype="float16", weights={"w": normal(16, 16).astype("float16")}),
            {"x": X["x"].astype("float16")},
        ),
        (chain("Erf", dtype="float64"), {"x": X["x"].astype("float64")}),
    ],
    ids=["dynamic", "branch", "float16", "no kernel in ONNX Runtime"],
)
def test_other_healthy_models_are_quiet(model, inputs):
    assert debugexec.check(model, inputs).outcome == "agrees"


def test_a_fault_is_found_at_the_outputs_where_there_are_no_names():
    plant = planted.in_operator("tanh", planted.offset(1e-2))

    def unwatched(module):
        with tvm.transform.PassContext(opt_level=3):
            return plant(module)

    result = debugexec.check(FLOATS, X, pipeline=unwatched)
    assert (result.compared, result.first_divergence.layer) == (1, "Tanh2")


@pytest.mark.parametrize("index", [-101, 100, 2**40])
def test_an_index_out_of_range_is_a_finding(index):
    result = debugexec.check(embedding(), {"ids": np.array([[index, 1]])})
    first = result.first_divergence
    assert (result.outcome, first.layer, first.cause) == ("diverged", "/embed/Gather", "index")
    assert all("out of range" in text and str(index) in text for text in (result.table(), result.html()))


def test_a_reference_that_refuses_a_layer_is_no_pass(monkeypatch):
    evaluate = OnnxRuntime.evaluate

    def refusing(self, operation, values, **options):
        if operation.op == "Gather":
            raise Refusal("not today")
        return evaluate(self, operation, values, **options)

    monkeypatch.setattr(OnnxRuntime, "evaluate", refusing)
    result = debugexec.check(embedding(), {"ids": np.array([[3, 1]])})
    assert (result.outcome, result.compared) == ("inconclusive", 0)
    assert "/embed/Gather" in result.to_dict()["verdict"]


@pytest.mark.parametrize(
    ("place", "caller"),
    [
        ("debugexec._build.costs.kernels._kind", "compile"),
        ("debugexec._workflows.check.pieces.as_array", "compile"),
        ("debugexec._workflows.check.references.onnx_runtime.OnnxRuntime.part", "compile"),
        ("debugexec._workflows.check.references.onnx_runtime._needs_extended_types", "_first_wrong"),
        ("debugexec._workflows.check.references.onnx_runtime._needs_extended_types", "is_right"),
        ("debugexec._workflows.check.references.onnx_runtime._needs_extended_types", "_run_reference"),
    ],
)
def test_a_bug_of_ours_is_no_verdict(place, caller, monkeypatch):
    """The bug strikes only under `caller`, each of which has a foreign failure to excuse."""
    sound = pkgutil.resolve_name(place)

    def planted_bug(*args, **kwargs):
        ours = [
            frame
            for frame, _ in traceback.walk_stack(sys._getframe())
            if "/_workflows/check/" in frame.f_code.co_filename
        ]
        names = [frame.f_code.co_name for frame in ours]
        if caller in names and (caller == "is_right" or "is_right" not in names):
            raise RuntimeError("a bug of ours")
        return sound(*args, **kwargs)

    monkeypatch.setattr(place, planted_bug)
    with pytest.raises(RuntimeError, match=r"^a bug of ours$"):
        debugexec.check(FLOATS, X, pipeline=planted.in_operator("tanh", planted.offset(1e-2)))


@pytest.mark.parametrize("misbehave", [lambda module: 1 / 0, lambda module: None], ids=["raises", "returns nothing"])
def test_a_pass_that_cannot_take_a_piece_is_narrowed_in_the_whole_model(misbehave):
    plant = planted.in_operator("tanh", planted.offset(1e-2))

    def pipeline(module):
        return (plant if "R.cos" in module.script() else misbehave)(module)

    first = debugexec.check(FLOATS, X, pipeline=pipeline).first_divergence
    assert (first.layer, first.cause) == ("Tanh2", "context")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"inputs": [1]}, "dict of arrays"), ({"rtol": -1}, "rtol"), ({"source": FLOATS}, "source itself")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        debugexec.check(**{"model": FLOATS, "inputs": X, **arguments})
