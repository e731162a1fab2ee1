"""Every method leaves a model's state as the same number of stock calls does."""

import contextlib
import functools
import threading
import warnings

import numpy as np
import pytest
import tvm
from support import in_place_models, stateful_models
from support.graphs import HOOK, set_hook, values
from support.relax_models import assert_same_bits, chain, module, stock_outputs, unfused, var
from support.stateful_models import ROW, Counter, new_cache, on_cache, rows_of
from tvm import relax

import debugexec
from debugexec import graph_executor
from debugexec._dump.dump import contents
from debugexec.errors import DebugExecWarning, InputError

X = values(1, 4)
RING = {"position": np.ones(1, "int32"), "table": values(2, 4), "total": values(4, seed=1), "x": values(4, seed=2)}


@functools.cache
def compiled(make):
    return unfused(make())


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGEXEC_PEAK", "off")
    return lambda lib, **options: graph_executor.create(
        None, lib, tvm.cpu(), tmp_path, **{"number": 3, "min_repeat_ms": 0, "quiet": True, **options}
    )


def cache():
    state = new_cache()
    return stateful_models.cached, {"x": X, "state": state}, lambda: rows_of(state)


def cache_in_a_tuple():
    state = new_cache()
    return stateful_models.cached_in_a_tuple, {"x": X, "state": (state,)}, lambda: rows_of(state)


def counter():
    state = Counter()
    return stateful_models.counting, {"x": X, "state": state}, lambda: state.count


def fetched_counter():
    state = Counter()
    tvm.register_global_func(stateful_models.FETCH, lambda: state, override=True)
    return stateful_models.fetching_its_counter, {"x": X}, lambda: state.count


def in_place_input():
    """As stock TVM's `set_input` does, debugexec's copies a tensor, so the caller's never changes."""
    inputs = {name: tvm.runtime.tensor(array) for name, array in RING.items()}
    return in_place_models.ring, inputs, lambda: np.concatenate([each.numpy().ravel() for each in inputs.values()])


def leave_steps_after_two(m):
    steps = m.steps()
    next(steps), next(steps)
    steps.close()


CALLS = {
    "run": lambda m: m.run(),
    "run, graph": lambda m: m.run(timing="graph"),
    "run, cold": lambda m: m.run(cold_cache=True),
    "profile": lambda m: m.profile(),
    "profile, isolated": lambda m: m.profile(timing="isolated"),
    "steps": lambda m: list(m.steps()),
    "plain run": lambda m: m["run"](),
    "timeline": lambda m: debugexec.Timeline().run(m),
}
FROM_THE_RECORDING = {
    "run_individual": lambda m: m.run_individual(),
    "run_individual_node": lambda m: [m.run_individual_node(index) for index in (1, 0, 1)],
    "debug_get_output": lambda m: m.debug_get_output(2 if m.get_num_inputs() < 4 else 1),
}
WHOLE_RUNS = {
    "benchmark": lambda m: m.benchmark(),
    "benchmark, end to end": lambda m: m.benchmark(end_to_end=True),
}
QUERIES = {
    "queries": lambda m: (m.get_input(m.get_num_inputs() - 1), m.get_input_info(), m.get_num_outputs(), m.exit()),
}
METHODS = {**CALLS, "steps, left early": leave_steps_after_two, **FROM_THE_RECORDING, **WHOLE_RUNS, **QUERIES}


def after_stock_calls(kind, count):
    """The state, and the last call's outputs."""
    make, inputs, state = kind()
    outputs = None
    for _ in range(count):
        copies = [value.numpy() if hasattr(value, "numpy") else value for value in inputs.values()]
        outputs = stock_outputs(compiled(make), *copies)
    return state(), outputs


@pytest.mark.parametrize("kind", [cache, cache_in_a_tuple, counter, fetched_counter, in_place_input])
@pytest.mark.parametrize("method", METHODS)
def test_a_method_leaves_the_state_that_stock_calls_leave(create, kind, method):
    """It is tried before any run, after one, and before another, which must then go on from the right state."""
    make, inputs, state = kind()
    m, calls = create(compiled(make)), 0
    m.set_input(**inputs)
    seen = []
    for has_run in (False, True):
        refuses = kind is not in_place_input and (
            method in WHOLE_RUNS or (method in FROM_THE_RECORDING and not has_run)
        )
        with pytest.raises(InputError, match="would advance") if refuses else contextlib.nullcontext():
            METHODS[method](m)
        calls += method in CALLS or method == "steps, left early"
        seen.append((calls, state(), m.get_output(0).numpy() if method in CALLS else None))
        m["run"]()
        seen.append((calls := calls + 1, state(), m.get_output(0).numpy()))
    for count, found_state, found_output in seen:
        expected_state, expected_outputs = after_stock_calls(kind, count)
        np.testing.assert_array_equal(found_state, expected_state)
        if found_output is not None:
            assert_same_bits(found_output, expected_outputs[0])
    if kind is in_place_input:
        for name, array in RING.items():
            assert_same_bits(m.get_input(name).numpy(), array)


@pytest.mark.parametrize("timing", ["graph", "isolated"])
def test_a_stateful_call_is_one_sample_and_the_kernels_around_it_are_repeated(create, timing):
    m = create(compiled(stateful_models.with_its_own_cache), timing=timing, repeat=2)
    m.run(x=X)
    measured = contents(m.dump).timing
    once = [node.kernel.rpartition("_")[2] for node in m.dump.nodes if measured.nodes[node.index].once]
    assert once == ["create", "append", "view"]
    assert [len(each.repeats_us) for each in measured.nodes.values()] == [1, 2, 1, 1, 2, 2]
    assert all(each.samples_us.min() > 0 for each in measured.nodes.values() if each.once)
    assert measured.end_to_end_us == () and "advance" in measured.end_to_end_method
    assert "3 calls" in measured.notes[0]


def hook_on(builder, tensor):
    return builder.emit(relax.op.call_dps_packed(HOOK, (tensor,), ROW))


@pytest.mark.filterwarnings("ignore:Replaying the model")
@pytest.mark.parametrize("timing", ["graph", "isolated"])
def test_a_repeated_kernel_gets_what_a_stateful_call_left_and_never_touches_the_cache(create, timing):
    """The view is taken before the call that replaces its row, and a kernel then doubles it in the cache's memory."""

    def body(builder, x, state):
        view = on_cache(builder, "view", state, relax.ShapeExpr([1, 4]), gives=ROW)
        update = relax.ExternFunc("vm.builtin.attention_kv_cache_update")
        builder.emit(relax.Call(update, [state, x], ty_args=[stateful_models.OBJECT]))
        buffers = {"row": ((1, 4), "float32")}
        double = in_place_models.kernel(builder, "double", buffers, "for i in range(4):\n    row[0, i] += row[0, i]")
        return hook_on(builder, builder.emit(relax.call_tir_inplace(double, [view], [0], ROW))), view

    builder = relax.BlockBuilder()
    with builder.function(
        "main", params := [relax.Var("x", ROW), relax.Var("state", stateful_models.OBJECT)], pure=False
    ):
        builder.emit_func_output(body(builder, *params))
    seen, state = [], new_cache()
    set_hook(seen.append, with_input=True)
    stateful_models.cache_function("append")(state, tvm.runtime.tensor(X + 5))
    m = create(unfused(builder.get()), timing=timing)
    m.run(x=X, state=state)
    assert_same_bits(rows_of(state), 2 * X)
    stateful_models.cache_function("update")(state, tvm.runtime.tensor(X - 5))
    m.run_individual()
    assert len(seen) > 6
    for array in (*seen, m.debug_get_output(2).numpy(), m.debug_get_output(3).numpy(), m.get_output(1).numpy()):
        assert_same_bits(array, 2 * X)
    assert_same_bits(m.debug_get_output(0).numpy(), X + 5)
    assert_same_bits(rows_of(state), X - 5)


def test_extract_leaves_a_cache_alone(create, tmp_path):
    make, inputs, state = cache()
    m = create(compiled(make))
    m.run(**inputs)
    with pytest.raises(InputError, match="would advance"):
        debugexec.extract(m.dump, 0, tmp_path / "node", model=m)
    np.testing.assert_array_equal(state(), after_stock_calls(cache, 1)[0])


def test_a_refusal_keeps_the_last_outputs(create):
    m = create(compiled(stateful_models.cached))
    m.run(x=X, state=new_cache())
    m.set_input(x=2 * X)
    with pytest.raises(InputError, match="input 'state'"):
        m.debug_get_output(0)
    np.testing.assert_allclose(m.get_output(0).numpy(), np.exp(-X), rtol=1e-6)


def test_repeating_an_external_function_is_said(create):
    set_hook(lambda: None)
    m = create(unfused(module([relax.Var("x", ROW)], hook_on)))
    m.set_input(x=X)
    for method in (CALLS["run"], CALLS["profile"], lambda m: m.run_individual_node(0), WHOLE_RUNS["benchmark"]):
        with pytest.warns(DebugExecWarning, match=f"repeats '{HOOK}'"):
            method(m)
    assert HOOK in contents(m.dump).timing.notes[0]
    stateless = create(unfused(module([var("x", (1, 4))], lambda builder, x: builder.emit(relax.op.unique(x)))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        m["run"]()
        stateless.run(x=X)
    assert contents(stateless.dump).timing.notes == ()


def test_threads_that_share_a_module_take_turns(create):
    """The hook lets the other thread go in the middle of a run, and would meet it there."""
    inside, overlaps, outcomes = threading.Lock(), [], []

    def hook():
        if inside.acquire(blocking=False):
            threading.Event().wait(0.002)
            inside.release()
        else:
            overlaps.append(threading.current_thread())

    def work(method):
        for _ in range(3):
            with contextlib.suppress(InputError):  # in the middle of steps()
                METHODS[method](m)
        outcomes.append(method)

    set_hook(hook)
    m = create(unfused(module([relax.Var("x", ROW)], hook_on)), number=1, repeat=1)
    m.set_input(x=X)
    methods = ["run", "profile", "plain run", "steps", "run_individual", "benchmark"]
    threads = [threading.Thread(target=work, args=(method,)) for method in methods]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DebugExecWarning)
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (overlaps, sorted(outcomes)) == ([], sorted(methods))


def test_benchmark_refuses_a_device_that_the_module_is_not_on(create):
    m = create(unfused(chain(1, (1, 4))))
    with pytest.raises(InputError, match="runs on cpu:0, so it cannot be timed on cuda:0"):
        m.benchmark(tvm.cuda(), x=X)
    with pytest.raises(InputError, match="must be a TVM device"):
        m.benchmark("cpu", x=X)
    assert len(m.benchmark(tvm.cpu(), repeat=2, x=X).results) == 2


def test_pooled_runs_still_mark_the_calls_that_ran_once(create, tmp_path):
    m, state = create(compiled(stateful_models.counting)), Counter()
    m.profile(x=X, state=state)
    m.profile(x=X, state=state)
    assert "1 node could not be repeated" in debugexec.report.summarize(tmp_path, all_runs=True).table()
