import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import graphs, in_place_models, onnx_models, relax_models

import debugexec
from debugexec import graph_executor
from debugexec.errors import InputError, KernelError

X = np.array([1, -2, 3, -4], "float32")


@pytest.fixture(scope="module")
def mlp_build():
    return debugexec.build(onnx_models.mlp())


@pytest.fixture
def mlp(mlp_build, tmp_path):
    module = graph_executor.create(*mlp_build, dump_root=tmp_path)
    module.set_input(x=graphs.values(4, 16))
    return module


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert "debugexec-steps" not in [thread.name for thread in threading.enumerate()]


def hooked_module():
    graph = graphs.Graph(4)
    graph.call("twice", graph.call("hooked", graph.call("add_one", graph.input("x")), name="hook"))
    return graph_executor.create(graph.json(), graphs.kernels(4))


def test_each_step_shows_the_values_of_onnx_runtime(mlp, mlp_build):
    x = graphs.values(4, 16)
    reference = onnx_models.reference_values(onnx_models.mlp(), {"x": x})
    seen = [(step.node, step.inputs, step.outputs) for step in mlp.steps()]

    assert [node.layers[0] for node, _, _ in seen] == [f"/layer.{i}/MatMul" for i in range(3)]
    previous = x
    for node, (data, weight, bias), (output,) in seen:
        np.testing.assert_array_equal(data, previous)
        np.testing.assert_allclose(output, np.tanh(data @ weight + bias), atol=1e-5)
        np.testing.assert_allclose(output, reference[onnx_models.out(node.layers[-1])], atol=1e-5)
        previous = output
    relax_models.assert_same_bits(mlp.get_output(0).numpy(), relax_models.stock_outputs(mlp_build[1], x)[0])


def test_a_replaced_output_feeds_later_nodes_and_no_later_run(mlp):
    for step in mlp.steps():
        step.outputs[0][...] = 7  # a copy
        if step.node.index == 1:
            step.replace_output(np.zeros((4, 16), "float32"))
            assert not step.outputs[0].any()
        bias = step.inputs[2]
    replaced = mlp.get_output(0).numpy()
    np.testing.assert_allclose(replaced, np.tanh(np.broadcast_to(bias, (4, 16))), atol=1e-6)
    mlp.profile(number=1, min_repeat_ms=0)
    assert not np.allclose(mlp.get_output(0).numpy(), replaced)


def test_a_replaced_condition_steers_the_branch():
    model = onnx_models.branching()
    model.graph.node.insert(0, onnx_models.node("Not", ["flag"], "/Not"))
    model.graph.node[1].input[0] = onnx_models.out("/Not")
    module = graph_executor.create(*debugexec.build(model))
    for step in module.steps(x=X, flag=np.array(True)):
        if "/Not" in step.node.layers:
            assert not step.outputs[0]
            step.replace_output(True)
    np.testing.assert_allclose(module.get_output(0).numpy(), 2 * np.exp(X), rtol=1e-6)


@pytest.mark.parametrize("also_sum", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_inputs_are_as_before_an_in_place_kernel(also_sum, named):
    source = in_place_models.doubled_then_negated(also_sum=also_sum)
    module = graph_executor.create(*(debugexec.build(source) if named else (None, relax_models.unfused(source))))
    for step in module.steps(x=X):
        np.testing.assert_array_equal(step.inputs[0], X)
        np.testing.assert_array_equal(step.outputs[0], 2 * X)
        step.replace_output(X + 100)
        break
    np.testing.assert_array_equal(module.get_input("x").numpy(), X)


def test_graph_json_with_a_view_and_two_outputs():
    graph = graphs.Graph(2, 2)
    view = graph.call("__nop", graph.input("x", storage=0), storage=0, shape=(4,))
    graph.call("two_results", graph.call("__nop", view, storage=0))
    module = graph_executor.create(graph.json((3, 0), (3, 1)), graphs.kernels(2, 2))
    steps = module.steps(x=X.reshape(2, 2))

    first = next(steps)
    first.replace_output(X + 1)
    np.testing.assert_array_equal(first.inputs[0], X.reshape(2, 2))
    next(steps)
    next(steps).replace_output([[0, 0], [0, 9]], output=1)
    assert next(steps, None) is None
    np.testing.assert_array_equal(module.get_output(0).numpy().ravel(), (X + 1) / 2)
    np.testing.assert_array_equal(module.get_output(1).numpy().ravel(), [0, 0, 0, 9])
    np.testing.assert_array_equal(module.get_input("x").numpy().ravel(), X)


def test_a_replacement_that_does_not_fit_changes_nothing(mlp):
    for step in mlp.steps():
        before = step.outputs[0]
        for array, output, reason in [(X, 0, "has shape"), (before.astype(int), 0, "dtype"), (before, 1, "no output")]:
            with pytest.raises(InputError, match=reason):
                step.replace_output(array, output)
        np.testing.assert_array_equal(step.outputs[0], before)


def test_a_stale_step_refuses(mlp):
    finished = list(mlp.steps())
    for left_early in mlp.steps():  # noqa: B007
        break
    for step in (finished[0], finished[-1], left_early):
        assert step.node.kernel
        for use in (lambda s: s.inputs, lambda s: s.outputs, lambda s: s.replace_output(X)):
            with pytest.raises(InputError, match="moved on"):
                use(step)


def test_the_module_refuses_other_work_in_the_middle_of_a_loop(mlp, mlp_build, tmp_path):
    uses = [
        mlp.run,
        mlp.benchmark,
        lambda: mlp.set_input(x=np.zeros((4, 16), "float32")),
        lambda: mlp.run_individual(1),
        lambda: mlp.debug_get_output(0),
        lambda: next(mlp.steps()),
        lambda: debugexec.Timeline().run(mlp),
    ]
    for _ in mlp.steps():
        assert mlp.get_input("x").shape == (4, 16)
        for use in uses:
            with pytest.raises(InputError, match="middle of steps"):
                use()
    expected = relax_models.stock_outputs(mlp_build[1], graphs.values(4, 16))[0]
    relax_models.assert_same_bits(mlp.get_output(0).numpy(), expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_loop_frees_the_module(mlp, error):
    with pytest.raises(error):
        for _ in mlp.steps():
            raise error
    assert len(list(mlp.steps())) == 3


def test_a_failing_kernel_is_named():
    graphs.set_hook(lambda: 1 / 0)
    steps = hooked_module().steps(x=X)
    assert next(steps).node.kernel == "add_one"
    with pytest.raises(KernelError, match="'hook'"):
        next(steps)


def test_ctrl_c_during_a_kernel_stays_ctrl_c():
    module = hooked_module()
    graphs.set_hook(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        list(module.steps(x=X))
    graphs.set_hook(lambda: None)
    list(module.steps())
    np.testing.assert_array_equal(module.get_output(0).numpy(), 2 * (X + 1))


def test_missing_inputs_and_a_model_with_no_kernel():
    module = graph_executor.create(None, relax_models.unfused(relax_models.chain(0, (4,))))
    with pytest.raises(InputError, match="not set"):
        next(module.steps())
    assert list(module.steps(x=X)) == []
    np.testing.assert_array_equal(module.get_output(0).numpy(), X)


def test_a_loop_left_open_does_not_block_the_exit(mlp_build, tmp_path):
    debugexec.save(*mlp_build, tmp_path / "model.so")
    code = """
import numpy, debugexec
steps = debugexec.graph_executor.create(None, "model.so").steps(x=numpy.ones((4, 16), "float32"))
print(next(steps))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert "/layer.0/MatMul" in done.stdout
