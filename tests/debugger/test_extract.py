import contextlib
import io
import json
import runpy
import shutil
import signal
import subprocess
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from support import graphs, in_place_models, onnx_models, relax_models
from support.cli import cli
from tvm import relax, te, tirx

import debugexec
from debugexec import graph_executor
from debugexec.errors import DebugExecWarning, InputError

X = np.array([1, -2, 3, -4], "float32")
IDENTICAL = "identical to the model's"
pytestmark = pytest.mark.filterwarnings("ignore:Loading .* and running its code")


def profiled(graph, lib, root, tensors="all", **inputs):
    module = graph_executor.create(graph, lib, dump_root=root, number=1, min_repeat_ms=0, tensors=tensors)
    module.profile(**inputs)
    return module


def rerun(script, *words, status=0):
    """In this process, which is quick. Each test has its own folder, so no library path is loaded twice."""
    argv, out = [str(script), "--repeat", "1", *words], io.StringIO()
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out), pytest.raises(SystemExit) as stop:
        runpy.run_path(str(script), run_name="__main__")
    assert stop.value.code == status, out.getvalue()
    return out.getvalue()


def rerun_without_debugexec(script):
    code = "import runpy, sys; sys.modules['debugexec'] = sys.modules['torch'] = None; "
    code += "runpy.run_path(sys.argv.pop(), run_name='__main__')"
    return subprocess.run([sys.executable, "-I", "-c", code, script], cwd="/", capture_output=True, text=True)


def arrays(folder, name):
    return list(np.load(folder / f"{name}.npz").values())


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    """The file, its build, and a module that has profiled it."""
    folder = tmp_path_factory.mktemp("mlp")
    onnx.save(onnx_models.mlp(width=256), folder / "model.onnx")
    built = debugexec.build(folder / "model.onnx", schedule="reorder")
    return folder / "model.onnx", built, profiled(*built, folder / "dumps", x=graphs.values(4, 256))


def test_the_command_writes_a_folder_that_runs_anywhere_without_debugexec(mlp, tmp_path):
    model, _, module = mlp
    result = cli("extract", module.dump.path, "/layer.1/Add", "--out", tmp_path / "node")
    assert result.out == f"{tmp_path / 'node' / 'run.py'}\n"
    assert f"Loading {model} and running its code" in result.err
    folder = (tmp_path / "node").rename(tmp_path / "moved")

    done = rerun_without_debugexec(folder / "run.py")
    assert done.returncode == 0, done.stderr
    assert IDENTICAL in done.stdout
    assert "Time alone: median" in done.stdout
    data, weight, bias = arrays(folder, "arguments")
    np.testing.assert_array_equal(data, module.dump.tensor(0))
    np.testing.assert_array_equal(weight, onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[2]))
    np.testing.assert_allclose(arrays(folder, "expected")[0], np.tanh(data @ weight + bias), atol=1e-5)
    assert (folder / "kernel.so").stat().st_size < weight.nbytes


@pytest.mark.parametrize(("offset", "verdict", "status"), [(1e-8, "close to", 0), (0.1, "DIFFERS", 1)])
def test_the_script_notices_another_output(mlp, tmp_path, offset, verdict, status):
    script = debugexec.extract(mlp[2].dump, 0, tmp_path, model=mlp[1])
    np.savez(tmp_path / "expected.npz", arg3=arrays(tmp_path, "expected")[0] + np.float32(offset))
    assert verdict in rerun(script, status=status)


def test_the_node_that_crashed_crashes_again(tmp_path):
    relax_models.unfused(relax_models.integer_division()).export_library(str(tmp_path / "model.so"))
    np.savez(tmp_path / "in.npz", x=X.astype("int32"), divisor=np.array([1, 2, 0, 4], "int32"))
    cli("profile", tmp_path / "model.so", "--inputs", tmp_path / "in.npz", "--out", tmp_path / "dumps", status=3)
    cli("extract", tmp_path / "dumps", "divide", "--out", tmp_path / "node")

    assert [array.tolist() for array in arrays(tmp_path / "node", "arguments")] == [[-1, 2, -3, 4], [1, 2, 0, 4]]
    assert rerun_without_debugexec(tmp_path / "node/run.py").returncode == -signal.SIGFPE
    np.savez(tmp_path / "node/arguments.npz", arg0=np.ones(4, "int32"), arg1=np.ones(4, "int32"))
    assert "Nothing to compare with" in rerun(tmp_path / "node/run.py")


def test_graph_json_with_hostile_names_flat_and_in_place_arguments(tmp_path):
    name = '"""\nraise SystemExit(9) # \' {0} \x1b[31m 層'
    graph = graphs.Graph(2, 2)
    x = graph.input("x", storage=0)
    total = graph.call("flat_add", graph.call("twice", x, storage=0), graph.input("p0"), name=name, storage=1)
    graph.call("two_results", graph.call("__nop", total, storage=1))
    (tmp_path / "graph.json").write_text(graph.json())
    graphs.kernels(2, 2).export_library(str(tmp_path / "lib.so"))
    (tmp_path / "w.params").write_bytes(tvm.runtime.save_param_dict({"p0": np.full((2, 2), 5, "float32")}))
    np.savez(tmp_path / "in.npz", x=X.reshape(2, 2))
    files = ("--lib", tmp_path / "lib.so", "--params", tmp_path / "w.params", "--inputs", tmp_path / "in.npz")
    cli("profile", tmp_path / "graph.json", *files, "--number", 1, "--repeat", 1, "--out", tmp_path / "dumps")

    for index, expected in [(1, [2 * X]), (3, [2 * X + 5]), (5, [X + 2.5, 2 * X + 2])]:
        out = rerun(debugexec.extract(tmp_path / "dumps", index, tmp_path / str(index)))
        assert out.count(IDENTICAL) == len(expected)
        assert "\x1b" not in out
        np.testing.assert_array_equal([a.ravel() for a in arrays(tmp_path / str(index), "expected")], expected)
    assert json.loads((tmp_path / "3/node.json").read_text())["name"] == name
    assert (tmp_path / "3/run.py").read_bytes() == (tmp_path / "1/run.py").read_bytes()
    with pytest.raises(InputError, match="no compiled kernel"):
        debugexec.extract(tmp_path / "dumps", 4, tmp_path / "nop")

    (tmp_path / "w.params").write_bytes(tvm.runtime.save_param_dict({"p0": np.zeros((2, 2), "float32")}))
    with pytest.warns(DebugExecWarning, match="not what the dump holds"):
        assert "DIFFERS" in rerun(debugexec.extract(tmp_path / "dumps", 3, tmp_path / "changed"), status=1)


def test_a_symbolic_size_is_passed_as_a_scalar(tmp_path):
    def body(builder, x):
        doubled = builder.emit(relax.op.concat([x, x]))
        return builder.emit_te(lambda a: te.compute(a.shape, lambda i: a[i] * 3.0), doubled)

    lib = relax_models.unfused(relax_models.module([relax_models.var("x", (tirx.Var("n", "int64"),))], body))
    module = profiled(None, lib, tmp_path / "dumps", tensors="none", x=X)
    assert IDENTICAL in rerun(debugexec.extract(module.dump, 1, tmp_path, model=(None, lib)))
    assert {"role": "scalar", "value": 4} in json.loads((tmp_path / "node.json").read_text())["arguments"]
    np.testing.assert_array_equal(arrays(tmp_path, "expected")[0], np.tile(X, 2) * 3)


@pytest.mark.parametrize("also_sum", [False, True])
def test_an_in_place_kernel_starts_from_the_values_before_it(tmp_path, also_sum):
    built = debugexec.build(in_place_models.doubled_then_negated(also_sum=also_sum))
    module = profiled(*built, tmp_path / "dumps", x=X)
    assert rerun(debugexec.extract(module.dump, 0, tmp_path, model=module)).count(IDENTICAL) == 1 + also_sum
    np.testing.assert_array_equal(arrays(tmp_path, "arguments"), [X])
    np.testing.assert_array_equal(arrays(tmp_path, "expected"), [2 * X, X + 10][: 1 + also_sum])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "bool", "int64"])
def test_dtypes(tmp_path, dtype):
    source = relax_models.module([relax_models.var("x", (2, 2), dtype)], lambda _, x: relax.op.permute_dims(x))
    x = np.array([[1, 0], [3, -4]]).astype(getattr(ml_dtypes, dtype, dtype))
    module = profiled(None, relax_models.unfused(source), tmp_path / "dumps", x=x)
    assert IDENTICAL in rerun(debugexec.extract(module.dump, 0, tmp_path, model=module))
    assert arrays(tmp_path, "expected")[0].tobytes() == x.T.tobytes()


@pytest.mark.parametrize("kind", ["relax", "graph"])
def test_a_module_keeps_its_own_inputs(tmp_path, kind):
    if kind == "graph":
        module = profiled(graphs.chain(2, 4).json(), graphs.kernels(4), tmp_path / "dumps", x=X)
    else:
        module = profiled(None, relax_models.unfused(relax_models.chain(2, (4,))), tmp_path / "dumps", x=X)
    module.set_input(x=X * 10)
    debugexec.extract(module.dump, 1, tmp_path, model=module)
    np.testing.assert_array_equal(arrays(tmp_path, "arguments")[0], X + (kind == "relax"))
    np.testing.assert_array_equal(module.get_input("x").numpy(), X * 10)
    with pytest.raises(InputError, match="does not name a model file"):
        debugexec.extract(module.dump, 1, tmp_path / "other")


def test_a_library_that_moved_or_changed(mlp, tmp_path):
    debugexec.save(*mlp[1], tmp_path / "a/model.so")
    module = profiled(None, tmp_path / "a/model.so", tmp_path / "dumps", x=graphs.values(4, 256))
    assert IDENTICAL in rerun(debugexec.extract(module.dump, 2, tmp_path / "from_module", model=module))
    weight = arrays(tmp_path / "from_module", "arguments")[1].tobytes()
    assert weight in (tmp_path / "a/model.so").read_bytes()
    assert weight not in (tmp_path / "from_module/kernel.so").read_bytes()

    shutil.move(tmp_path / "a", tmp_path / "b")
    assert "--model FILE" in cli("extract", module.dump.path, 2, "--out", tmp_path / "node", status=2).err
    assert IDENTICAL in rerun(debugexec.extract(module.dump, 2, tmp_path / "moved", model=tmp_path / "b/model.so"))
    with (tmp_path / "b/model.so").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(InputError, match="has changed"):
        debugexec.extract(module.dump, 2, tmp_path / "node", model=tmp_path / "b/model.so")
    assert not (tmp_path / "node").exists()


def test_another_build_is_refused(mlp, tmp_path):
    with pytest.raises(InputError, match="not the build"):
        debugexec.extract(mlp[2].dump, 1, tmp_path, model=debugexec.build(mlp[0], fuse=False))
    with pytest.raises(InputError, match="model must be"):
        debugexec.extract(mlp[2].dump, 1, tmp_path, model=3)
    assert "Did you mean" in cli("extract", mlp[2].dump.path, "/layer.1/add", "--out", tmp_path, status=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.py", "kernel.so"])
def test_nothing_is_overwritten(mlp, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"already holds '{name}'"):
        debugexec.extract(mlp[2].dump, 0, tmp_path, model=mlp[2])
    with pytest.raises(InputError, match="Cannot write"):
        debugexec.extract(mlp[2].dump, 0, tmp_path / name, model=mlp[2])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


def test_shape_scalar_and_tuple_inputs_come_from_the_dump(tmp_path):
    n, kind = tirx.Var("n", "int64"), relax.TensorType((4,), "float32")
    nested = relax.TupleType([kind, relax.TupleType([relax.ShapeType([n]), kind])])
    params = [relax.Var("nested", nested), relax.Var("size", relax.ShapeType([n]))]
    params.append(relax.Var("count", tvm.ir.PrimType("int64")))

    def body(builder, nested, size, count):
        total = builder.emit(relax.op.add(nested[0], builder.emit(nested[1])[1]))
        return relax.Tuple([builder.emit(relax.op.broadcast_to(total, (n, 4))), count])

    lib = relax_models.unfused(relax_models.module(params, body))
    dump = profiled(None, lib, tmp_path / "dumps", nested=(X, ((3,), 2 * X)), size=(3,), count=7).dump
    assert list(dump.conditions.input_sha256) == ["nested[0]", "nested[1]", "nested[2]", "size", "count"]
    assert (dump.input("size").tolist(), dump.input("count").tolist()) == ([3], 7)
    script = debugexec.extract(dump, 1, tmp_path / "out", model=(None, lib))
    assert IDENTICAL in rerun(script)
    np.testing.assert_array_equal(arrays(tmp_path / "out", "expected")[0], [3 * X] * 3)
