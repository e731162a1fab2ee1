"""The model's outputs decide a diff, and its headline blames only what can be blamed."""

import functools
import json
import shutil

import numpy as np
import pytest
import tvm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import relax_models
from support.dumps import write_dump
from support.onnx_models import make_model, node, out
from support.relax_models import var
from tvm import relax
from tvm.relax import op

import debugexec
from debugexec._analysis.numerics.model_outputs import model_outputs
from debugexec._dump.dump import contents
from debugexec._measure import run
from debugexec._measure.plan import Selection
from debugexec._runtime.loading import load_program
from debugexec._session.session import Session
from debugexec.report import _tensor_listing

X = np.random.default_rng(0).standard_normal((4, 8)).astype("float32")
TABLE = np.arange(32, dtype="float32").reshape(4, 8)


@pytest.fixture(scope="module")
def dump_of(tmp_path_factory):
    def make(built, *values, tensors="all"):
        session = Session(load_program(*(built if isinstance(built, tuple) else (None, built))))
        session.set_inputs(dict(enumerate(values or [X])))
        writer = session.start_run(tmp_path_factory.mktemp("dump"), Selection(tensors))
        with run.completing(writer):
            session.capture(writer, Selection(tensors))
        return writer.folder

    return make


def as_released(folder):
    """A copy without the fields that 0.1.0 did not write."""
    copy = shutil.copytree(folder, folder.with_name("released"), dirs_exist_ok=True)
    record = json.loads((copy / "run.json").read_text())
    kept = {key: record[key] for key in record.keys() - {"output_tensors", "input_forms", "weight_checksums"}}
    (copy / "run.json").write_text(json.dumps(kept))
    return copy


def verdict(a, b, outcome):
    result = debugexec.diff(a, b)
    assert result.outcome == outcome, result.table()
    return result.to_dict()["verdict"]


def third_row(tensor):
    return op.memory.ensure_zero_offset(op.memory.view(tensor, relax.ShapeExpr((8,)), relative_byte_offset=64))


CHANGES = {
    "dropped": lambda value, x: [],
    "repeated": lambda value, x: [value, value],
    "reshaped": lambda value, x: [op.reshape(value, (2, -1))],
    "scaled": lambda value, x: [op.multiply(value, relax.const(1.01, "float32"))],
    "the input": lambda value, x: [op.memory.view(x, value.ty.shape)],
    "a constant": lambda value, x: [relax.const(np.ones([int(size) for size in value.ty.shape], "float32"))],
    "integer": lambda value, x: [op.astype(value, "int32")],
    "float16": lambda value, x: [op.astype(value, "float16")],
}
INPUT = 4


@functools.cache
def varied(change=None, position=0):
    """Two kernels' results, a reshape, a slice, the input and a constant; then a shape."""

    def body(builder, x):
        tanh, exp = builder.emit(op.tanh(x)), builder.emit(op.exp(x))
        outputs = [tanh, exp, builder.emit(op.memory.view(tanh, relax.ShapeExpr((32,)))), builder.emit(third_row(exp))]
        outputs += [x, relax.const(TABLE)]
        if change == "swapped":
            outputs[position - 1], outputs[position] = outputs[position], outputs[position - 1]
        elif change:
            outputs[position : position + 1] = CHANGES[change](outputs[position], x)
        return relax.Tuple([*outputs, relax.ShapeExpr((4, 8))])

    return relax_models.unfused(relax_models.module([var("x", X.shape)], body))


def returned(folder):
    dump = debugexec.open_dump(folder)
    tensors = [output for output in model_outputs(dump) if output.kind == "tensor"]
    return [contents(dump).load(output.stored).reshape(output.shape) for output in tensors]


def test_a_dump_holds_every_output_and_no_tensor_twice(dump_of):
    folder = dump_of(varied())
    for found, expected in zip(
        returned(folder), [np.tanh(X), np.exp(X), np.tanh(X).ravel(), np.exp(X)[2], X, TABLE], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5, strict=True)
    assert sorted(path.name for path in (folder / "outputs").iterdir()) == ["3.npy", "5.npy"]
    assert _tensor_listing.listing(debugexec.open_dump(folder)).count("output ") == 3
    verdict(folder, dump_of(varied()), "agrees")


@pytest.mark.parametrize(("tensors", "files"), [("stats", []), ("none", []), ("*tanh*", []), ("*exp*", ["3.npy"])])
def test_outputs_follow_the_selection_and_what_is_missing_is_no_pass(dump_of, tensors, files):
    folder = dump_of(varied(), tensors=tensors)
    assert [path.name for path in folder.glob("outputs/*")] == files
    verdict(folder, folder, "inconclusive")


def test_a_released_dump_lacks_slices_and_constants(dump_of):
    old = as_released(dump_of(varied()))
    document = debugexec.diff(old, old).to_dict()
    assert document["outcome"] == "inconclusive"
    assert [each["name"] for each in document["outputs"] if each["status"] != "match"] == ["output 3", "output 5"]


@settings(max_examples=16)
@given(st.sampled_from(["swapped", *sorted(CHANGES.keys() - {"float16"})]), st.integers(0, 5))
@example("swapped", 1)
@example("dropped", 5)
@example("reshaped", 0)
@example("scaled", 5)
@example("the input", 3)
@example("a constant", 5)
@example("integer", 5)
def test_a_changed_output_never_passes(dump_of, change, position):
    if (change, position) == ("the input", INPUT):
        position = 0
    right, wrong = dump_of(varied()), dump_of(varied(change, position))
    verdict(right, wrong, "diverged"), verdict(wrong, right, "diverged")
    partial = [
        [dump_of(lib, tensors=kept) for lib in (varied(), varied(change, position))] for kept in ("stats", "none")
    ]
    for pair in (*partial, (as_released(right), as_released(wrong)), (as_released(right), wrong)):
        assert debugexec.diff(*pair).outcome != "agrees"


def test_moved_outputs_blame_no_node(dump_of):
    right = dump_of(varied())
    assert verdict(right, dump_of(varied("swapped", 1)), "diverged") == (
        "The outputs differ: output 0 of A is output 1 of B."
    )
    assert "A returns 7 outputs, and B returns 6." in verdict(right, dump_of(varied("dropped", 5)), "diverged")
    assert verdict(right, dump_of(varied("reshaped", 0)), "diverged") == (
        "Diverges at output 0: it is float32[4,8] in A and float32[2,16] in B."
    )


def test_a_cast_output_is_named(dump_of):
    right = dump_of(varied())
    assert "output 1 changed from float32 to float16" in verdict(right, dump_of(varied("float16", 1)), "agrees")
    assert "output 5 changed from float32 to int32" in verdict(right, dump_of(varied("integer", 5)), "diverged")


def test_an_output_that_a_later_kernel_changed_through_a_view(dump_of):
    def body(builder, x):
        negated = builder.emit(op.negative(x))
        half = builder.emit(op.memory.view(negated, relax.ShapeExpr((16,)), relative_byte_offset=64))
        half = builder.emit(op.memory.ensure_zero_offset(half))
        kernel = relax_models.in_place_function(builder, 16)
        return relax.Tuple([negated, builder.emit(relax.call_tir_inplace(kernel, [half], [0], half.ty))])

    lib = relax_models.unfused(relax_models.module([var("x", X.shape)], body))
    folder, expected = dump_of(lib), relax_models.stock_outputs(lib, X)
    assert not np.array_equal(expected[0], -X)
    for found, wanted in zip(returned(folder), expected, strict=True):
        relax_models.assert_same_bits(found, wanted)
    assert model_outputs(debugexec.open_dump(as_released(folder)))[0].stored is None


def test_shapes_and_scalars_are_compared_as_inputs_and_as_outputs(dump_of):
    size = relax.Var("size", relax.ShapeType(ndim=1))
    scale = relax.Var("scale", tvm.ir.PrimType("float32"))
    body = lambda builder, x, size, scale: relax.Tuple([builder.emit(op.exp(x)), size, scale])  # noqa: E731
    lib = relax_models.unfused(relax_models.module([var("x", X.shape), size, scale], body))
    first = dump_of(lib, X, (3,), 0.5)
    verdict(first, dump_of(lib, X, (3,), 0.5), "agrees")
    for name, values, reason in (("size", ((4,), 0.5), "the shape [4] in B"), ("scale", ((3,), 0.6), "scalar 0.6")):
        text = verdict(first, dump_of(lib, X, *values), "diverged")
        assert text.startswith(f"The inputs differ ('{name}')") and reason in text


def layers(weight=2.0, fuse=True, last="Tanh"):
    nodes = [node("Mul", ["x", "w"], "scale"), node(last, [out("scale")], "last"), node("Neg", [out("last")], "negate")]
    model = make_model(nodes, {"x": X.shape}, [out("negate")], {"w": np.full(8, weight, "float32")})
    return debugexec.build(model, fuse=fuse)


@pytest.fixture(scope="module")
def plain():
    return layers(fuse=False)


def test_other_inputs_are_blamed_in_classic_dumps_too(dump_of, plain, tmp_path):
    ours = [dump_of(plain, x) for x in (X, X + 1)]
    classic = [debugexec.export_classic(each, tmp_path / str(i)) for i, each in enumerate(ours)]
    for a, b in (ours, classic, (ours[0], classic[1])):
        assert verdict(a, b, "diverged").startswith("The inputs differ ('x'), so no node is to blame.")
        assert [each["name"] for each in debugexec.diff(a, b).to_dict()["differing_conditions"]].count("input x") == 1
    assert "input x" not in debugexec.diff(ours[0], classic[0]).table()


def test_weights_and_unpaired_nodes_keep_a_node_from_blame(dump_of, plain):
    right, reweighted = dump_of(plain), dump_of(layers(3.0, fuse=False))
    assert verdict(right, reweighted, "diverged").startswith("The weights of node 0 ")
    assert "cannot tell whether the weights" in verdict(as_released(right), reweighted, "diverged")
    text = verdict(right, dump_of(layers(last="Sin")), "diverged")
    assert text.startswith("Diverges at or before node 2") and "2 earlier nodes of A" in text
    assert verdict(right, dump_of(layers(last="Sin", fuse=False)), "diverged").startswith("Diverges at node 1 ")


def test_agreeing_on_nan_is_said_with_the_node_that_made_it(dump_of):
    folder = dump_of(layers(last="Log", fuse=False))
    text = verdict(folder, folder, "agrees")
    assert "NaN in output 0: node 1 " in text and f"'last') made {np.count_nonzero(X < 0)} NaN" in text


@pytest.mark.parametrize(
    ("dtype", "stray", "last", "outcome"),
    [
        ("float16", 1.1, 1, "agrees"),
        ("float16", 9, 1, "diverged"),
        ("float16", np.inf, 1, "diverged"),
        ("float16", 1.1, 1.1, "diverged"),
        ("float32", 1.01, 1, "diverged"),
    ],
)
def test_an_intermediate_may_stray_only_by_the_rounding_of_another_precision(tmp_path, dtype, stray, last, outcome):
    a = write_dump(tmp_path / "a", [{"value": np.ones(1000, "float32")}, {}])
    b = write_dump(tmp_path / "b", [{"value": np.array([stray, *[1] * 999], dtype)}, {"value": np.float32([1, last])}])
    text = verdict(a, b, outcome)
    assert ("Rounding takes 1 node" in text) == (outcome == "agrees" or last != 1)
    assert ("outputs agree all the same" in text) == (outcome == "diverged" and last == 1)
    assert ("B computes in float16" in text) == (dtype == "float16")


NOISE, BIAS = np.resize([1, -1], 1000), np.ones(1000)


@pytest.mark.parametrize(
    ("direction", "sizes", "outcome", "index"),
    [
        (NOISE, (0.008, 0.025), "agrees", None),
        (NOISE, (0.001, 0.025), "diverged", 1),
        (NOISE, (0.015, 0.04), "diverged", 1),
        (BIAS, (0.008, 0.025), "diverged", None),
    ],
    ids=["built up", "sudden", "too large", "in one direction"],
)
def test_float16_error_in_an_output_is_rounding_only_if_it_looks_like_it(tmp_path, direction, sizes, outcome, index):
    a = write_dump(tmp_path / "a", [{"value": np.ones(1000, "float32")}] * 2)
    b = write_dump(tmp_path / "b", [{"value": (1 + size * direction).astype("float16")} for size in sizes])
    result = debugexec.diff(a, b)
    assert (result.outcome, getattr(result.first_divergence, "index", None)) == (outcome, index)


def test_inherited_float16_error_of_any_size_passes_if_the_outputs_agree(tmp_path):
    a = write_dump(tmp_path / "a", [{"value": np.ones(1000, "float32")}] * 4)
    sizes = 0.008, 0.025, 0.06, 0.008
    b = write_dump(tmp_path / "b", [{"value": (1 + size * NOISE).astype("float16")} for size in sizes])
    assert "Rounding takes 2 nodes" in verdict(a, b, "agrees")


def diff_of_values(tmp_path, a, b, outcome):
    return verdict(*(write_dump(tmp_path / name, [{"value": value}]) for name, value in (("a", a), ("b", b))), outcome)


@pytest.mark.parametrize(("large", "count"), [(-1e9, 28), (-1e4, 16), (1e7, 1), (1e5, 6)])
def test_masks_and_a_few_large_values_hide_no_error_in_the_rest(tmp_path, large, count):
    a, b = X.flatten(), X.flatten() + np.float32(0.05)
    a[:count] = b[:count] = large
    diff_of_values(tmp_path, a, b, "diverged")


def test_large_values_may_round_into_the_small_ones_among_them(tmp_path):
    a = np.maximum(1e4 * X, 0)
    diff_of_values(tmp_path, a, a + np.float32(0.05), "agrees")


@pytest.mark.parametrize(
    ("values", "factor"), [(1e-8 * X, 2), (1e-8 * X, -1), (np.linspace(0.1, 0.9, 32, dtype="float16"), 1.018)]
)
def test_a_scaled_output_fails_even_within_atol(tmp_path, values, factor):
    assert "a multiple of A's" in diff_of_values(tmp_path, values, values * values.dtype.type(factor), "diverged")


def test_tiny_noise_with_no_direction_agrees(tmp_path):
    diff_of_values(tmp_path, 1e-8 * X, 1e-8 * X[::-1], "agrees")
