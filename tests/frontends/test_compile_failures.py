"""A compiler that fails gets its pass and its layer named."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from onnx import TensorProto, helper, numpy_helper
from support import failing_passes
from support.cli import cli
from tvm import relax, te

import debugexec
from debugexec._build.build import compile_model
from debugexec._build.failures import search, tracing
from debugexec._build.options import BuildOptions
from debugexec._process import progress
from debugexec._session.model_source import ModelSource
from debugexec.errors import InputError, KernelError

X = np.ones((3, 4), "float32")


def chain(*nodes):
    """Each node is (operator, further inputs, attributes), and is called /<position>/<operator>."""
    made = [
        helper.make_node(op, [f"t{i}", *more], [f"t{i + 1}"], name=f"/{i}/{op}", **attributes)
        for i, (op, more, attributes) in enumerate(nodes)
    ]
    x, y = (helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [3, 4]) for i in (0, len(nodes)))
    graph = helper.make_graph(made, "g", [x], [y], [numpy_helper.from_array(np.full(4, 2, "int32"), "two")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def plain(*ops):
    return chain(*((op, (), {}) for op in ops))


def integer_power():
    to_int, to_float = (("Cast", (), {"to": kind}) for kind in (TensorProto.INT32, TensorProto.FLOAT))
    return chain(("Relu", (), {}), to_int, ("Pow", ["two"], {}), to_float)


def message_of(model, **options):
    with pytest.raises(InputError) as caught:
        debugexec.build(model, **options)
    assert type(caught.value) is InputError
    return str(caught.value)


def reproducer_in(message):
    return Path(re.search(r"Reproducer: (\S+)", message)[1])


def test_the_command_names_layer_and_pass_and_overwrites_no_reproducer(tmp_path):
    onnx.save(integer_power(), tmp_path / "model.onnx")
    (earlier := tmp_path / "m-reproducer-0001").mkdir()
    done = cli("build", tmp_path / "model.onnx", "--out", tmp_path / "m.so", status=2)
    assert "power only applies to float. It fails in TVM's pass 'LegalizeOps', at layer '/2/Pow' (Pow)" in done.err
    assert reproducer_in(done.err) == tmp_path / "m-reproducer-0002" / "model.onnx"
    assert not list(earlier.iterdir())
    reproducer = onnx.load(reproducer_in(done.err))
    onnx.checker.check_model(reproducer)
    assert [node.name for node in reproducer.graph.node] == ["/2/Pow"]
    assert "power only applies to float" in message_of(reproducer)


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


@pytest.mark.parametrize(
    ("transform", "limit_s", "told"),
    [
        (
            failing_passes.segfaults,
            None,
            r"crashed \(SIGSEGV\) while compiling m.onnx. It crashes in your own pass 'Segf",
        ),
        (failing_passes.hangs, 4, r"Gave up after 4 s of compiling m.onnx. It hangs in your own pass 'Hangs'"),
    ],
)
def test_a_pass_that_takes_the_process_with_it(tmp_path, transform, limit_s, told):
    onnx.save(plain("Relu", "Tanh", "Neg"), tmp_path / "m.onnx")
    model = ModelSource.parse(tmp_path / "m.onnx", options=BuildOptions.of(pipeline=transform))
    with progress.limiting_phases(limit_s), pytest.raises(KernelError, match=told) as caught:
        model.for_other_processes(tmp_path / "scratch", 60, tmp_path / "reproducer")
    assert "at layer '/1/Tanh' (Tanh)" in str(caught.value)
    assert [node.op_type for node in onnx.load(reproducer_in(str(caught.value))).graph.node] == ["Tanh"]
