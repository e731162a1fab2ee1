"""Sites are checked on the stock VM, against ONNX Runtime's or NumPy's values."""

import gc

import numpy as np
import pytest
import tvm
from support import onnx_models as models
from support.onnx_models import make_model, node, out
from support.site_runs import info_of, named_values, run_plain, run_with_sites, stock_build
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

from debugexec._build.build import build
from debugexec._build.names.tracker import NameTracker

TENSOR = relax.TensorType((4, 4), "float32")
X = np.random.default_rng(0).standard_normal((4, 4)).astype("float32")


def checked_calls(model, inputs, **options):
    """The calls of a run, once every named output is found to equal ONNX Runtime's tensor of that name."""
    graph, lib = build(model, **options)
    calls, _ = run_with_sites(graph, lib, *inputs.values())
    reference, values = models.reference_values(model, inputs), named_values(calls)
    assert values
    for name in values.keys() & reference.keys():
        np.testing.assert_allclose(values[name].ravel(), reference[name].ravel(), atol=1e-4, err_msg=name)
    return calls


def layers(calls):
    return [call.site.layers for call in calls]


@pytest.mark.parametrize("batch", [2, "batch"])
def test_one_kernel_gets_the_layers_of_each_place_that_calls_it(batch):
    calls = checked_calls(models.small_cnn(batch), models.small_cnn_inputs(batch=2))
    assert calls[1].kernel == calls[2].kernel
    assert layers(calls) == [
        ("/stem/Conv", "/stem/Relu"),
        ("/layer.0/conv/Conv", "/layer.0/Relu"),
        ("/layer.1/conv/Conv", "/layer.1/Relu"),
        ("/pool/GlobalAveragePool",),
        ("/head/Gemm",),
    ]
    assert calls[0].site.ops == ("Conv", "Relu")
    assert all(call.site.values[0] for call in calls)


@pytest.mark.parametrize("fuse", [True, False])
def test_the_executable_is_the_stock_one(fuse):
    model, data = models.small_cnn(), models.small_cnn_inputs()["data"]
    graph, lib = build(model, fuse=fuse)
    stock = stock_build(from_onnx(model)) if fuse else tvm.compile(from_onnx(model), "llvm")
    assert lib.as_text() == stock.as_text()
    np.testing.assert_array_equal(run_plain(lib, data)[0], run_plain(stock, data)[0])
    assert info_of(graph).fused is fuse


def test_the_internals_of_a_layer_have_its_name_and_no_value():
    calls = checked_calls(models.small_cnn(), models.small_cnn_inputs(), fuse=False)
    assert [(call.site.layers, call.site.values) for call in calls[:2]] == [
        (("/stem/Conv",), (None,)),
        (("/stem/Conv",), (out("/stem/Conv"),)),
    ]


@pytest.mark.parametrize("fuse", [True, False])
def test_a_decomposed_operator_keeps_its_layer(fuse):
    weights = {name: np.full(4, 0.5, "float32") for name in "gbmv"}
    nodes = [node("BatchNormalization", ["x", *"gbmv"], "norm"), node("Relu", [out("norm")], "act")]
    calls = checked_calls(make_model(nodes, {"x": (4, 4)}, [out("act")], weights), {"x": X}, fuse=fuse)
    assert layers(calls) == [("norm",)] * (len(calls) - 1) + [("act",)]
    assert out("norm") in named_values(calls)


def test_twins_with_the_same_operand_are_told_apart():
    nodes = [
        node("Exp", ["x"], "left"),
        node("Exp", ["x"], "right"),
        node("Neg", [out("right")], "negate"),
        node("Abs", [out("left")], "magnitude"),
    ]
    calls = checked_calls(make_model(nodes, {"x": (4, 4)}, [out("magnitude"), out("negate")]), {"x": X})
    assert sorted(layers(calls)) == [("left", "magnitude"), ("right", "negate")]


def test_each_output_of_a_split_is_named_and_identity_takes_no_kernel():
    nodes = [
        node("Split", ["x"], "split", ["top", "bottom"]),
        node("Identity", ["top"], "same"),
        node("MatMul", [out("same"), "x"], "product"),
    ]
    calls = checked_calls(make_model(nodes, {"x": (4, 4)}, [out("product"), "bottom"]), {"x": X})
    assert layers(calls) == [("split",), ("product",)]
    assert calls[0].site.values == ("top", "bottom")


@pytest.mark.parametrize(("flag", "taken"), [(True, "/then/Exp"), (False, "/else/Neg")])
def test_the_branch_that_ran_is_the_one_named(flag, taken):
    calls = checked_calls(models.branching(), {"x": X[0], "flag": np.array(flag)})
    assert layers(calls) == [(taken,), ("/Add",)]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_are_named_fully_and_truly(seed):
    rng, tensors, nodes = np.random.default_rng(seed), ["x"], []
    for position in range(14):
        op = str(rng.choice(["Tanh", "Sigmoid", "Transpose", "Softmax", "Add", "Mul", "MatMul"]))
        operands = rng.choice(tensors[-4:], 2 if op in ("Add", "Mul", "MatMul") else 1)
        nodes.append(node(op, list(map(str, operands)), f"n{position}"))
        tensors.append(out(f"n{position}"))
    read = {name for item in nodes for name in item.input}
    model = make_model(nodes, {"x": (4, 4)}, [name for name in tensors if name not in read])
    calls = checked_calls(model, {"x": X / 4})
    assert sorted(name for group in layers(calls) for name in group) == sorted(item.name for item in nodes)
    assert all(value in map(out, call.site.layers) for call in calls for value in call.site.values)


def named(builder, expr, name):
    variable = relax.Var(name, builder.normalize(expr).ty)
    builder.emit_normalized(relax.VarBinding(variable, builder.normalize(expr)))
    return variable


def test_a_relax_module_is_named_by_its_bindings_through_calls_of_other_functions():
    builder = relax.BlockBuilder()
    x = relax.Var("x", TENSOR)
    with builder.function("helper", [x], private=True):
        helper = builder.emit_func_output(named(builder, relax.op.exp(x), "inside"))
    x = relax.Var("x", TENSOR)
    with builder.function("main", [x]):
        called = builder.emit(helper(named(builder, relax.op.exp(x), "before")))
        builder.emit_func_output(named(builder, relax.op.exp(relax.op.negative(called)), "after"))
    module = builder.get()
    untouched = module.script()
    calls, _ = run_with_sites(*build(module), X / 4)
    assert module.script() == untouched
    assert [layers(calls)[i] for i in (0, 1, 3)] == [("before",), ("helper/inside",), ("after",)]
    np.testing.assert_allclose(named_values(calls)["helper/inside"], np.exp(np.exp(X / 4)), rtol=1e-5)


def test_an_in_place_kernel_says_which_argument_it_overwrites():
    def in_place(module):
        module = relax.transform.DataflowUseInplaceCalls()(module)
        return relax.get_pipeline("default")(module)

    nodes = [node("Exp", ["x"], "exp"), node("Add", [out("exp"), "x"], "add")]
    graph, _ = build(make_model(nodes, {"x": (4, 4)}, [out("add")]), pipeline=in_place)
    sites = info_of(graph).functions["main"]
    assert [(site.layers, site.in_place) for site in sites] == [(("exp",), ()), (("add",), (0,))]


def fuse_twice(module):
    return relax.get_pipeline("zero")(relax.get_pipeline("zero")(module))


def fuse_by_pattern(module):
    pattern = relax.dpl.is_op("relax.add")(
        relax.dpl.is_op("relax.matmul")(relax.dpl.wildcard(), relax.dpl.wildcard()), relax.dpl.wildcard()
    )
    module = relax.transform.FuseOpsByPattern([("dense", pattern)], bind_constants=False)(module)
    return relax.get_pipeline("zero")(module)


@pytest.mark.parametrize("pipeline", ["default", "zero", fuse_twice, fuse_by_pattern])
def test_a_pipeline_of_the_users_gets_names(pipeline):
    model = models.mlp(layers=2, width=4)
    calls = checked_calls(model, {"x": X}, pipeline=pipeline)
    assert [name for group in layers(calls) for name in group] == [item.name for item in model.graph.node]


def test_a_layer_that_a_pass_replaced_is_not_given_to_the_next_one():
    def replace_exp(module):
        @relax.expr_functor.mutator
        class Replace(relax.PyExprMutator):
            def visit_call_(self, call):
                if call.op.same_as(tvm.ir.Op.get("relax.negative")):
                    return relax.op.negative(relax.op.exp(module["main"].params[0]))
                return call

        module["main"] = Replace(module).visit_expr(module["main"])
        return relax.transform.DeadCodeElimination()(module)

    nodes = [node("Exp", ["x"], "exp"), node("Neg", [out("exp")], "negate")]
    graph, lib = build(make_model(nodes, {"x": (4, 4)}, [out("negate")]), pipeline=replace_exp)
    assert layers(run_with_sites(graph, lib, X)[0]) == [(), ("negate",)]
    assert "1 kernel call" in info_of(graph).names_note


def test_a_pipeline_that_cannot_be_watched_builds_without_names():
    def secretive(module):
        with tvm.transform.PassContext(opt_level=3):
            return relax.get_pipeline("default")(module)

    graph, lib = build(models.mlp(layers=1, width=4), pipeline=secretive)
    assert layers(run_with_sites(graph, lib, X)[0]) == [(), (), ()]
    assert "PassContext" in info_of(graph).names_note


def test_the_callers_pass_context_still_applies():
    with tvm.transform.PassContext(disabled_pass=["FuseOps"]):
        graph, lib = build(models.mlp(layers=1, width=4))
    assert len(run_with_sites(graph, lib, X)[0]) == 3
    assert info_of(graph).fused is False


def test_without_the_importers_hook_the_build_works_and_says_why(monkeypatch):
    model = models.mlp(layers=1, width=4)
    module = from_onnx(model)
    monkeypatch.delattr(onnx_frontend, "ONNXGraphImporter")
    monkeypatch.setattr(onnx_frontend, "from_onnx", lambda _: module)
    graph, lib = build(model)
    assert layers(run_with_sites(graph, lib, X)[0]) == [()]
    assert "_convert_operator" in info_of(graph).names_note


def test_watching_a_build_keeps_nothing_alive():
    build(models.mlp(layers=1, width=4))
    gc.collect()
    assert not [item for item in gc.get_objects() if type(item) is NameTracker]
