"""`demo`, `build` and `profile`, each with its real child process."""

import platform
import shutil
import subprocess

import numpy as np
import pytest
import tvm
from support import graphs, onnx_models, relax_models
from support.cli import cli, cli_process
from tvm import relax

import debugexec
from debugexec import open_dump

QUICK = ("--number", 4, "--repeat", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modèles et données")
    (folder / "model.onnx").write_bytes(onnx_models.small_cnn("batch").SerializeToString())
    np.savez(folder / "inputs.npz", **onnx_models.small_cnn_inputs())
    shape = ("--input-shape", "data=[1, 3, 32, 32]", "--target", "llvm -mcpu=native")
    cli("build", folder / "model.onnx", "--out", folder / "model.so", *shape)
    return folder


def test_demo(tmp_path):
    result = cli_process("demo", cwd=tmp_path)
    assert result.out.startswith("End to end") and "conv2d" in result.out
    assert [line.split()[0] for line in result.err.splitlines() if line] == ["Dump:", "Next:"]
    dump = open_dump(tmp_path / "debugexec-dumps")
    assert dump.tensor("head/softmax").sum() == pytest.approx(1)


def test_a_built_library_keeps_its_names_and_is_left_untouched(folder, tmp_path):
    before = (folder / "model.so").read_bytes()
    result = cli_process("profile", folder / "model.so", "--inputs", folder / "inputs.npz", "--out", tmp_path, *QUICK)
    assert "Scope Loaded" not in result.err
    document = cli("report", tmp_path, "--format", "json").json()
    assert (document["complete"], document["timing"], document["nodes"][0]["samples"]) == (True, "graph", 8)
    expected = onnx_models.reference_values(onnx_models.small_cnn(), onnx_models.small_cnn_inputs())["logits"]
    np.testing.assert_allclose(open_dump(tmp_path).tensor("/head/Gemm"), expected, atol=1e-5)
    assert (folder / "model.so").read_bytes() == before


def test_inputs_are_made_up_and_settings_chosen(tmp_path):
    (tmp_path / "model.onnx").write_bytes(onnx_models.embedding(vocabulary=2).SerializeToString())
    result = cli("profile", tmp_path / "model.onnx", "--out", tmp_path, "--tensors", "*/Softmax")
    assert "made up for 'ids int64[1,32]" in result.err and "generated inputs" in result.out
    dump = open_dump(tmp_path)
    assert len(dump.samples(0)) >= 100
    assert [bool(node.outputs[0].file) for node in dump.nodes] == [False, False, False, True]


def test_graph_json_with_a_library_and_weights(tmp_path):
    graph, x, w = graphs.Graph(2, 3), graphs.values(2, 3), graphs.values(2, 3, seed=1)
    graph.call("multiply", graph.input("x"), graph.input("p0"))
    (tmp_path / "graph.json").write_text(graph.json())
    graphs.kernels(2, 3).export_library(str(tmp_path / "lib.so"))
    (tmp_path / "w.params").write_bytes(tvm.runtime.save_param_dict({"p0": w}))
    np.save(tmp_path / "x.npy", x)
    words = ("profile", tmp_path / "graph.json", "--lib", tmp_path / "lib.so", "--out", tmp_path, *QUICK)
    assert "weights are not set: 'p0'" in cli(*words, status=2).err
    cli(*words, "--params", tmp_path / "w.params", "--inputs", tmp_path / "x.npy", "--timing", "isolated")
    np.testing.assert_array_equal(open_dump(tmp_path).tensor(2), x * w)
    (tmp_path / "w.params").write_bytes((tmp_path / "w.params").read_bytes()[:-4])
    assert "w.params cannot be loaded: it is cut short" in cli(*words, "--params", tmp_path / "w.params", status=2).err


def test_a_stale_description_is_refused(folder, tmp_path):
    shutil.copy(folder / "model.so.debugexec.json", tmp_path)
    relax_models.unfused(relax_models.chain(1, (4,))).export_library(str(tmp_path / "model.so"))
    assert "is stale" in cli("profile", tmp_path / "model.so", "--out", tmp_path, status=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.onnx"], "absent.onnx does not exist"),
        (["model.so", "--number", "0"], "number must be a whole number from 1"),
        (["model.so", "--target", "llvm"], "compiled already"),
        (["model.so", "--cold-cache", "--timing", "graph"], "cold cache is for isolated"),
        (["model.onnx", "--input-shape", "1x3"], "names no input"),
        (["model.so", "--inputs", "daat=inputs.npz"], "no input 'daat'. Did you mean 'data'"),
        (["model.so", "--out", "inputs.npz"], "Cannot write the dump"),
    ],
)
def test_bad_usage(folder, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    result = cli("profile", *words, status=2)
    assert message in result.err.splitlines()[-1] and not result.out
    assert not (folder / "debugexec-dumps").exists()


def load(path):
    return debugexec.graph_executor.create(None, path, tvm.cpu())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:10], "cut short"),
        (lambda data: b"", "is empty"),
        (lambda data: b"version https://git-lfs", "Git LFS pointer"),
        (lambda data: b"some text", "not a shared library"),
        (lambda data: data[:18] + b"\xf3\x00" + data[20:], "built for RISC-V.*--rpc"),
    ],
)
def test_a_library_that_cannot_run_here(folder, tmp_path, change, message):
    (tmp_path / "bad.so").write_bytes(change((folder / "model.so").read_bytes()))
    with pytest.raises(debugexec.errors.InputError, match=f"bad.so.*{message}"):
        load(tmp_path / "bad.so")


@pytest.mark.parametrize(
    ("symbol", "message"), [("answer", "not one that TVM compiled"), ("__tvm_main__", "classic TVM")]
)
def test_a_foreign_library(tmp_path, symbol, message):
    path = tmp_path / "foreign.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=f"int {symbol} = 42;".encode(), check=True)
    assert message in cli("profile", path, "--out", tmp_path, status=2).err


def crash(tmp_path, mod, *options, **inputs):
    debugexec.save(*debugexec.build(mod, fuse=False), tmp_path / "model.so")
    np.savez(tmp_path / "inputs.npz", **inputs)
    words = ("profile", tmp_path / "model.so", "--inputs", tmp_path / "inputs.npz", "--out", tmp_path / "dumps")
    error, dump = cli(*words, *options, status=3).err, open_dump(tmp_path / "dumps")
    assert not dump.complete
    assert cli("report", dump.path, "--format", "json").json()["failure"]["index"] == len(dump.nodes)
    return error, dump


def test_an_index_out_of_range(tmp_path):
    nodes = [
        onnx_models.node("Neg", ["x"], "/Neg"),
        onnx_models.node("Gather", ["/Neg_output_0", "ids"], "/embed/Gather", ["y"]),
    ]
    model, x = onnx_models.make_model(nodes, {"x": (4, 8), "ids": ("int64", (2,))}, ["y"]), graphs.values(4, 8)
    error, dump = crash(tmp_path, model, x=x, ids=np.array([0, 1 << 50]))
    assert "SIGSEGV" in error and "/embed/Gather" in error and "index out of range" in error
    np.testing.assert_array_equal(dump.tensor("/Neg"), -x)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps")
def test_an_integer_division_by_zero(tmp_path):
    x = np.arange(4, dtype="int32")
    error, dump = crash(tmp_path, relax_models.integer_division(), x=x, divisor=x)
    assert "SIGFPE" in error and "node 1 'divide'" in error and "division or modulo by zero" in error
    np.testing.assert_array_equal(dump.tensor(0), -x)


def test_a_kernel_that_hangs(tmp_path):
    sleeper = """
@T.prim_func(private=True, s_tir=True)
def stuck(x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
    y[0] = T.Cast("float32", T.call_extern("int32", "sleep", 600))
"""

    def body(builder, x):
        kernel, negated = builder.add_func(tvm.script.from_source(sleeper), "stuck"), builder.emit(relax.op.negative(x))
        return builder.emit(relax.call_tir(kernel, (negated,), relax.TensorType((4,), "float32")))

    x = graphs.values(4)
    error, dump = crash(tmp_path, relax_models.module([relax_models.var("x", (4,))], body), "--timeout", 2, x=x)
    assert "No progress for 2 s in node 1 'stuck'" in error
    np.testing.assert_array_equal(dump.tensor(0), -x)


def test_a_nan_in_a_weight_is_not_blamed_on_the_kernel(tmp_path):
    weights = {"w": np.array([1, np.nan], "float32")}
    model = onnx_models.make_model([onnx_models.node("Mul", ["x", "w"], "scale", ["y"])], {"x": (2,)}, ["y"], weights)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    text = cli("profile", tmp_path / "model.onnx", "--out", tmp_path / "dumps", *QUICK).out
    assert "the weight" in text and "holds 1 NaN, and node 0" in text
    assert not (open_dump(tmp_path / "dumps").path / "weights").exists()
