"""The share of a processor that timing got, from substituted counters."""

import time

import pytest
from support.graphs import values
from support.relax_models import chain, unfused

from debugexec import graph_executor
from debugexec._dump.dump import contents
from debugexec._measure import busy


@pytest.mark.parametrize(
    ("waiting_s", "process_s", "working_ticks", "stolen_ticks", "share"),
    [
        pytest.param(0, 4, 400, 0, 1, id="idle"),
        pytest.param(3, 1, 400, 0, 0.25, id="a quarter of a core"),
        pytest.param(0, 0.01, 1, 0, 1, id="a sleeping function"),
        pytest.param(0, 2, 200, 200, 0.5, id="a busy host of a virtual machine"),
        pytest.param(0, 0.01, 1, 1, 1, id="too few ticks to tell"),
        pytest.param(2, 8, 800, 0, 1, id="more of its own threads than cores"),
    ],
)
def test_the_share(monkeypatch, waiting_s, process_s, working_ticks, stolen_ticks, share):
    readings = [(0, 0, 0, 0, 0), (4, waiting_s, process_s, working_ticks, stolen_ticks)]
    monkeypatch.setattr(busy, "_read", lambda: busy._Counters(*readings.pop(0)))
    monkeypatch.setattr(busy.os, "sched_getaffinity", lambda _: {0, 1})
    with busy.metered() as meter:
        pass
    assert meter.share == pytest.approx(share)


@pytest.mark.parametrize("timing", ["graph", "isolated"])
def test_a_dump_has_the_share_without_its_cool_downs(monkeypatch, tmp_path, timing):
    """The thread waits for half of all the time in which it is not cooling down."""
    slept = []
    monkeypatch.setattr(time, "sleep", lambda _: slept.append(1000))

    def read():
        now = time.perf_counter()
        return busy._Counters(now + sum(slept), now / 2, 0, 0, 0)

    monkeypatch.setattr(busy, "_read", read)
    m = graph_executor.create(None, unfused(chain(1, (4,))), None, tmp_path, timing=timing, cooldown_interval_ms=1)
    m.profile(x=values(4))
    assert slept and contents(m.dump).timing.cpu_share == pytest.approx(0.5)


def test_a_system_without_the_counters_has_no_share(monkeypatch, tmp_path):
    monkeypatch.setattr(busy, "_THREAD_STATISTICS", tmp_path / "missing")
    with busy.metered() as meter, busy.unmetered():
        pass
    assert meter.share is None
