"""`create` with a remote device."""

import gc
import json
import weakref

import numpy as np
import pytest
import tvm
from support import graphs, in_place_models, onnx_models, relax_models, remote_models, rpc
from tvm import relax

import debugexec
from debugexec import report
from debugexec.debug_executor import create
from debugexec.errors import DeviceError, InputError

X = remote_models.CASES["dense"][1]["x"]


@pytest.fixture(scope="module")
def dense():
    return remote_models.compiled(remote_models.dense())


@pytest.mark.parametrize("case", remote_models.CASES)
def test_relax_model_gives_the_local_tensors(case, connect, tmp_path):
    remote_models.check_case(case, connect().cpu(), tmp_path)


def test_dynamic_model_follows_its_input_and_keeps_its_layers(connect, tmp_path):
    model = onnx_models.embedding()
    module = create(*debugexec.build(model), connect().cpu(), tmp_path, min_repeat_ms=0)
    for length in (3, 7):
        inputs = {"ids": np.arange(length).reshape(1, length)}
        module.run(**inputs)
        expected = onnx_models.reference_values(model, inputs)
        np.testing.assert_allclose(module.dump.tensor("/Softmax"), expected["scores"], rtol=1e-5)


def test_input_survives_a_kernel_that_overwrites_it_and_has_an_output(connect, tmp_path):
    lib = relax_models.unfused(in_place_models.doubled_then_negated(also_sum=True))
    module, x = create(None, lib, connect().cpu(), tmp_path, min_repeat_ms=0), np.arange(4, dtype="float32")
    module.set_input(x=x)
    for _ in range(2):
        module.run()
        np.testing.assert_array_equal(module.get_output(0).numpy(), -(3 * x + 10))


@pytest.mark.parametrize("form", ["built", "path", "loaded"])
def test_graph_with_nop_nodes(form, connect, tmp_path):
    graph, session = graphs.Graph(3, 4), connect()
    first = graph.call("add_one", graph.input("x"), storage=1)
    graph.call("twice", graph.call("__nop", first, storage=1, name="reshape"))
    lib = graphs.kernels(3, 4)
    if form != "built":
        lib.export_library(lib := str(tmp_path / "kernels.so"))
    if form == "loaded":
        session.upload(lib)
        lib = session.load_module("kernels.so")
    module = create(graph.json(), lib, session.cpu(), tmp_path, min_repeat_ms=0)
    module.run(x=X)
    np.testing.assert_array_equal(module.dump.tensor("reshape"), X + 1)
    np.testing.assert_array_equal(module.get_output(0).numpy(), (X + 1) * 2)
    assert [module.dump.samples(node.index).mean() > 0 for node in module.dump.nodes] == [True, False, True]


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_the_host_never_loads_the_library(name, dense, connect, tmp_path, monkeypatch):
    dense.export_library(str(tmp_path / name))
    monkeypatch.setattr(tvm.runtime, "load_module", lambda path: pytest.fail(f"loaded {path}"))
    module = create(None, tmp_path / name, connect().cpu(), tmp_path, min_repeat_ms=0)
    module.run(x=X)
    np.testing.assert_allclose(module.get_output(1).numpy(), X @ remote_models.WEIGHT, rtol=1e-5)


def test_a_rebuilt_library_under_the_same_name_runs_the_new_code(dense, connect, tmp_path):
    device, path = connect().cpu(), tmp_path / "model.so"
    dense.export_library(str(path))
    first = create(None, path, device, tmp_path, min_repeat_ms=0)
    remote_models.compiled(remote_models.in_place()).export_library(str(path))
    second = create(None, path, device, tmp_path, min_repeat_ms=0)
    first.run(x=X)
    second.run(x=X)
    assert first.get_num_outputs() == 2
    np.testing.assert_array_equal(second.get_output(0).numpy(), -(X + 1))


def test_the_device_refuses_another_processors_code(connect):
    lib = remote_models.compiled(remote_models.dense(), {"kind": "llvm", "mtriple": "riscv64-linux-gnu"})
    with pytest.raises(InputError, match="remote device cannot load .*model.tar.* its own processor"):
        create(None, lib, connect().cpu())


def test_errors_say_what_to_pass(dense, connect, tmp_path):
    session, path = connect(), tmp_path / "model.so"
    dense.export_library(str(path))
    session.upload(str(path))
    uploaded = session.load_module("model.so")
    with pytest.raises(InputError, match=r'create\(graph, "model.so", remote.cpu\(\)\)'):
        create(None, uploaded, session.cpu())
    with pytest.raises(InputError, match=r"Pass remote.cpu\(\)"):
        create(None, uploaded, tvm.cpu())
    with pytest.raises(InputError, match="pass that file's path"):
        create(None, tvm.runtime.load_module(str(path)), session.cpu())
    with pytest.raises(InputError, match="all be local, or all of one"):
        create(None, path, [session.cpu(), tvm.cpu()])
    (tmp_path / "cut.tar").write_bytes(b"not an archive")
    with pytest.raises(InputError, match="cut short or no archive"):
        create(None, tmp_path / "cut.tar", session.cpu())
    missing = relax_models.module(
        [relax_models.var("x", (4,))], lambda builder, x: builder.emit(relax.call_dps_packed("absent", x, x.ty))
    )
    with pytest.raises(InputError, match="no kernel 'absent', and the device has no function"):
        create(None, remote_models.compiled(missing), session.cpu())


def test_dropping_the_module_frees_the_server(dense, connect, tmp_path):
    module = create(None, dense, connect().cpu(), tmp_path, min_repeat_ms=0)
    session = weakref.ref(module._session.program.device._rpc_sess)
    module.run(x=X)
    gc.collect()  # TVM's script parser leaves its callers' frames in a cycle; the module itself must be in none
    del module
    assert session() is None
    assert connect().cpu().exist


def test_only_the_tensors_asked_for_cross_the_network(server, tmp_path):
    megabyte = np.ones(1 << 18, "float32")
    lib = relax_models.unfused(relax_models.chain(5, megabyte.shape))
    with rpc.counting_relay(server) as relay:
        module = create(None, lib, relay.connect().cpu(), tmp_path, number=1, min_repeat_ms=0)
        module.run(x=megabyte, tensors="none")
        fetched = {}
        for tensors in ("none", "add#3", "all"):
            before = rpc.bytes_from_server(relay)
            module.run(tensors=tensors)
            fetched[tensors] = round((rpc.bytes_from_server(relay) - before) / megabyte.nbytes, 1)
    # The dump always holds the model's input. An output is read again at the end, as a later call may change it.
    assert fetched == {"none": 1, "add#3": 2, "all": 7}


def test_timing_is_read_from_the_devices_clock(dense, connect, tmp_path, monkeypatch):
    evaluated, original = [], tvm.runtime.Module.time_evaluator

    def evaluator(module, name, device, **settings):
        evaluated.append(module.kind)
        return original(module, name, device, **settings)

    monkeypatch.setattr(tvm.runtime.Module, "time_evaluator", evaluator)
    monkeypatch.setattr("debugexec._runtime.compat.time_function", lambda *_: pytest.fail("timed on the host"))
    module = create(None, dense, connect().cpu(), tmp_path, min_repeat_ms=0)
    module.run(x=X, cold_cache=True, number=1)
    assert set(evaluated) == {"rpc"}
    assert json.loads(report.summarize(module.dump).json())["end_to_end_us"] > 0


def test_a_killed_server_is_a_device_error(dense, tmp_path):
    with rpc.server() as doomed:
        module = create(None, dense, doomed.connect().cpu(), tmp_path)
        module.run(x=X)
        doomed.kill()
        for attempt in (lambda: module.run_individual_node(0), lambda: module.debug_get_output(1)):
            with pytest.raises(DeviceError, match="device was lost"):
                attempt()
