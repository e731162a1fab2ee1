"""check names the stage of the compiler after which the values are wrong, and never another."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from support import planted
from support.onnx_models import make_model, node, out, seeded_weights
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

import debugexec
from debugexec._process.forking import ForkFailed, forked
from debugexec._workflows.check.stages import bisection, finder

X = {"x": np.random.default_rng(1).standard_normal((4, 8)).astype("float32")}
MODEL = make_model(
    [node("MatMul", ["x", "w"], "mix"), node("Tanh", [out("mix")], "act"), node("Cos", [out("act")], "wave")],
    {"x": ("float32", (4, 8))},
    [out("wave")],
    seeded_weights(w=(8, 8)),
)


def only(op):
    return make_model([node(op, ["x"], "only")], {"x": ("float32", (4, 8))}, [out("only")])


def replacing(name, change, when=lambda module: True):
    @tvm.transform.module_pass(opt_level=0, name=name)
    def rewrite(module, _):
        return planted.rewritten(module.clone(), "tanh", change) if when(module) else module

    return rewrite


WRONG = replacing("Wrong", planted.offset(0.5))


def stage_of(model=MODEL, inputs=X, **options):
    first = debugexec.check(model, inputs, **options).first_divergence
    return first.stage, first.stage_is_own


def test_a_wrong_pass_among_others_is_named_and_shown_without_debugexec(tmp_path):
    harmless = replacing("Harmless", planted.offset(0.0))
    passes = [harmless, relax.transform.CanonicalizeBindings(), WRONG, relax.transform.LegalizeOps()]
    result = debugexec.check(MODEL, X, pipeline=tvm.transform.Sequential(passes), out=tmp_path)
    first = result.first_divergence
    assert (first.layer, result.to_dict()["first_divergence"]["stage"]) == ("act", "Wrong")
    assert "Your own pass 'Wrong'" in result.to_dict()["verdict"]
    assert "not a fault in TVM's own Tanh" in first.explanation
    assert any(line.startswith("+") and "R.const(0.5" in line for line in first.stage_diff.splitlines())

    alone = "import runpy, sys; sys.modules['debugexec'] = None; runpy.run_path(sys.argv[1], None, '__main__')"
    ended = subprocess.run([sys.executable, "-c", alone, first.stage_script], capture_output=True, text=True)
    assert ended.returncode == 1, ended.stderr
    assert "before: right\nafter: WRONG" in ended.stdout


def test_a_pass_that_acts_only_on_the_whole_of_a_relax_module_is_found(tmp_path):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 8), "float32"))
    first, second = map(relax.const, seeded_weights(a=(8, 8), b=(8, 8)).values())
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(relax.op.matmul(relax.op.tanh(relax.op.matmul(x, first)), second))
        builder.emit_func_output(result)
    picky = replacing("Picky", planted.offset(0.5), lambda module: module.script().count("R.matmul") == 2)
    found = debugexec.check(builder.get(), X, pipeline=picky, out=tmp_path).first_divergence
    assert found.stage == "Picky"
    assert Path(found.stage_script).is_file()  # it is kept only if it shows the fault, with each constant in its place


def test_a_plain_function_and_a_schedule_are_named():
    assert stage_of(pipeline=planted.in_operator("tanh", planted.offset(0.5))) == ("pipeline", True)
    assert stage_of(only("Tanh"), schedule=planted.in_kernels(lambda name: "tanh" in name, 0.5)) == ("schedule", True)


def test_an_error_that_a_later_pass_undoes_is_not_blamed():
    there, back = replacing("There", planted.offset(3.0)), replacing("Back", planted.offset(-3.0))
    idle = [replacing(f"Idle{number}", planted.offset(0.0)) for number in range(12)]
    assert stage_of(only("Tanh"), pipeline=tvm.transform.Sequential([there, *idle, back, WRONG])) == ("Wrong", True)


def test_a_pass_that_loses_an_output_is_named():
    model = make_model(
        [node("Tanh", ["x"], "a"), node("Cos", ["x"], "b")], {"x": ("float32", (4, 8))}, [out("a"), out("b")]
    )
    assert stage_of(model, pipeline=planted.in_outputs(lambda outputs, _: outputs[:1])) == ("pipeline", True)


@pytest.mark.parametrize("source", [lambda model: model, from_onnx], ids=["onnx", "relax"])
def test_a_tir_pass_is_named_even_in_the_place_of_one_that_every_build_needs(source, monkeypatch, tmp_path):
    @tirx.transform.prim_func_pass(opt_level=0, name="my.Offset")
    def wrong(function, module, _):
        change = lambda store: tirx.BufferStore(store.buffer, store.value + 0.5, store.indices)  # noqa: E731
        return function.with_body(tvm_ffi.structural_map(function.body, (tirx.BufferStore, change)))

    real = tirx.transform.FlattenBuffer
    monkeypatch.setattr(tirx.transform, "FlattenBuffer", lambda: tvm.transform.Sequential([real(), wrong]))
    first = debugexec.check(source(only("Tanh")), X, out=tmp_path).first_divergence
    assert (first.stage, first.stage_is_own) == ("my.Offset", True)
    assert first.stage_script


def test_a_legalization_rule_is_told_from_the_importer(monkeypatch):
    real, rules = relax.transform.LegalizeOps, {"relax.tanh": lambda b, call: b.call_te(tvm.topi.sigmoid, call.args[0])}
    monkeypatch.setattr(relax.transform, "LegalizeOps", lambda **options: real(rules, **options))
    assert stage_of(only("Tanh")) == ("legalization", True)


@pytest.mark.parametrize(
    ("imported_as", "stage"), [(relax.op.sigmoid, "importer"), (relax.op.nn.gelu_tanh, "importer or legalization")]
)
def test_the_importer_is_named_only_where_numpy_shows_it(monkeypatch, imported_as, stage):
    from tvm.relax.frontend.onnx import onnx_frontend

    convert = classmethod(lambda cls, builder, inputs, attributes, parameters: imported_as(inputs[0]))
    monkeypatch.setattr(onnx_frontend.Tanh, "get_converter", classmethod(lambda cls, _: convert.__get__(None, cls)))
    assert stage_of(only("Tanh")) == (stage, False)


def test_an_llvm_option_is_isolated():
    big = np.array(1e8, "float32")
    nodes = [node("Add", ["x", "big"], "up"), node("Sub", [out("up"), "big"], "down")]
    model = make_model(nodes, {"x": ("float32", (4, 8))}, [out("down")], {"big": big})
    result = debugexec.check(model, X, target={"kind": "llvm", "fast-math": True})
    assert result.first_divergence.stage == "llvm"
    assert "fast-math-reassoc" in str(result) and "nnan" not in str(result)


def test_a_search_that_crashes_keeps_the_divergence(monkeypatch):
    monkeypatch.setattr(bisection, "record", lambda *_: os.abort())
    result = debugexec.check(only("Tanh"), X, pipeline=WRONG)
    assert (result.first_divergence.layer, result.first_divergence.stage) == ("only", None)
    assert "No compiler stage could be shown" in result.to_dict()["verdict"]
    assert "SIGABRT" in result.first_divergence.explanation


def test_nothing_is_searched_in_a_healthy_check_or_when_turned_off(monkeypatch):
    monkeypatch.setattr(finder, "forked", lambda *_: pytest.fail("it searched"))
    assert debugexec.check(only("Tanh"), X).outcome == "agrees"
    first = debugexec.check(only("Tanh"), X, pipeline=WRONG, stage=False).first_divergence
    assert (first.layer, first.stage, first.stage_verdict) == ("only", None, None)


def test_a_copy_that_hangs_is_ended():
    with pytest.raises(ForkFailed, match="more than 1 s"):
        forked(lambda ask: os.read(os.pipe()[0], ask("how many")), 1, len)
