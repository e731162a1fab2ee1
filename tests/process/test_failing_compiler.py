"""A compiler that fails in a child process, by an error, a crash or a hang."""

import onnx
import pytest
from support import failing_passes
from support.cli import cli
from support.failing_passes import integer_power, plain, reproducer_in

import debugexec
from debugexec._build.options import BuildOptions
from debugexec._process import progress
from debugexec._session.model_source import ModelSource
from debugexec.errors import InputError, KernelError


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
    with pytest.raises(InputError, match="power only applies to float"):
        debugexec.build(reproducer)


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


def test_profile_keeps_the_reproducer_among_its_dumps(tmp_path):
    onnx.save(integer_power(), tmp_path / "model.onnx")
    done = cli("profile", tmp_path / "model.onnx", "--out", tmp_path / "dumps", status=2)
    assert reproducer_in(done.err) == tmp_path / "dumps" / "reproducer-0001" / "model.onnx"
