import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import planted
from support.cli import cli
from support.onnx_models import make_model, mlp, node, out, reference_values

import debugexec
from debugexec._analysis.numerics.closeness import Limits, measure
from debugexec._measure.plan import Selection, TimingPlan
from debugexec._runtime.loading import load_program
from debugexec._session.session import Session
from debugexec._types.timing import Settings

X = np.random.default_rng(0).standard_normal((4, 16)).astype("float32")


@pytest.fixture(scope="module")
def dump_of(tmp_path_factory):
    def make(built, x=X, tensors="all"):
        program = load_program(*built)
        program.inputs.set({0: x})
        plan = TimingPlan(Settings(number=1, min_repeat_ms=0))
        return Session(program).profile(tmp_path_factory.mktemp("dump"), Selection(tensors), plan)

    return make


@pytest.fixture(scope="module")
def fused():
    return debugexec.build(mlp())


@pytest.fixture(scope="module")
def unfused():
    return debugexec.build(mlp(), fuse=False)


@pytest.fixture(scope="module")
def faulty():
    return debugexec.build(mlp(), pipeline=planted.in_operator("add", planted.offset(1e-2), only=1))


def test_fused_and_unfused_line_up(dump_of, fused, unfused):
    a, b = dump_of(fused), dump_of(unfused)
    document = cli("diff", a, b, "--format", "json").json()
    assert (document["compared"], document["first_divergence"]) == (3, None)
    assert [record["index_b"] for record in document["nodes"]] == [2, 5, 8]
    assert [each["index"] for each in document["unmatched_b"]] == [0, 1, 3, 4, 6, 7]
    assert [each["name"] for each in document["differing_conditions"]] == ["fused"]
    parts = sum(debugexec.open_dump(b).samples(index).mean() for index in (3, 4, 5))
    assert document["nodes"][1]["time_ratio"] == pytest.approx(parts / debugexec.open_dump(a).samples(1).mean())


def test_a_planted_fault_is_found_in_either_order(dump_of, faulty, unfused):
    dumps = dump_of(faulty), dump_of(unfused)
    for order, index in ((dumps, 1), (dumps[::-1], 5)):
        first = cli("diff", *order, "--format", "json", status=1).json()["first_divergence"]
        assert (first["index"], first["layers"]) == (index, ["/layer.1/MatMul", "/layer.1/Add", "/layer.1/Tanh"])
    assert debugexec.diff(*dumps, atol=0.1).outcome == "agrees"


def in_float16(model):
    """As a converter does it: casts at both ends, the nodes' names kept, and every tensor renamed."""
    weights = {each.name: onnx.numpy_helper.to_array(each).astype("float16") for each in model.graph.initializer}
    nodes = [node("Cast", ["x"], "cast_in", ["x_half"], to=onnx.TensorProto.FLOAT16)]
    for each in model.graph.node:
        inputs = [name if name in weights else f"{name}_half" for name in each.input]
        nodes.append(node(each.op_type, inputs, each.name, [f"{each.output[0]}_half"]))
    nodes.append(node("Cast", nodes[-1].output, "cast_out", ["y"], to=onnx.TensorProto.FLOAT))
    return make_model(nodes, {"x": X.shape}, ["y"], weights)


def test_float16_rounding_is_tolerated(dump_of, fused):
    result = debugexec.diff(dump_of(fused), dump_of(debugexec.build(in_float16(mlp()))))
    assert (result.outcome, result.compared) == ("agrees", 3)
    assert result.to_dict()["aligned_by"] == {"source layer": 2, "model output": 1}


def test_the_layers_of_a_float16_build_are_ranked_by_error(dump_of):
    nodes = [
        node("Tanh", ["x"], "tanh"),
        node("Add", [out("tanh"), "large"], "lift"),
        node("Sub", [out("lift"), "large"], "cancel"),
        node("Add", [out("cancel"), "ten"], "shift"),
    ]
    model = make_model(nodes, {"x": X.shape}, [out("shift")], {"large": np.float32(1000), "ten": np.float32(10)})
    a, b = (dump_of(debugexec.build(each, fuse=False)) for each in (model, in_float16(model)))
    result = debugexec.diff(a, b)
    records = result.records()
    assert [records[index]["layers"] for index in result.to_dict()["ranking"][:2]] == [["cancel"], ["shift"]]
    assert result.first_divergence.layers == ("cancel",)
    exact, rough = reference_values(model, {"x": X})[out("cancel")], debugexec.open_dump(b).tensor("cancel")
    sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((exact - rough) ** 2))
    assert records[2]["sqnr_db"] == pytest.approx(sqnr, abs=0.01)
    assert records[2]["sqnr_lost_db"] > 40


def test_other_inputs_are_named_before_any_figure(dump_of, fused):
    result = debugexec.diff(dump_of(fused), dump_of(fused, X + 1))
    for text in (result.table(), result.markdown()):
        assert text.index("input x is") < text.index("Largest finite error")


def test_statistics_can_show_a_difference_but_never_agreement(dump_of, fused, faulty):
    healthy = dump_of(fused, tensors="stats")
    assert cli("diff", healthy, dump_of(fused), status=2).out.startswith("Inconclusive")
    assert cli("diff", healthy, dump_of(fused, tensors="none"), status=2).out.startswith("Inconclusive")
    result = debugexec.diff(healthy, dump_of(faulty, tensors="stats"))
    assert result.first_divergence.index == 1
    assert "Only statistics" in result.first_divergence.explanation


def test_dumps_without_layers_and_classic_dumps_fall_back_on_kernel_order(dump_of, fused, unfused, tmp_path):
    named, bare = dump_of(fused), dump_of((None, fused[1]))
    classic = debugexec.export_classic(named, tmp_path / "classic")
    for other in (bare, classic):
        document = debugexec.diff(named, other).to_dict()
        assert (document["outcome"], document["aligned_by"]) == ("agrees", {"kernel order": 3})
    assert debugexec.diff(bare, dump_of((None, unfused[1]))).to_dict()["aligned_by"] == {"model output": 1}


def test_a_damaged_tensor_or_a_cut_run_is_no_pass(dump_of, fused, tmp_path):
    whole = dump_of(fused)
    damaged, cut = (shutil.copytree(whole, tmp_path / name) for name in ("damaged", "cut"))
    (damaged / debugexec.open_dump(whole).nodes[1].outputs[0].file).write_bytes(b"")
    result = debugexec.diff(whole, damaged)
    assert (result.outcome, result.compared) == ("inconclusive", 2)
    (cut / "run.json").write_text(json.dumps(json.loads((cut / "run.json").read_text()) | {"complete": False}))
    assert "B is incomplete" in cli("diff", whole, cut, status=2).out


def test_diff_needs_no_tvm(dump_of, fused):
    blocked = "import sys; sys.modules.update(tvm=None, tvm_ffi=None, onnx=None)"
    script = f"{blocked}; from debugexec._cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", script, "diff", dump_of(fused), dump_of(fused)], check=True)


@given(st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=8), st.booleans())
def test_mismatches_are_those_of_numpy(pairs, same):
    actual, expected = np.array(pairs, "float32").reshape(-1, 2).T
    actual = np.where(np.arange(actual.size) % 2 & same, expected, actual)
    errors = measure(actual, expected, Limits(1e-3, 1e-4))
    close = np.isclose(actual.astype("f8"), expected.astype("f8"), 1e-3, 1e-4, equal_nan=True)
    assert errors.mismatched == np.count_nonzero(~close)
    assert errors.agrees or not close[errors.worst.index]
    json.dumps([errors.max_abs_error, errors.cosine, errors.sqnr_db], allow_nan=False)


def test_the_worst_element_is_found_in_a_large_tensor():
    expected = np.ones((300, 1000), "float32")
    actual = expected.copy()
    actual[3, 4], actual[290, 7] = 1.5, 3
    errors = measure(actual, expected, Limits(0, 0.1))
    assert (errors.mismatched, errors.max_abs_error, errors.worst.index) == (2, 2, (290, 7))


def test_a_mask_may_saturate_in_float16_but_a_value_may_not_overflow():
    wide = np.array([np.finfo("f4").min, np.finfo("f4").min, 1e5, 1], "float32")
    errors = measure(np.array([-np.inf, -65504, np.inf, 1], "float16"), wide, Limits(1e-2, 1e-2))
    assert (errors.mismatched, errors.worst.index, errors.worst.actual) == (1, (2,), "inf")


def test_a_model_that_goes_on_after_the_others_result_differs(dump_of):
    first = node("Tanh", ["x"], "Tanh")
    short = make_model([first], {"x": X.shape}, [out("Tanh")])
    longer = make_model([first, node("Softmax", [out("Tanh")], "Softmax")], {"x": X.shape}, [out("Softmax")])
    a, b = (dump_of(debugexec.build(model, fuse=False)) for model in (short, longer))
    assert debugexec.diff(a, b).outcome == debugexec.diff(b, a).outcome == "diverged"


def test_a_tensor_of_nan_alone_has_no_largest_error():
    assert measure(np.full(3, np.nan), np.ones(3), Limits(0, 0)).max_abs_error is None
