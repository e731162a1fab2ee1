import numpy as np
import onnx
import pytest
from support import planted
from support.cli import cli
from support.onnx_models import make_model, mlp, node, out

import debugexec


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(layers=2), "model.onnx")
    np.savez("inputs.npz", x=np.linspace(-1, 1, 64, dtype="float32").reshape(4, 16))
    return tmp_path


def test_a_healthy_model_exits_0_and_keeps_its_dump(files):
    document = cli(
        "check", "model.onnx", "--inputs", "inputs.npz", "--no-fuse", "--out", "o", "--format", "json"
    ).json()
    assert (document["kind"], document["first_divergence"], document["compared"]) == ("check", None, 6)
    assert debugexec.open_dump("o").complete


def test_a_saved_library_is_checked_against_its_source_wherever_both_moved(files):
    (files / "built").mkdir()
    source = (files / "model.onnx").rename("built/model.onnx")
    schedule = planted.in_kernels(lambda name: "tanh" in name, 1e-2)
    debugexec.save(*debugexec.build(source, schedule=schedule, fuse=False), "built/model.so")
    (files / "built").rename("moved")
    lines = cli("check", "moved/model.so", "--inputs", "inputs.npz", status=1).out.splitlines()
    assert lines[0].startswith("Diverges at layer '/layer.0/Tanh'")
    assert len(lines) <= 26 and max(map(len, lines)) <= 120

    onnx.save(mlp(layers=1), "moved/model.onnx")
    assert "has changed" in cli("check", "moved/model.so", "--inputs", "inputs.npz", status=2).err
    (files / "moved/model.onnx").unlink()
    assert "--source" in cli("check", "moved/model.so", "--inputs", "inputs.npz", status=2).err
    (files / "moved/model.so.debugexec.json").unlink()
    assert "no description" in cli("check", "moved/model.so", "--inputs", "inputs.npz", status=2).err


@pytest.fixture
def lookup(files):
    nodes = [node("Abs", ["ids"], "abs"), node("Gather", ["table", out("abs")], "lookup")]
    onnx.save(make_model(nodes, {"ids": ("int64", (2,))}, [out("lookup")], {"table": np.ones((4, 4), "f4")}), "c.onnx")
    return "c.onnx"


def test_an_index_that_would_crash_the_build_exits_1(lookup):
    np.savez("inputs.npz", ids=np.array([-1, 2**40]))
    assert cli("check", lookup, "--inputs", "inputs.npz", status=1).out.startswith("Diverges at layer 'lookup'")


def test_a_crash_names_its_node_and_keeps_the_earlier_tensors(lookup):
    schedule = planted.in_kernels(lambda name: "abs" in name, 2**40)
    debugexec.save(*debugexec.build(lookup, schedule=schedule, fuse=False), "c.so")
    np.savez("inputs.npz", ids=np.array([-1, 2]))
    assert "'lookup'" in cli("check", "c.so", "--inputs", "inputs.npz", "--out", "o", status=3).err
    dump = debugexec.open_dump("o")
    assert not dump.complete
    np.testing.assert_array_equal(dump.tensor("abs"), np.array([1, 2]) + 2**40)
