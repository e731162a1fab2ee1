"""Checking Relax modules against their own plainest build."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tvm
from support.site_runs import run_plain
from tvm import relax, te
from tvm.relax.frontend import nn

import debugexec
from debugexec.errors import InputError

op = relax.op
X = np.linspace(-2, 2, 12, dtype="float32").reshape(3, 4)
W = np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4)


def tensor(name, *shape, dtype="float32"):
    return relax.Var(name, relax.TensorType(shape, dtype))


def module_of(write, *parameters, pure=True):
    builder = relax.BlockBuilder()
    with builder.function("main", list(parameters), pure=pure):
        builder.emit_func_output(write(builder, *parameters))
    return builder.get()


def replacing(name, replacement):
    """A pass that rewrites each call of an operator."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return replacement(*call.args) if getattr(call.op, "name", None) == f"relax.{name}" else call

    @tvm.transform.module_pass(opt_level=0, name="Rewrite")
    def rewrite(module, _):
        for variable, function in module.functions_items():
            if isinstance(function, relax.Function):
                module[variable] = Rewriter(module).visit_expr(function)
        return module

    return rewrite


CLIPS = replacing("tanh", lambda x: op.clip(x, -1, 1))


def dense(builder, x):
    with builder.dataflow():
        product = builder.emit(op.matmul(x, relax.const(W)), "product")
        bent = builder.emit(op.tanh(product), "bent")
        return builder.emit_output(op.add(bent, x), "sum")


def symbolic(builder, x):
    rows = x.ty.shape.values[0]
    with builder.dataflow():
        flat = builder.emit(op.reshape(x, [rows * 4]), "flat")
        twice = builder.emit_te(lambda a: te.compute(a.shape, lambda i: 2 * a[i]), flat)
        halves = builder.emit(op.split(op.reshape(twice, [rows, 4]), 2, axis=1), "halves")
        bent = builder.emit(op.tanh(halves[1]), "bent")
        return builder.emit_output(relax.Tuple([op.add(bent, halves[0]), op.shape_of(bent)]))


def branching(builder, x, flag):
    doubled = builder.emit(op.add(x, x), "doubled")
    chosen = builder.emit(relax.If(flag, op.tanh(op.multiply(doubled, relax.const(W[0]))), x), "bent")
    return builder.emit(op.exp(chosen), "grown")


def calling(builder, x):
    inner = tensor("inner", 3, 4)
    with builder.function("squash", [inner], private=True):
        squash = builder.emit_func_output(op.tanh(op.multiply(inner, relax.const(W[0]))))
    return op.exp(builder.emit(squash(builder.emit(op.add(x, x))), "bent"))


def packed(builder, x, weights):
    return op.exp(builder.emit(op.tanh(op.matmul(x, weights[0])), "bent"))


def data_dependent(builder, x):
    distinct = builder.match_cast(op.unique(x), relax.TensorType([tvm.tirx.Var("m", "int64")], "float32"))
    return op.exp(builder.emit(op.tanh(distinct), "bent"))


MODELS = {
    "symbolic": (symbolic, lambda: [tensor("x", tvm.tirx.Var("n", "int64"), 4)], {}),
    "branching": (branching, lambda: [tensor("x", 3, 4), tensor("flag", dtype="bool")], {"flag": np.array(True)}),
    "calling": (calling, lambda: [tensor("x", 3, 4)], {}),
    "packed": (packed, lambda: [tensor("x", 3, 4), relax.Var("w", relax.TupleType([tensor("", 4, 4).ty]))], {"w": [W]}),
    "data_dependent": (data_dependent, lambda: [tensor("x", 3, 4)], {}),
}


def test_a_healthy_build_agrees_and_the_report_says_with_what():
    result = debugexec.check(module_of(dense, tensor("x", 3, 4)), {"x": X}, schedule="reorder")
    assert result.outcome == "agrees"
    assert "plainest build" in result.table()
    assert "cannot show a fault that both builds share" in " ".join(result.table().split())


def test_a_wrong_pass_gets_its_binding_and_a_reproducer(tmp_path):
    wrong = replacing("matmul", lambda x, w: op.matmul(x, op.permute_dims(w)))
    result = debugexec.check(module_of(dense, tensor("x", 3, 4)), {"x": X}, pipeline=wrong, out=tmp_path, stage=False)
    first = result.first_divergence
    assert (first.layer, first.op, first.cause) == ("product", "matmul", "operator")
    saved = runpy.run_path(first.reproducer)["module"]
    np.testing.assert_allclose(run_plain(debugexec.build(saved)[1], X)[0], X @ W, atol=1e-5)
    np.testing.assert_allclose(run_plain(debugexec.build(saved, pipeline=wrong)[1], X)[0], X @ W.T, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_module(name, tmp_path):
    write, parameters, inputs = MODELS[name]
    module, inputs = module_of(write, *parameters()), {"x": X, **inputs}
    assert debugexec.check(module, inputs).outcome == "agrees"
    first = debugexec.check(module, inputs, pipeline=CLIPS, out=tmp_path, stage=False).first_divergence
    assert (first.layer, first.cause) == ("bent", "operator")
    given, expected = (np.load(Path(first.reproducer).with_name(f"{each}.npz")) for each in ("inputs", "expected"))
    lib = debugexec.build(runpy.run_path(first.reproducer)["module"])[1]
    np.testing.assert_allclose(run_plain(lib, *given.values())[0], expected["bent"], atol=1e-6)


def test_a_ready_build_is_checked_against_its_source():
    module = module_of(dense, tensor("x", 3, 4))
    built = debugexec.build(module, pipeline=CLIPS)
    assert debugexec.check(built, {"x": X}, source=module, pipeline=CLIPS, stage=False).first_divergence.layer == "bent"


def test_bindings_that_share_a_name_are_told_apart():
    x, first, second = (tensor("x", 3, 4) for _ in range(3))
    block = relax.BindingBlock([relax.VarBinding(first, op.exp(x)), relax.VarBinding(second, op.tanh(first))])
    function = relax.Function([x], relax.SeqExpr([block], second), x.ty).with_attr("global_symbol", "main")
    module = relax.transform.Normalize()(tvm.IRModule({"main": function}))
    assert debugexec.check(module, {"x": X}, fuse=False).outcome == "agrees"
    assert debugexec.check(module, {"x": X}, pipeline=CLIPS, stage=False).first_divergence.layer == "x_2"


class Squash(nn.Module):
    def forward(self, x):
        return nn.tanh(x)


class Net(nn.Module):
    def __init__(self):
        self.linear, self.squash = nn.Linear(4, 4, bias=False), Squash()

    def forward(self, x):
        return self.squash(self.linear(x)) + x

    def get_default_spec(self):
        return nn.spec.ModuleSpec.from_raw({"forward": {"x": nn.spec.Tensor([3, 4], "float32")}}, self)


def test_a_module_of_the_nn_frontend_is_blamed_by_its_path():
    inputs = {"x": X, "linear.weight": W}
    assert debugexec.check(Net().export_tvm(Net().get_default_spec()), inputs).outcome == "agrees"
    first = debugexec.check(Net(), inputs, pipeline=CLIPS, stage=False).first_divergence
    assert (first.layer, first.op) == ("squash", "tanh")
    with pytest.raises(InputError, match=r"weights are not set: 'linear\.weight'"):
        debugexec.check(Net(), {"x": X})


def test_state_and_side_effects_are_refused():
    with pytest.raises(InputError, match="'cache' is an opaque object"):
        debugexec.check(module_of(lambda _, x, cache: x, tensor("x", 3, 4), relax.Var("cache", relax.AnyType())), {})

    def effect(builder, x):
        return builder.emit(relax.Call(relax.ExternFunc("next_batch"), [x], ty_args=[x.ty]), "drawn")

    with pytest.raises(InputError, match=r"'drawn' .* has side effects"):
        debugexec.check(module_of(effect, tensor("x", 3, 4), pure=False), {"x": X})


def test_a_plainest_build_that_fails_is_an_error():
    module = module_of(lambda _, x: op.power(x, x), tensor("x", 3, dtype="int32"))
    with pytest.raises(InputError, match="no reference, as the plainest build of the module fails"):
        debugexec.check(module, {"x": np.ones(3, "int32")}, pipeline=replacing("power", op.multiply))


def test_a_pass_that_overwrites_a_constant_leaves_no_reference():
    weight = tvm.runtime.tensor(W)
    module = module_of(lambda builder, x: builder.emit(op.matmul(x, relax.const(weight))), tensor("x", 3, 4))

    def doubles(module):
        weight.copyfrom(2 * W)
        return module

    with pytest.raises(InputError, match="overwrote a constant"):
        debugexec.check(module, {"x": X}, pipeline=doubles)
