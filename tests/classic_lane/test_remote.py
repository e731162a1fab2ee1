"""Relax under classic TVM, locally and remotely, and its command line over RPC."""

import gc

import numpy as np
import pytest
from support import remote_models
from support.cli import cli
from support.rpc import rpc_server  # noqa: F401
from tvm import relay

import debugexec

pytestmark = pytest.mark.usefixtures("rpc_server")


@pytest.fixture
def server(request):
    gc.collect()
    return request.getfixturevalue("rpc_server")


@pytest.mark.parametrize("case", remote_models.CASES)
def test_relax_model_gives_the_local_tensors_and_frees_the_server(case, server, tmp_path):
    remote_models.check_case(case, server.connect().cpu(), tmp_path)
    assert server.connect().cpu().exist


def test_profile_a_relax_library_over_rpc(server, tmp_path):
    make, inputs = remote_models.CASES["dynamic"]
    remote_models.compiled(make()).export_library(str(tmp_path / "model.tar"))
    np.savez(tmp_path / "inputs.npz", **inputs)
    for place in ([], ["--rpc", server.address]):
        words = ["--inputs", tmp_path / "inputs.npz", "--number", 2, "--repeat", 1, *place]
        cli("profile", tmp_path / "model.tar", "--out", tmp_path / str(len(place)), *words)
    remote_models.assert_same_tensors(debugexec.open_dump(tmp_path / "2"), debugexec.open_dump(tmp_path / "0"))


def test_profile_a_relay_library_with_a_nop_over_rpc(server, tmp_path):
    x, values = relay.var("x", shape=(3, 4)), remote_models.CASES["dense"][1]["x"]
    product = relay.nn.dense(x, relay.const(remote_models.WEIGHT))
    result = relay.annotation.stop_fusion(relay.reshape(relay.annotation.stop_fusion(product), (12,)))
    relay.build(relay.Function([x], relay.exp(result)), "llvm").export_library(str(tmp_path / "model.so"))
    np.savez(tmp_path / "inputs.npz", x=values)
    words = ["--inputs", tmp_path / "inputs.npz", "--number", 2, "--repeat", 1, "--rpc", server.address]
    cli("profile", tmp_path / "model.so", "--out", tmp_path, *words)
    dump = debugexec.open_dump(tmp_path)
    assert dump.complete
    assert "__nop" in [node.kernel for node in dump.nodes]
    expected = np.exp(values @ remote_models.WEIGHT.T).reshape(12)
    np.testing.assert_allclose(dump.tensor(dump.nodes[-1].index), expected, rtol=1e-5)
