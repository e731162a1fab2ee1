import numpy as np
import pytest
from support import planted
from support.cli import cli

import debugexec

torch = pytest.importorskip("torch")
X = np.linspace(-1, 1, 24, dtype="float32").reshape(3, 8)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.block = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.ReLU())
        self.norm = torch.nn.LayerNorm(8)

    def forward(self, x):
        left, right = self.norm(self.block(x)).split(4, dim=1)
        return (left @ right.T).reshape(x.shape[0] * x.shape[0]), left.argmax(1)


@pytest.fixture(scope="module")
def program():
    rows = {0: torch.export.Dim("rows", max=64)}
    return torch.export.export(Net().eval(), (torch.from_numpy(X),), dynamic_shapes=(rows,))


def test_a_saved_library_of_a_healthy_program_is_quiet(program, tmp_path):
    torch.export.save(program, tmp_path / "net.pt2")
    np.save(tmp_path / "x.npy", X)
    debugexec.save(*debugexec.build(tmp_path / "net.pt2"), tmp_path / "net.so")
    words = "check", tmp_path / "net.so", "--inputs", tmp_path / "x.npy", "--out", tmp_path, "--format", "json"
    document = cli(*words).json()
    assert document["compared"] == len(document["nodes"]) >= 4
    assert [output["status"] for output in document["outputs"]] == ["match", "match"]


@pytest.mark.parametrize(
    ("op", "layer"), [("tanh", "block.1/tanh"), ("nn.layer_norm", "norm/native_layer_norm"), ("argmax", "argmax")]
)
def test_a_fault_is_narrowed_to_one_node_of_a_module(program, tmp_path, op, layer):
    pipeline = planted.in_operator(op, planted.offset(1 if op == "argmax" else 1e-2))
    first = debugexec.check(program, {"x": torch.from_numpy(X)}, pipeline=pipeline, out=tmp_path).first_divergence
    assert (first.layer, first.cause) == (layer, "operator")
    inputs, expected = (np.load(next(tmp_path.rglob(f"{name}.npz"))) for name in ("inputs", "expected"))
    results = torch.export.load(first.reproducer).module()(*map(torch.from_numpy, inputs.values()))
    np.testing.assert_array_equal(results[0].numpy(), next(iter(expected.values())))
