"""Each form that a classic model comes in."""

import gc
import json
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tvm
from support import classic_builds as builds
from support.classic_builds import FOLDER, QUICK, assert_same, loaded, outputs, stock, values
from support.cli import cli
from support.dumps import write_dump
from tvm import relay, te
from tvm.contrib.debugger import debug_executor as original

import debugexec
from debugexec import debug_executor
from debugexec._base import dtypes
from debugexec._runtime import compat, tensors
from debugexec.errors import InputError, KernelError

CPU = tvm.cpu()
DATA = values(2, 4)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, lib = tmp_path_factory.mktemp("model"), builds.forked()
    lib.export_library(str(folder / "model.so"))
    lib.lib.export_library(str(folder / "kernels.so"))
    (folder / "graph.json").write_text(lib.get_graph_json())
    (folder / "model.params").write_bytes(relay.save_param_dict(lib.get_params()))
    np.savez(folder / "inputs.npz", data=DATA)
    return folder


@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize("form", ["built", "factory", "loaded", "path"])
def test_weights_and_graph_come_from_the_library(form, with_graph, files, tmp_path):
    lib, path = builds.forked(), files / "model.so"
    given = {"built": lib, "factory": lib.module, "loaded": tvm.runtime.load_module(str(path)), "path": path}[form]
    module = debug_executor.create(lib.get_graph_json() if with_graph else None, given, CPU, tmp_path)
    module.run(data=DATA, **QUICK)
    expected = outputs(stock(lib, data=DATA))
    assert_same(outputs(module), expected)
    module.set_input(p1=np.zeros(module.get_input("p1").shape, "float32"))
    assert_same(outputs(stock(lib, data=DATA)), expected)


@pytest.mark.parametrize("words", ["model.so", "graph.json --lib kernels.so --params model.params"])
def test_the_command_line(words, files, tmp_path, monkeypatch):
    monkeypatch.chdir(files)
    cli("profile", *words.split(), "--inputs", "inputs.npz", "--out", tmp_path, "--number", 2, "--repeat", 1)
    dump = debugexec.open_dump(tmp_path)
    assert_same([dump.tensor(dump.nodes[-1].index)], outputs(stock(builds.forked(), data=DATA))[2:])


def test_the_command_line_names_unset_weights(files, tmp_path):
    result = cli("profile", files / "graph.json", "--lib", files / "kernels.so", "--out", tmp_path, status=2)
    assert "'p0', 'p1'" in result.err and "--params" in result.err


def test_the_stock_executor_has_no_memory_of_its_own(tmp_path):
    module = debug_executor.create(None, builds.forked(), CPU, tmp_path)
    program = module._session.program
    for name in ("data", "p0", "p1"):
        assert compat.address(module.module["get_input"](name)) == compat.address(module.get_input(name))
    assert compat.address(module.module["get_output"](0)) == compat.address(program.tensor(program.graph.heads[0]))


def test_a_dropped_module_frees_its_memory_at_once(tmp_path):
    module = debug_executor.create(None, builds.forked(), CPU, tmp_path)
    gc.disable()
    try:
        module.run(data=DATA, **QUICK)
        program = weakref.ref(module._session.program)
        del module
        assert program() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "removed", ["tvm.graph_executor_debug.create runtime.profiling.Report", "tvm.graph_executor.create"]
)
def test_neither_the_profiler_nor_the_executor_is_needed(removed, files, tmp_path):
    script = f"""
import numpy as np, tvm
for name in {removed.split()}:
    tvm._ffi.registry.remove_global_func(name)
from debugexec import debug_executor
module = debug_executor.create(None, "model.so", tvm.cpu(), {str(tmp_path)!r}, quiet=True)
module.run(**np.load("inputs.npz"))
result = module.profile()
print(len(result.calls), bool(result.table() and result.csv() and result.json()), module.get_output(2).numpy().tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=files, capture_output=True, text=True)
    count = sum(node["op"] != "null" for node in json.loads(builds.forked().get_graph_json())["nodes"])
    assert done.stdout == f"{count} True {builds.forked_reference(DATA)[2].tolist()}\n", done.stderr


def test_the_originals_dump_is_reported_on_where_tvm_does_not_import(tmp_path):
    lib = builds.forked()
    theirs = original.create(lib.get_graph_json(), lib.module, CPU, str(tmp_path / "dump"))
    theirs.run(data=DATA, **QUICK)
    (tmp_path / "tvm.py").write_text("raise ImportError('no TVM here')")

    def command(*words):
        words = [sys.executable, "-m", "debugexec", *words]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout

    result = json.loads(command("report", "dump", "--format", "json"))
    assert result["total_us"] == pytest.approx(np.sum(theirs.debug_datum._time_list) * 1e6)
    assert result["end_to_end_us"] is None
    assert "bool[2,3]" in command("tensors", "dump")
    assert json.loads(command("diff", "dump", "dump", "--format", "json"))["compared"] >= len(result["nodes"])


def test_modules_that_cannot_be_debugged_are_refused(tmp_path):
    lib = builds.forked()
    with pytest.raises(InputError, match="plain graph executor"):
        debug_executor.GraphModuleDebug(lib["default"](CPU), [CPU], lib.get_graph_json(), tmp_path)
    with pytest.raises(InputError, match="not the one that this module runs"):
        debug_executor.GraphModuleDebug(lib["debug_create"]("default", CPU), [CPU], builds.chain(2, 8).graph_json, None)
    textured = json.loads(lib.get_graph_json())
    textured["attrs"]["storage_scope"] = ["list_str", ["global.texture"] * len(textured["attrs"]["shape"][1])]
    with pytest.raises(InputError, match="texture memory"):
        debug_executor.create(json.dumps(textured), lib, CPU)


def test_debug_create_with_one_node_sees_new_inputs(tmp_path):
    lib = builds.chain(1, 8, "number")
    module = debug_executor.GraphModuleDebug(lib["debug_create"]("default", CPU), [CPU], lib.graph_json, tmp_path)
    for seed in range(2):
        module.profile(number=values(8, seed=seed))
        assert_same([module.dump.tensor(1)], [values(8, seed=seed) + np.float32(1)])


def flattening_graph(size):
    source = te.placeholder((size,), name="source")
    doubled = te.compute((size,), lambda i: source[i] * 2, name="doubled")
    attrs = {"func_name": "double_it", "flatten_data": "1", "num_inputs": "1", "num_outputs": "1"}
    graph = {
        "nodes": [
            {"op": "null", "name": "x", "inputs": []},
            {"op": "tvm_op", "name": "größe", "attrs": attrs, "inputs": [[0, 0, 0]]},
        ],
        "arg_nodes": [0],
        "heads": [[1, 0, 0]],
        "node_row_ptr": [0, 1, 2],
        "attrs": {
            "shape": ["list_shape", [[2, 4], [2, 4]]],
            "dltype": ["list_str", ["float32", "float32"]],
            "storage_id": ["list_int", [0, 1]],
        },
    }
    kernels = tvm.build(te.create_schedule(doubled.op), [source, doubled], "llvm", name="double_it")
    return json.dumps(graph, ensure_ascii=False), kernels


def test_flattened_tensors_keep_their_shapes(tmp_path):
    for name, side in (("ours", debug_executor), ("theirs", original)):
        side.create(*flattening_graph(8), CPU, str(tmp_path / name)).run(x=DATA.ravel() if side is original else DATA)
        assert_same([debugexec.open_dump(tmp_path / name / FOLDER).tensor("größe")], [DATA * 2])


def test_a_failing_kernel_is_named_and_a_bound_call_raises_too(tmp_path):
    graph, kernels = flattening_graph(9)
    with pytest.raises(KernelError, match="größe"):
        debug_executor.create(graph, kernels, CPU, tmp_path).run(x=DATA)
    assert [path.name for path in (tmp_path / FOLDER).iterdir()] == [builds.GRAPH]
    with pytest.raises(tvm.TVMError, match="shape"):
        compat.bind(kernels["double_it"], [tvm.nd.empty((8,)), tvm.nd.empty((8,))])()


def test_a_bound_call_keeps_its_arguments_alive():
    result = tvm.nd.empty((8,))
    call = compat.bind(flattening_graph(8)[1]["double_it"], [tvm.nd.array(values(8)), result])
    clutter = [tvm.nd.array(np.zeros(8, "float32")) for _ in range(10)]
    call()
    assert_same([result.numpy()], [values(8) * 2])
    assert not any(tensor.numpy().any() for tensor in clutter)


@pytest.mark.parametrize("dtype", ["bool", "int4", "float16", "bfloat16", "int64", "float8_e4m3fn", "float8_e5m2"])
def test_every_classic_dtype_goes_through_tvms_loader_and_back(dtype, tmp_path):
    value = np.array([[1, 0, 3], [2, 0, 1]]).astype(dtypes.numpy_dtype(dtype))
    folder = debugexec.export_classic(write_dump(tmp_path, [{"value": value}]), tmp_path)
    [tensor] = relay.load_param_dict((folder / builds.TENSORS).read_bytes()).values()
    assert_same([tensors.read(tensor), tensors.read(tensors.upload(value, CPU))], [value, value])
    if dtypes.is_native(dtype) or dtype == "int4":
        assert np.array_equal(next(iter(loaded(folder).values())), value.astype("int64"))
