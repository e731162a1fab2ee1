"""A compiler that fails gets its pass and its layer named."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import failing_passes
from support.failing_passes import integer_power, plain, reproducer_in
from tvm import relax, te

import debugexec
from debugexec._build.build import compile_model
from debugexec._build.failures import search, tracing
from debugexec._build.options import BuildOptions
from debugexec.errors import InputError

X = np.ones((3, 4), "float32")


def message_of(model, **options):
    with pytest.raises(InputError) as caught:
        debugexec.build(model, **options)
    assert type(caught.value) is InputError
    return str(caught.value)


def test_python_keeps_a_reproducer_only_where_it_is_told_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = plain("Relu", "Tanh", "Neg")
    assert "your own pass 'Raises', at layer '/1/Tanh' (Tanh)" in message_of(model, pipeline=failing_passes.raises)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError) as caught:
        debugexec.check(model, {"t0": X}, pipeline=failing_passes.raises, out="out")
    assert reproducer_in(str(caught.value)) == Path("out/reproducer-0001/model.onnx")
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_pass_of_tvms_in_the_users_pipeline_is_not_called_the_users():
    message = message_of(integer_power(), pipeline=relax.get_pipeline("zero"))
    assert "TVM's pass 'LegalizeOps', which your pipeline runs, at layer '/2/Pow'" in message
    assert "compiles without" not in message


def test_a_pass_that_fails_on_anything_blames_no_layer():
    message = message_of(plain("Relu"), schedule=lambda module: 1 / 0)
    assert message.endswith(
        "division by zero. It fails in your own schedule '<lambda>', even on a model with no layers."
    )


def test_pieces_that_fail_in_another_way_are_not_blamed():
    def fails_at_full_length(module):
        bindings = module["main"].body.blocks[0].bindings
        if len(bindings) < 20:
            raise ValueError("too short")
        raise ValueError("too long")

    message = message_of(plain(*["Relu"] * 20), pipeline=fails_at_full_length)
    assert "too long" in message
    assert "No layer, and no run of neighbouring layers, fails in that way alone." in message


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(tracing, "SEARCH_S", -1)
    assert message_of(integer_power()).endswith(
        "'LegalizeOps'. The search for its layer was cut short, and found none."
    )


def test_layers_that_fail_only_when_fused(monkeypatch):
    fuse = relax.transform.FuseTIR()

    @tvm.transform.module_pass(opt_level=0, name="FuseTIR")
    def cannot_fuse_exp_and_tanh(module, _):
        assert not any("exp_tir_tanh" in name.name_hint for name in module.functions), "cannot fuse"
        return fuse(module)

    monkeypatch.setattr(relax.transform, "FuseTIR", lambda: cannot_fuse_exp_and_tanh)
    message = message_of(plain("Relu", "Exp", "Tanh", "Neg"))
    assert "TVM's pass 'FuseTIR', at the layers '/1/Exp', '/2/Tanh', but only together." in message
    assert "The model compiles unfused" in message


def test_llvm_is_named_where_no_pass_was_running(tmp_path):
    def unknown_intrinsic(x):
        return te.compute(x.shape, lambda i, j: tvm.tirx.call_intrin("float32", "tirx.tvm_warp_activemask") + x[i, j])

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([3, 4], "float32"))
    with builder.function("main", [x]):
        odd = builder.emit(builder.call_te(unknown_intrinsic, builder.emit(relax.op.exp(x))), "odd")
        builder.emit_func_output(relax.op.negative(odd))
    with pytest.raises(InputError, match="It fails in LLVM code generation, at layer 'odd'") as caught:
        debugexec.check(builder.get(), {"x": X}, out=tmp_path)
    assert "LLVM code generation" in message_of(runpy.run_path(str(reproducer_in(str(caught.value))))["module"])


def test_a_build_that_is_expected_to_fail_pays_for_no_search(monkeypatch):
    monkeypatch.setattr(search, "Search", None)
    with pytest.raises(InputError, match=r"It fails in TVM's pass 'LegalizeOps'\.$"):
        compile_model(integer_power(), BuildOptions())
