"""How many calls are made, and what becomes of their times."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tvm
from support.graphs import Graph, kernels, set_hook, values

from debugexec import graph_executor, report
from debugexec._measure import isolated, passes
from debugexec._measure.isolated import Repeater
from debugexec._measure.plan import BUDGET_S, TimingPlan
from debugexec._runtime import compat, timers
from debugexec._types.timing import Settings


class Hooked:
    """A model of one real kernel that counts its calls."""

    def __init__(self, root):
        self.calls = 0
        self.on_call = lambda: None
        self._root = root
        set_hook(self._count)

    def _count(self):
        self.calls += 1
        self.on_call()

    def create(self, **settings):
        graph = Graph(2, 3)
        graph.call("hooked", graph.input("x"))
        m = graph_executor.create(
            graph.json(), kernels(2, 3), tvm.cpu(), self._root, **{"min_repeat_ms": 0, **settings}
        )
        m.set_input("x", values(2, 3))
        return m

    def calls_of(self, action):
        before = self.calls
        action()
        return self.calls - before


@pytest.fixture
def hooked(tmp_path):
    return Hooked(tmp_path)


@pytest.fixture
def clock(monkeypatch, hooked):
    """Graph timing's clock, moved only by the kernel: by `next(clock.steps)` microseconds a call."""

    class Clock:
        now, steps = 0.0, itertools.repeat(0)

    def advance():
        Clock.now += next(Clock.steps) / 1e6

    hooked.on_call = advance
    monkeypatch.setattr(passes, "clock", lambda: Clock.now)
    return Clock


def node_record(m):
    return report.summarize(m.dump).records()[0]


def test_isolated_timing_obeys_number_and_repeat(hooked):
    m = hooked.create(number=7, repeat=3)
    m.run()
    record = node_record(m)
    assert (record["number"], len(record["repeats_us"]), record["samples"]) == (7, 3, 21)
    # Beside number × repeat a short kernel gets a warm-up call, and four that probe it.
    assert hooked.calls_of(m.run_individual) in (21, 21 + 5)
    assert hooked.calls_of(lambda: m.run_individual(number=50, repeat=4)) in (200, 200 + 5)


def test_graph_timing_obeys_number_and_repeat(hooked):
    m = hooked.create(number=10, repeat=3)
    fewer, more = hooked.calls_of(m.profile), hooked.calls_of(lambda: m.profile(number=25))
    assert more - fewer == 15 * 3
    assert node_record(m)["samples"] == 75


@pytest.mark.parametrize("timing", ["isolated", "graph"])
def test_a_slow_first_call_is_not_among_the_samples(hooked, monkeypatch, timing):
    """The walk is over before timing starts, so the slow call is the first that each way of timing makes."""
    slow_s, cold = 0.3, []

    def starting_cold(method, calls):
        def start(*args, **kwargs):
            cold[:] = [slow_s] * calls
            return method(*args, **kwargs)

        return start

    if timing == "graph":  # once in the stock model, and once in the passes
        monkeypatch.setattr(passes.Passes, "__init__", starting_cold(passes.Passes.__init__, 2))
    else:
        monkeypatch.setattr(Repeater, "_run", starting_cold(Repeater._run, 1))
        monkeypatch.setattr("debugexec._runtime.graph.program._LONG_CALL_US", float("inf"))  # however busy the machine
    slept = []
    hooked.on_call = lambda: cold and slept.append(time.sleep(cold.pop()))
    m = hooked.create(number=1, repeat=1, timing=timing)
    m.run()
    assert slept and node_record(m)["max_us"] < slow_s * 1e6
    assert report.summarize(m.dump).end_to_end_us < slow_s * 1e6


def test_the_walk_is_the_warm_up_of_a_long_kernel(hooked):
    hooked.on_call = lambda: time.sleep(0.5 if hooked.calls == 1 else 0)
    m = hooked.create(number=1, repeat=1, timing="isolated")
    m.run()
    assert node_record(m)["p50_us"] < 0.5e6


def test_graph_timing_reports_what_the_clock_said(hooked, clock):
    clock.steps = itertools.chain([9999] * 3, itertools.repeat(40))
    document = hooked.create(number=10, repeat=3).profile().to_dict()
    node = document["nodes"][0]
    assert [node["min_us"], node["max_us"], document["end_to_end_us"]] == pytest.approx([40] * 3)
    assert (node["samples"], document["end_to_end_samples"]) == (30, 15)


def test_graph_timing_calibrates_number(hooked, clock):
    clock.steps = itertools.repeat(100)
    node = hooked.create(number=2, repeat=2, min_repeat_ms=5).profile().records()[0]
    assert 50 <= node["number"] <= 60 and node["samples"] == 2 * node["number"]


def test_a_zero_time_node_ends_under_graph_timing(hooked, clock):
    node = hooked.create(number=4, min_repeat_ms=30_000).profile().records()[0]
    assert (node["number"], node["mean_us"]) == (4, 0)
    assert hooked.calls < 20


class FakeTimer:
    def __init__(self, call_us):
        self.call_us, self.requests = call_us, []

    def __call__(self, number, repeat, cold=False):
        self.requests.append((number, repeat, cold))
        return [self.call_us / 1e6] * repeat


def measure(timer, estimate_us=5000, **settings):
    return Repeater(timer, Settings(**settings), estimate_us, shortest_single_us=2).measure()


def test_a_zero_time_node_ends_under_isolated_timing():
    timer = FakeTimer(0)
    timing = measure(timer, number=10, repeat=3, min_repeat_ms=30_000, limit_zero_time_iterations=5)
    assert not timing.repeats_us.any()
    assert len(timer.requests) <= 7


def test_number_is_raised_to_fill_a_repeat_and_recorded():
    timer = FakeTimer(0.5)
    timing = measure(timer, number=10, repeat=3, min_repeat_ms=2)
    assert 4000 <= timing.number <= 5000 and timing.calls_us is None
    assert timer.requests[-1] == (timing.number, 3, False)


def test_a_count_never_overflows_tvms_timer():
    assert measure(FakeTimer(0.007), min_repeat_ms=30_000).number < 2**31


def test_long_calls_are_timed_singly_and_once():
    timer = FakeTimer(3000)
    timing = measure(timer, number=10, repeat=3)
    assert timer.requests == [(1, 30, False)]
    assert (len(timing.calls_us), len(timing.repeats_us)) == (30, 3)


def test_a_lead_in_is_not_among_the_samples():
    def slow_for_three_calls(number, repeat, cold):
        return [(4e-3 if call < 3 else 1e-3) for call in range(repeat)]

    repeater = Repeater(slow_for_three_calls, Settings(2, min_repeat_ms=0), 2000, None, 2, lead_in_us=6000)
    assert repeater.measure().calls_us.tolist() == [1000, 1000]


def test_a_cold_cache_is_flushed_before_every_call(hooked, monkeypatch):
    timer = FakeTimer(0.5)
    measure(timer, number=4, repeat=2, cold_cache=True)
    assert timer.requests == [(1, 8, True)]
    events, find = [], compat.global_function

    def flush(_, *tensors):
        events.append(f"flush {len(tensors)} tensors")
        find("cache_flush_cpu_non_first_arg")(0, *tensors)

    monkeypatch.setattr(compat, "global_function", lambda name: flush if "cache_flush" in name else find(name))
    hooked.on_call = lambda: events.append("call")
    hooked.create(number=4, repeat=2, timing="isolated").profile()
    assert set(events) == {"call"}
    m = hooked.create(number=4, repeat=2, cold_cache=True)
    assert "cold cache" in report.summarize(m.profile().dump).table()
    assert node_record(m)["samples"] == 8
    first = events.index("flush 2 tensors")
    assert events[first : first + 16] == ["flush 2 tensors", "call"] * 8


@pytest.mark.parametrize("cold", [False, True])
def test_other_devices_push_their_cache_out_with_a_large_copy(cold, monkeypatch):
    """TVM makes that copy itself, so all that can be seen is the size that it is asked for."""
    sizes, module, time_function = [], kernels(2, 3).jit(), compat.time_function
    args = [tvm.runtime.tensor(values(2, 3)) for _ in range(2)]

    def time_evaluator(*given, **options):
        sizes.append(options.get("cache_flush_bytes", 0))
        return module.time_evaluator(*given, **options)

    monkeypatch.setattr(compat, "is_local_cpu", lambda device: False)
    monkeypatch.setattr(compat, "time_function", lambda *given: sizes.append(given[5]) or time_function(*given))
    on_module = timers.module_timer(SimpleNamespace(time_evaluator=time_evaluator), "add_one", args, tvm.cpu())
    for timer in (on_module, timers.local_timer(module["add_one"], args, tvm.cpu())):
        assert len(timer(1, 2, cold)) == 2
    assert sizes == [64 << 20 if cold else 0] * 2


@pytest.mark.parametrize("timing", ["isolated", "graph"])
def test_cooldown(hooked, monkeypatch, timing):
    pauses = []
    monkeypatch.setattr(isolated.time, "sleep", pauses.append)
    hooked.create(number=1, repeat=5, cooldown_interval_ms=30, repeats_to_cooldown=2, timing=timing).run()
    assert pauses == [0.03] * 3


@pytest.mark.parametrize("mode", ["isolated", "graph"])
@pytest.mark.parametrize("pass_us", [2e4, 4e5, 1.5e6])
def test_open_settings_fill_the_budget(mode, pass_us):
    chosen = TimingPlan(Settings(), choose_number=True, choose_repeat=True).fitted(pass_us, 123, mode)
    assert 0.5 * BUDGET_S < chosen.number * chosen.repeat * pass_us / 1e6 <= BUDGET_S
    assert TimingPlan(Settings(number=7), choose_repeat=True).fitted(pass_us, 123, mode).number == 7


def test_samples_are_kept_raw(hooked):
    m = hooked.create(number=5, repeat=2)
    record, samples = m.profile().records()[0], m.dump.samples(1)
    np.testing.assert_allclose(record["repeats_us"], samples.reshape(2, 5).mean(axis=1))
