import numpy as np
import pytest
from support import planted
from support.cli import cli
from support.stages import without_stage_search  # noqa: F401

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


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.ones(8))

    def forward(self, x):
        self.calls.add_(1)
        x.mul_(2)
        return torch.tanh(x * self.calls), None, x + 1


def test_a_program_that_changes_a_buffer_and_its_input_is_judged_by_its_own_outputs():
    program, x = torch.export.export(Counting(), (torch.zeros(3, 8),)), X.copy()
    before = program.state_dict["calls"].clone()
    document = debugexec.check(program, {"x": x}).to_dict()
    assert (document["outcome"], [output["status"] for output in document["outputs"]]) == ("agrees", ["match"] * 2)
    assert ["in place" in note for note in document["notes"]] == [True]
    assert torch.equal(program.state_dict["calls"], before) and np.array_equal(x, X)
    swapped = planted.in_outputs(lambda outputs, _: outputs[::-1])
    assert "another order" in debugexec.check(program, {"x": x}, pipeline=swapped).to_dict()["verdict"]


def test_a_bias_is_not_rounding():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(12)))
    for layer in layers:
        torch.nn.init.orthogonal_(layer.weight)
    x = torch.randn(4, 64)
    program = torch.export.export(layers, (x,))
    biased = planted.in_operator("matmul", planted.scaled(1.0005))
    assert "too large" in debugexec.check(program, {"input": x}, pipeline=biased).to_dict()["verdict"]


def test_a_float16_product_that_tvm_returns_as_float32_is_named():
    x = torch.from_numpy(X).half()
    program = torch.export.export(torch.nn.Linear(8, 8, bias=False).half(), (x,))
    result = debugexec.check(program, {"input": x})
    assert "is float32, and should be float16" in result.to_dict()["verdict"]
    assert "first departs at node 0" in result.first_divergence.explanation


def test_an_index_out_of_range_names_its_layer():
    program = torch.export.export(torch.nn.Embedding(10, 4), (torch.tensor([1, 2]),))
    first = debugexec.check(program, {"input": np.array([1, 10])}).first_divergence
    assert (first.layer, first.cause) == ("embedding", "index")
