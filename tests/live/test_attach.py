import contextlib
import gc
import threading
import time
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tvm
from support import live_runs, onnx_models, relax_models
from support.live_runs import X, counts, routes, tensor, two_functions, vm_of
from support.relax_models import var
from tvm import relax
from tvm.relax.frontend import nn

import debugexec
from debugexec._dump.live import open_live
from debugexec._measure.live.native import log
from debugexec._runtime import compat
from debugexec.errors import DebugExecWarning, DumpError, InputError


def test_each_call_is_counted_with_its_shapes(method, tmp_path):
    vm = vm_of(two_functions())
    main = vm["main"]
    main(tensor(X))
    with debugexec.attach(vm, tmp_path) as folder:
        for length in (1, 2, 3, 2):
            np.testing.assert_allclose(main(tensor(X[:length])).numpy(), -np.exp(X[:length]), rtol=1e-6)
            vm["half"](tensor(X))
        vm.save_function("half", "saved", tensor(X))
        vm["saved"]()
        vm.time_evaluator("saved", tvm.cpu(), number=3, repeat=1)()  # and one to warm up
    main(tensor(X))

    run = open_live(tmp_path)
    assert (run.path, run.index.method, counts(folder)) == (folder, method, {"main": 4, "half": 9})
    (route,) = run.entry("main").routes
    calls, (exp, negative) = run.calls(route), run.dump(route).nodes
    assert [route.shapes[each] for each in calls.shapes] == [((1,),), ((2,),), ((3,),), ((2,),)]
    assert calls.positions.tolist() == [0, 1, 2, 3]
    assert [(arg.role, arg.name) for arg in exp.args[:2]] == [("input", "x"), ("output", None)]
    assert (negative.producers, negative.outputs[0].shape) == ((0,), (1,))


def test_times_are_those_of_the_spans_clock(method, tmp_path):
    timeline, seen = debugexec.Timeline(), []

    def slow(x, y):
        started = time.perf_counter()
        with timeline.span("inside"):
            time.sleep(0.01)
        y.copyfrom(x)
        seen.append((time.perf_counter() - started) * 1e6)

    with compat.registered({"test.live.slow": slow}):
        vm = vm_of(live_runs.calling("test.live.slow"))
    with debugexec.attach(vm, tmp_path):
        for _ in range(3):
            with timeline.span("outside"):
                vm["main"](tensor(X))

    run = open_live(tmp_path)
    calls = run.calls(run.entry().routes[0])
    assert len(seen) == 3
    inside, outside = run.index.spans[::2], run.index.spans[1::2]
    starts, durations = calls.starts_us + calls.node_starts_us[:, 0], calls.node_durations_us[:, 0]
    for inner, outer, start, duration in zip(inside, outside, starts, durations, strict=True):
        ends = [inner.start_us + inner.duration_us, start + duration, outer.start_us + outer.duration_us]
        moments = [outer.start_us, start, inner.start_us, *ends]
        assert np.diff(moments).min() > -1
    assert live_runs.exact_means_us(run.dump(run.entry().routes[0])) == pytest.approx([durations.mean()])


def test_thinned_samples_leave_counts_and_means_exact(tmp_path):
    calls = 9000
    positions = iter(range(calls))

    def slow_once(x, y):
        if next(positions) == 4097:
            time.sleep(0.05)

    with compat.registered({"test.live.once": slow_once}):
        vm = vm_of(live_runs.calling("test.live.once"))
    main, x = vm["main"], tensor(X)
    with debugexec.attach(vm, tmp_path):
        for _ in range(calls):
            main(x)
    run = open_live(tmp_path)
    (route,) = run.entry().routes
    assert (route.calls, route.kept_every) == (calls, 4)
    assert run.calls(route).positions.tolist() == list(range(0, calls, 4))
    # The slow call was not kept, and still counts.
    assert route.longest_us > 50_000
    dump = run.dump(route)
    assert live_runs.exact_means_us(dump)[0] * calls > dump.samples(0).sum() + 50_000


def test_a_full_log_still_counts_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "LOG_BYTES", 400_000)
    vm = vm_of(recursive())
    with debugexec.attach(vm, tmp_path):
        for depth in (1, 700, 1):
            assert vm["main"](tensor(depth, "int32")).numpy() == 0
    entry = open_live(tmp_path).entry()
    assert (entry.calls, entry.unrecorded_calls, [route.calls for route in entry.routes]) == (3, 1, [2])


def recursive():
    source = """
@I.ir_module
class Module:
    @R.function
    def main(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if R.greater(n, R.const(0, "int32")):
            left = Module.main(R.subtract(n, R.const(1, "int32")))
        else:
            left = n
        return left
"""
    return relax_models.unfused(tvm.script.from_source(source))


def test_a_function_that_calls_itself_is_one_call(method, tmp_path):
    vm = vm_of(recursive())
    with debugexec.attach(vm, tmp_path):
        for depth in (1, 0, 1):
            vm["main"](tensor(depth, "int32"))
    assert routes(tmp_path, "main") == [(1, ["greater"]), (2, ["greater", "subtract", "greater"])]
    run = open_live(tmp_path)
    deeper = next(route for route in run.entry().routes if route.calls == 2)
    assert [node.producers for node in run.dump(deeper).nodes] == [(), (), (1,)]


def test_branches_are_not_mixed_and_keep_their_layers(tmp_path):
    graph, lib = debugexec.build(onnx_models.branching())
    debugexec.save(graph, lib, tmp_path / "model.so")
    vm = vm_of(tvm.runtime.load_module(str(tmp_path / "model.so")))
    module = debugexec.graph_executor.create(graph, lib, dump_root=tmp_path / "replayed")
    with debugexec.attach(vm, tmp_path / "live"):
        for flag in (True, False, True):
            values = {"x": tensor(X), "flag": tensor(flag, "bool")}
            vm["main"](*(values[vm._get_function_param_name("main", i)] for i in range(2)))
    run = open_live(tmp_path / "live")
    assert sorted(run.calls(route).positions.tolist() for route in run.entry().routes) == [[0, 2], [1]]
    for route in run.entry().routes:
        module.set_input(x=X, flag=np.array(route.calls == 2))
        nodes, walked = run.dump(route).nodes, module._session.record().nodes
        assert [replace(node, flops=None, bytes_touched=None) for node in nodes] == walked
        assert all(node.layers and node.bytes_touched for node in nodes)


def test_errors_pass_through_and_the_dump_is_written(method, tmp_path):
    with compat.registered({"test.live.fail": lambda x, y: y.copyfrom(np.full(4, 1 / int(x.numpy()[0]), "float32"))}):
        vm = vm_of(live_runs.calling("test.live.fail"))
    with pytest.raises(RuntimeError, match="division by zero"), debugexec.attach(vm, tmp_path):
        vm["main"](tensor(X))
        with pytest.raises(Exception, match="match_cast|mismatch"):
            vm["main"](tensor([1, 2]))
        vm["main"](tensor(X))
        vm["main"](tensor(X * 0))
    entry = open_live(tmp_path).entry()
    assert (entry.calls, entry.failed_calls, entry.routes[0].calls) == (4, 2, 2)
    assert vm["main"](tensor(X)).numpy()[0] == 1


@pytest.mark.parametrize("exported", [False, True])
def test_a_compiled_kernel_raises_what_it_would_have(exported, tmp_path):
    def body(builder, x):
        kernel = builder.add_func(tvm.te.create_prim_func([tvm.te.placeholder((5,))]), "wants_five")
        return relax.call_dps_packed(kernel.name_hint, (), relax.TensorType((4,), "float32"))

    mod = relax_models.module([var("x", (4,))], body)
    mod["wants_five"] = mod["wants_five"].with_attr("global_symbol", "wants_five")
    lib = relax_models.unfused(mod)
    if exported:
        lib.export_library(str(tmp_path / "model.so"))
        lib = tvm.runtime.load_module(str(tmp_path / "model.so"))
    vm, errors = vm_of(lib), []
    for context in (contextlib.nullcontext(), debugexec.attach(vm, tmp_path)):
        with context, pytest.raises(Exception, match="5") as caught:
            vm["main"](tensor(X))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]
    assert open_live(tmp_path).entry().failed_calls == 1


def test_the_users_instrument_sees_what_it_did_before(method, tmp_path):
    vm, seen = vm_of(two_functions()), []

    def instrument(_function, name, before, *_):
        seen.append((name, before))

    with debugexec.attach(vm, tmp_path):
        vm.set_instrument(instrument)
        vm["half"](tensor(X))
    during = seen[:]
    vm["half"](tensor(X))
    assert seen == during * 2 and ("divide", True) in during
    assert counts(tmp_path) == {"half": 1}


def test_an_enclosing_block_sees_the_calls_of_an_inner_one(tmp_path):
    two_functions().export_library(str(tmp_path / "model.so"))
    vm = vm_of(tvm.runtime.load_module(str(tmp_path / "model.so")))
    with debugexec.attach(vm, tmp_path / "outer") as outer:
        vm["half"](tensor(X))
        with debugexec.attach(vm, tmp_path / "inner") as inner:
            vm["half"](tensor(X))
        vm["half"](tensor(X))
    assert (routes(outer, "half"), routes(inner, "half")) == ([(3, ["divide"])], [(1, ["divide"])])


def test_a_module_that_was_built_unseen_is_named_by_its_weights(tmp_path):
    class Net(nn.Module):
        def __init__(self):
            self.up, self.down = nn.Linear(4, 8, bias=False), nn.Linear(8, 2, bias=False)

        def forward(self, x):
            return self.down(self.up(x))

    mod, named = Net().export_tvm({"forward": {"x": nn.spec.Tensor([1, 4], "float32")}})
    vm = vm_of(relax_models.unfused(mod))
    with debugexec.attach(vm, tmp_path):
        vm["forward"](tensor([X]), *(tensor(np.ones(tuple(map(int, each.shape)))) for _, each in named))
    assert [node.layers for node in debugexec.open_dump(tmp_path).nodes] == [("up",)] * 2 + [("down",)] * 2


def test_vms_in_threads_do_not_mix(tmp_path):
    def work(count):
        vm = vm_of(two_functions())
        with debugexec.attach(vm, tmp_path) as folders[count]:
            ready.wait()
            for _ in range(count):
                vm["half"](tensor(X))

    two_functions().jit()
    folders, ready = {}, threading.Barrier(3, timeout=60)
    threads = [threading.Thread(target=work, args=(count,)) for count in (300, 400, 500)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {count: counts(folder)["half"] for count, folder in folders.items()} == {300: 300, 400: 400, 500: 500}


def test_a_kernel_that_outlasts_the_block_still_has_its_log(tmp_path):
    began, may_end, results = threading.Event(), threading.Event(), []

    def waits(x, y):
        began.set()
        may_end.wait(60)
        y.copyfrom(x)

    with compat.registered({"test.live.waits": waits}):
        vm = vm_of(live_runs.calling("test.live.waits"))
    thread = threading.Thread(target=lambda: results.append(vm["main"](tensor(X)).numpy()))
    with debugexec.attach(vm, tmp_path):
        thread.start()
        assert began.wait(60)
    gc.collect()
    may_end.set()
    thread.join()
    np.testing.assert_array_equal(results, [X])
    assert open_live(tmp_path).entry().failed_calls == 1


def test_detaching_puts_back_the_vms_own_functions_and_frees_them(tmp_path):
    class Kernel:
        def __call__(self, x, y):
            y.copyfrom(x)

    kernel, functions = Kernel(), []
    alive = weakref.ref(kernel)
    with compat.registered({"test.live.freed": kernel}):
        vm = vm_of(live_runs.calling("test.live.freed"))
    vm.set_instrument(lambda function, name, *_: functions.append(function.__chandle__()) if "freed" in name else None)
    for context in (contextlib.nullcontext(), debugexec.attach(vm, tmp_path), contextlib.nullcontext()):
        with context:
            vm["main"](tensor(X))
    assert functions[0] == functions[-1] != functions[2]
    del kernel, vm, context
    gc.collect()
    assert alive() is None


def test_what_cannot_be_seen_is_refused(tmp_path):
    mod = relax_models.module([var("x", (4,))], lambda _, x: -x)
    vm, hidden = vm_of(two_functions()), vm_of(relax.build(mod, "llvm", exec_mode="compiled"))
    for subject, options, message in [
        (hidden, {}, "exec_mode='compiled'"),
        (two_functions(), {}, "takes a relax.VirtualMachine"),
        (vm, {"capture": "decode"}, "such as 'decode:137'"),
        (vm, {"capture": "mian:0"}, "Did you mean 'main'"),
    ]:
        with pytest.raises(InputError, match=message), debugexec.attach(subject, tmp_path, **options):
            pass
    assert not list(tmp_path.iterdir())
    with pytest.warns(DebugExecWarning, match="No call"), debugexec.attach(vm, tmp_path) as folder:
        pass
    with pytest.raises(DumpError, match="Cannot write"), debugexec.attach(vm, folder / "run.json"):
        pytest.fail("The run would be lost.")
