"""The backward pass that is timed gives the true gradient, and holds none of the forward pass."""

import numpy as np
import pytest
import tvm
from support.operator_runs import observe
from tvm import relax

from debugexec.opperf._modules import gradient, lookup, tracing


def gated(x, weight):
    left, right = relax.op.split(relax.op.matmul(x, weight), 2, axis=1)[0], relax.op.sum(x, 1, keepdims=True)
    return relax.op.sigmoid(left) * right, relax.op.exp(right)


SAMPLE = [
    ("add", {"lhs": (3, 4), "rhs": (3, 4)}),
    ("multiply", {"lhs": (3, 4), "rhs": (1, 4)}),
    ("log", {"data": (3, 4)}),
    ("variance", {"data": (3, 4), "axis": 1}),
    ("matmul", {"lhs": (2, 3, 4), "rhs": (4, 5)}),
    ("conv2d", {"data": (1, 2, 5, 5), "weight": (3, 2, 3, 3), "padding": 1, "strides": (2, 2)}),
    ("max_pool2d", {"data": (1, 2, 4, 4), "pool_size": (2, 2), "strides": (2, 2)}),
    ("nll_loss", {"predictions": (3, 4), "targets": (3,)}),
    ("softmax", {"data": (3, 4)}),
    ("take", {"data": (5, 3), "indices": (4,), "axis": 0}),
    ("concat", {"tensors": [(2, 3), (1, 3)]}),
    ("split", {"data": (4, 3), "indices_or_sections": 2}),
    ("reshape", {"data": (4, 3), "shape": (2, 6)}),
    (gated, {"x": (3, 4), "weight": (4, 6)}),
]


@pytest.mark.parametrize(("op", "given"), SAMPLE, ids=[getattr(op, "__name__", op) for op, _ in SAMPLE])
def test_gradients_match_finite_differences(op, given):
    _, forward, backward = observe(op, given, run_backward=True, dtype="float64")
    seeds = backward.inputs[len(forward.inputs) :][: len(forward.outputs)]
    module = tracing.trace(lookup.resolve(op), given, "float64").module
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]

    def loss():
        outputs = main(*map(tvm.runtime.tensor, forward.inputs))
        outputs = outputs if tvm.runtime.Tensor is type(outputs[0]) else outputs[0]
        return sum((output.numpy() * seed).sum() for output, seed in zip(outputs, seeds, strict=True))

    variables = [array for array in forward.inputs if array.dtype.kind == "f"]
    for variable, found in zip(variables, backward.outputs, strict=True):
        expected = np.empty(variable.shape)
        for index in np.ndindex(variable.shape):
            value, sides = variable[index], []
            for step in (1e-6, -1e-6, 0):
                variable[index] = value + step
                sides.append(loss())
            expected[index] = (sides[0] - sides[1]) / 2e-6
        assert expected.any()
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_backward_repeats_none_of_the_forward_pass():
    def layer(x, weight):
        return relax.op.exp(relax.op.matmul(x, weight))

    _, forward, backward = observe(layer, {"x": (3, 4), "weight": (4, 5)}, run_backward=True)
    assert "exp" in " ".join(forward.kernels)
    kernels = " ".join(backward.kernels)
    assert kernels.count("matmul") == 2 and kernels.count("multiply") == 1
    assert "exp" not in kernels and "sum" not in kernels


@pytest.mark.parametrize(
    ("op", "given", "reason"),
    [
        ("tan", {"data": (4,)}, "TVM has none for relax.tan"),
        ("argmax", {"data": (4,)}, "it has no float output"),
        ("bitwise_not", {"data": (4,)}, "it has no float input"),
    ],
)
def test_an_operator_without_a_gradient_says_so_and_is_still_timed(op, given, reason, capsys):
    result, _ = observe(op, given, run_backward=True, quiet=False)
    assert result["notes"] == [f"No gradient: {reason}."]
    assert result[f"avg_time_backward_{op}"] is None
    assert result[f"avg_time_{op}"] == pytest.approx(result[f"avg_time_forward_{op}"]) and result[f"avg_time_{op}"] > 0
    assert "no gradient" in capsys.readouterr().out


def test_a_gradient_that_fails_leaves_the_forward_time(monkeypatch):
    monkeypatch.setattr(relax.transform, "Gradient", lambda *_: 1 / 0)
    result, _ = observe("exp", {"data": (4,)}, run_backward=True)
    assert result["notes"] == ["The gradient failed: division by zero."] and result["avg_time_forward_exp"] > 0


def test_a_bug_of_ours_is_not_a_failed_gradient(monkeypatch):
    monkeypatch.setattr(gradient, "_with_loss", lambda function: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        observe("exp", {"data": (4,)}, run_backward=True)


def test_no_gradient_of_the_wrong_shape_is_timed():
    """TVM 0.27 does not sum `where`'s gradient over an axis that it broadcast."""
    result, _, *backward = observe("where", {"condition": (3, 4), "x1": (3, 4), "x2": (1, 4)}, run_backward=True)
    if backward:
        assert backward[0].outputs[1].shape == (1, 4)
    else:
        assert result["notes"] == ["The gradient failed: TVM gives 'x2' a gradient of the wrong shape, (3, 4)."]
