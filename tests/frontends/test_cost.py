import numpy as np
import pytest
import tvm
from support import onnx_models as models
from support.onnx_models import make_model, node, out
from support.site_runs import info_of, run_plain, run_with_sites

from debugexec._build.build import build
from debugexec._build.costs.cost import node_cost
from debugexec._types.build_info import KernelInfo
from debugexec._types.nodes import Argument


def measured(built, *inputs):
    """For each call: the kernel's description, its FLOPs and its bytes."""
    kernels = info_of(built[0]).kernels
    calls, _ = run_with_sites(*built, *inputs)
    return [(kernels[call.kernel], *node_cost(kernels[call.kernel], call.args)) for call in calls]


def one_node(op, shape, weights=None, **attributes):
    return make_model([node(op, ["x", *(weights or {})], "n", **attributes)], {"x": shape}, [out("n")], weights)


def ones(*shape):
    return np.ones(shape, "float32")


@pytest.mark.parametrize("schedule", [None, "reorder", "parallel"])
def test_a_dynamic_matmul_is_counted_for_the_shapes_of_each_call(schedule):
    built = build(one_node("MatMul", ("rows", 192), {"w": ones(192, 128)}), schedule=schedule)
    for rows in (3, 10):
        ((kernel, flops, touched),) = measured(built, ones(rows, 192))
        assert flops == 2 * rows * 192 * 128
        assert touched == 4 * (rows * 192 + 192 * 128 + rows * 128)
    assert (kernel.kind, kernel.scheduled, kernel.parallel) == (
        "contraction",
        bool(schedule),
        schedule == "parallel",
    )
    assert "prim_func" in kernel.tir


def test_a_convolution_matches_the_hand_count_and_tvms_own():
    model = one_node("Conv", (1, 4, 8, 8), {"w": ones(6, 4, 3, 3)}, strides=[2, 2], pads=[1] * 4)
    assert measured(build(model), ones(1, 4, 8, 8))[0][1] == 2 * 6 * 4 * 4 * 4 * 3 * 3
    estimates = []

    def estimate(module):
        estimates.append(tvm.s_tir.analysis.estimate_tir_flops(module["conv2d"].body))
        return module

    unpadded = build(one_node("Conv", (1, 4, 8, 8), {"w": ones(6, 4, 3, 3)}), schedule=estimate)
    assert [measured(unpadded, ones(1, 4, 8, 8))[0][1]] == estimates


def test_a_gather_and_a_slice_touch_only_what_they_take():
    calls = measured(build(models.embedding(vocabulary=1000), fuse=False), np.array([[1, 2, 3]]))
    assert [(flops, touched) for kernel, flops, touched in calls if kernel.kind == "layout"][-1] == (
        0,
        2 * 3 * 8 * 4 + 3 * 8,
    )
    model = one_node("Slice", (100, 8), {"start": np.array([10]), "end": np.array([12])})
    assert measured(build(model), ones(100, 8))[0][1:] == (0, 2 * 2 * 8 * 4)


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ("Relu", "elementwise"),
        ("Transpose", "layout"),
        ("Softmax", "reduction"),
        ("ReduceSumSquare", "reduction"),
    ],
)
def test_kinds(op, kind):
    ((kernel, _, _),) = measured(build(one_node(op, (4, 6))), ones(4, 6))
    assert (kernel.kind, kernel.scheduled, kernel.parallel) == (kind, False, False)


def test_a_schedule_of_the_users_is_seen():
    def split(module):
        schedule = tvm.s_tir.Schedule(module)
        schedule.split(schedule.get_loops(schedule.get_sblock("matmul", func_name="matmul"))[1], [None, 3])
        return schedule.mod

    built = build(one_node("MatMul", (4, 8), {"w": ones(8, 8)}), schedule=split)
    ((kernel, flops, _),) = measured(built, ones(4, 8))
    assert (kernel.scheduled, kernel.parallel, flops) == (True, False, 2 * 4 * 8 * 8)
    options = info_of(built[0]).options
    assert (options["schedule"], options["fuse"], "llvm" in options["target"]) == ({"own_pass": "split"}, True, True)


@pytest.mark.parametrize("schedule", ["reorder", "parallel"])
@pytest.mark.parametrize(
    ("op", "declared", "shape", "weight", "attributes"),
    [
        ("MatMul", (1, "rows", 160), (1, 7, 160), (160, 128), {}),
        ("MatMul", (1, 1024), (1, 1024), (1024, 256), {}),
        ("MatMul", (5, 9), (5, 9), (9, 1), {}),
        ("MatMul", (515, 512), (515, 512), (512, 1), {}),
        ("Conv", (2, 16, 1, 1), (2, 16, 1, 1), (12, 16, 1, 1), {}),
        ("Conv", ("n", 8, "h", "w"), (2, 8, 9, 11), (7, 8, 3, 3), {"pads": [1] * 4}),
        ("Conv", (1, 8, 66, 66), (1, 8, 66, 66), (8, 1, 3, 3), {"group": 8}),
    ],
)
def test_schedules_keep_the_result(schedule, op, declared, shape, weight, attributes):
    model = one_node(op, declared, models.seeded_weights(w=weight), **attributes)
    x = np.random.default_rng(1).standard_normal(shape).astype("float32")
    graph, lib = build(model, "native", schedule=schedule)
    np.testing.assert_allclose(run_plain(lib, x)[0], models.reference_values(model, {"x": x})[out("n")], atol=1e-4)
    assert all(kernel.scheduled for kernel in info_of(graph).kernels.values() if kernel.kind == "contraction")


@pytest.mark.parametrize(
    ("op", "shape", "weight"), [("Conv", (1, 64, 1, 1), (64, 64, 1, 1)), ("MatMul", (64, 64), (64, 1))]
)
def test_no_vector_runs_across_the_rows_of_a_matrix(op, shape, weight):
    built = build(one_node(op, shape, {"w": ones(*weight)}), schedule="reorder")
    (kernel,) = (each for each in info_of(built[0]).kernels.values() if each.kind == "contraction")
    assert "T.vectorized" not in kernel.tir and "T.unroll" in kernel.tir


@pytest.mark.parametrize("formula", [None, "__import__('os')", ["dim", 5, 0], ["//", 1, 0], ["pow", 9, 9], [], {}])
def test_a_formula_that_cannot_be_used_gives_no_figure(formula):
    kernel = KernelInfo(cost={"flops": formula, "touched": [None]})
    assert node_cost(kernel, [Argument("input", (2,), "float32")]) == (None, 8)
