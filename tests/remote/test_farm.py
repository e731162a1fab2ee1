"""`debugexec profile` on remote devices, and what becomes of a run when they are lost."""

import contextlib
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import onnx_models, relax_models, rpc
from support.cli import cli

import debugexec
from debugexec._workflows.profile import farm
from debugexec._workflows.profile.farm_worker import Capture, TimeNode

LENGTH = 12


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    relax_models.unfused(relax_models.chain(LENGTH, (8,))).export_library(str(folder / "chain.so"))
    np.savez(folder / "inputs.npz", x=np.zeros(8, "float32"))
    return [folder / "chain.so", "--inputs", folder / "inputs.npz"]


@pytest.fixture(scope="module")
def crashing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashing")
    lookup = onnx_models.make_model(
        [onnx_models.node("Neg", ["x"], "/Neg"), onnx_models.node("Gather", [onnx_models.out("/Neg"), "i"], "/Gather")],
        {"x": (4,), "i": ("int64", (1,))},
        [onnx_models.out("/Gather")],
    )
    debugexec.save(*debugexec.build(lookup, fuse=False), folder / "lookup.so")
    np.savez(folder / "inputs.npz", x=np.ones(4, "float32"), i=np.array([1 << 45]))
    return [folder / "lookup.so", "--inputs", folder / "inputs.npz"]


@pytest.fixture(scope="module")
def tracker():
    with rpc.tracker() as started:
        yield started


@pytest.fixture
def boards(tracker, request):
    """Two servers under a key of this test's own."""
    key = f"board{id(request)}"
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(rpc.server(tracker, key)) for _ in range(2)]
        yield SimpleNamespace(servers=servers, options=["--tracker", tracker.address, "--key", key])


def _profile(root, *words, status=0):
    result = cli("profile", *words, "--out", root, "--number", 2, "--repeat", 2, status=status)
    return result.err, cli("report", root, "--format", "json").json()


def _sabotage(monkeypatch, servers, action, is_due, idle_count=1):
    """Kills or freezes a server just before it gets the first order that `is_due`; returns its address in a list."""
    hand_out, victims, started = farm._Farm._hand_out, [], []

    def hooked(self):
        idle = [worker for worker in self._workers if worker.is_idle]
        if not started and len(idle) < idle_count:
            return  # so that every device has a share, however late it is ready
        started.append(True)
        for worker, order in zip(idle, self._waiting, strict=False):
            if not victims and is_due(order):
                victims.append(worker.label)
                getattr(next(server for server in servers if server.address == worker.label), action)()
        hand_out(self)

    monkeypatch.setattr(farm._Farm, "_hand_out", hooked)
    return victims


def _at_node(position):
    return lambda order: isinstance(order, TimeNode) and order.position == position


def _assert_whole(root, found):
    assert found["complete"]
    assert found["end_to_end_us"] > 0
    assert [len(node["repeats_us"]) for node in found["nodes"]] == [2] * LENGTH
    dump = debugexec.open_dump(root)
    assert [dump.tensor(index)[0] for index in range(LENGTH)] == list(range(1, LENGTH + 1))


def test_a_source_model_is_built_and_profiled_over_rpc(server, tmp_path):
    model, inputs = onnx_models.small_cnn(), onnx_models.small_cnn_inputs()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **inputs)
    _, found = _profile(tmp_path, tmp_path / "model.onnx", "--inputs", tmp_path / "inputs.npz", "--rpc", server.address)
    assert (found["complete"], found["timing"]) == (True, "isolated")
    assert {node["device"] for node in found["nodes"]} == {server.address}
    dump = debugexec.open_dump(tmp_path)
    assert (dump.conditions.remote, dump.conditions.model) == (server.address, str(tmp_path / "model.onnx"))
    expected = onnx_models.reference_values(model, inputs)["logits"]
    np.testing.assert_allclose(dump.tensor("/head/Gemm"), expected, atol=1e-5)
    assert server.connect().cpu().exist


def test_a_busy_server_is_exit_status_3(chain, server, tmp_path):
    session = server.connect()
    result = cli("profile", *chain, "--out", tmp_path, "--rpc", server.address, "--connect-timeout", 0.3, status=3)
    assert "did not answer within 0.3 s" in result.err
    assert session.cpu().exist


def test_killing_one_of_two_in_mid_run_loses_no_node(chain, boards, tmp_path, monkeypatch):
    victims = _sabotage(monkeypatch, boards.servers, "kill", _at_node(6), idle_count=2)
    notes, found = _profile(tmp_path, *chain, *boards.options, "--jobs", 2)
    _assert_whole(tmp_path, found)
    devices = [node["device"] for node in found["nodes"]]
    assert set(devices) == {server.address for server in boards.servers}
    assert victims[0] not in devices[6:]
    assert f"took over from {victims[0]}" in notes


def test_a_device_that_freezes_during_capture_is_replaced(chain, boards, tmp_path, monkeypatch):
    victims = _sabotage(monkeypatch, boards.servers, "freeze", lambda order: isinstance(order, Capture))
    notes, found = _profile(tmp_path, *chain, *boards.options, "--timeout", 5)
    _assert_whole(tmp_path, found)
    assert victims[0] not in {node["device"] for node in found["nodes"]}
    assert "gave no answer for 5 s" in notes


def test_a_frozen_only_device_keeps_what_was_measured(chain, tmp_path, monkeypatch):
    with rpc.server() as only:
        _sabotage(monkeypatch, [only], "freeze", _at_node(6))
        error, found = _profile(tmp_path, *chain, "--rpc", only.address, "--timeout", 5, status=3)
    assert "gave no answer for 5 s in node 6" in error
    assert f"timing of 6 of {LENGTH} nodes, are kept" in error
    assert not found["complete"]
    assert [bool(node["samples"]) for node in found["nodes"]] == [True] * 6 + [False] * 6


def test_a_kernel_that_crashes_servers_is_named_and_stops_at_two(crashing, boards, tmp_path):
    error, found = _profile(tmp_path, *crashing, *boards.options, status=3)
    assert "2 devices were lost in the same kernel" in error
    assert "/Gather" in error
    assert not found["complete"]
    np.testing.assert_array_equal(debugexec.open_dump(tmp_path).tensor("/Neg"), -np.ones(4))
