"""The statistics of `compare`, on simulated processes."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from debugexec._analysis.regression import significance
from debugexec._analysis.regression.evidence import Evidence, ProcessTimes, match
from debugexec._analysis.regression.significance import Criteria
from debugexec._types.nodes import Node, TensorInfo
from debugexec._workflows.compare import job as workflow
from debugexec.errors import InputError
from debugexec.report._comparison import Comparison


def nodes(*specs):
    """Each is a kernel's name, then optionally its layers as letters and its output's length."""
    found = []
    for index, spec in enumerate(specs):
        name, layers, size = (*spec, 4)[:3] if isinstance(spec, tuple) else (spec, "", 4)
        found.append(Node(index, name, name.split("#")[0], tuple(layers), outputs=(TensorInfo((size,), "float32"),)))
    return tuple(found)


def process(called, times, whole=None, **conditions):
    return ProcessTimes(called, tuple(times), sum(times) if whole is None else whole, 30, conditions)


def comparison(called_a, times_a, called_b, times_b, noise=0.002):
    rng = np.random.default_rng(0)

    def jittered(times):
        return np.array(times) * np.exp(rng.normal(0, noise, len(times)))

    pairs = [(process(called_a, jittered(times_a)), process(called_b, jittered(times_b))) for _ in range(10)]
    return Comparison(Evidence(pairs, Criteria()), ("a.so", "b.so"))


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 10, 19, 29, 999])
def test_the_t_distribution_is_scipys(freedom):
    for t in (-40, -2.5, 0, 0.3, 1.8, 5, 12, 1e13):
        assert significance.t_tail(t, freedom) == pytest.approx(stats.t.sf(t, freedom), rel=1e-7, abs=1e-13)
    for probability in (0.5, 0.95, 0.975, 0.9999):
        assert significance.t_quantile(probability, freedom) == pytest.approx(
            stats.t.ppf(probability, freedom), abs=1e-6
        )


def test_holm_by_hand():
    assert significance.holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_one_node_is_scipys_paired_test_against_the_minimum_effect():
    rng = np.random.default_rng(1)
    a, b = 100 * np.exp(rng.normal(0, 0.05, (10, 1))), 112 * np.exp(rng.normal(0, 0.05, (10, 1)))
    (found,) = significance.judge(a, b, Criteria())
    logs = np.log(b / a)[:, 0]
    assert found.p_value == pytest.approx(stats.ttest_1samp(logs, math.log(1.05), alternative="greater").pvalue)
    assert (found.low, found.high) == pytest.approx(np.exp(stats.ttest_1samp(logs, 0).confidence_interval(0.95)))
    assert found.ratio == pytest.approx(stats.gmean(b / a)[0])


@pytest.mark.parametrize(
    ("a_us", "b_us", "noise", "verdict"),
    [
        (100, 150, 0.01, "slower"),
        (100, 104, 0.001, "not slower"),
        (0.5, 1.0, 0.001, "not slower"),
        (100, 60, 0.01, "faster"),
        (100, 103, 0.3, "inconclusive"),
        (100, 100, 0, "not slower"),
        (0, 0, 0, "not slower"),
        (0, 50, 0, "slower"),
    ],
)
def test_verdicts(a_us, b_us, noise, verdict):
    result = comparison(nodes("k"), [a_us], nodes("k"), [b_us], noise)
    assert result.records()[0]["verdict"] == verdict
    assert result.verdict == {"slower": "regression", "inconclusive": "inconclusive"}.get(verdict, "no regression")
    json.loads(result.json(), parse_constant=pytest.fail)


def simulate(monkeypatch, factors, seed, drift):
    """The whole procedure, added pairs included. Each process has a speed of its own, and so has each of its nodes."""
    rng, called, order = np.random.default_rng(seed), nodes(*(f"k{i}" for i in range(len(factors)))), []

    def run(_, sides):
        order.append("".join(sides))
        luck = np.exp(rng.normal(0, drift, (2, 1)) + rng.normal(0, 0.04, (2, len(factors))))
        return [process(called, 100 * luck[i] * (factors if side == "B" else 1)) for i, side in enumerate(sides)]

    monkeypatch.setattr(workflow.Pairs, "run", run)
    result = Comparison(workflow._gather("AB", Criteria()), ("a", "b"))
    assert order == ["AB", "BA"] * (len(order) // 2)
    return [row["name"] for row in result.regressions], len(order)


def test_false_alarms_are_rare_even_with_every_node_at_the_minimum_effect(monkeypatch):
    trials = [simulate(monkeypatch, np.full(20, 1.05), seed, drift=0.02) for seed in range(200)]
    assert sum(bool(found) for found, _ in trials) <= 10
    assert {pairs for _, pairs in trials} >= {10, 30}


def test_a_copy_raises_no_alarm_and_a_slow_kernel_is_caught_though_processes_differ_widely(monkeypatch):
    same = np.ones(50)
    assert not any(simulate(monkeypatch, same, seed, drift=0.2)[0] for seed in range(20))
    trials = [simulate(monkeypatch, np.r_[same[1:], 1.5], seed, drift=0.2) for seed in range(20)]
    assert sum(found == ["k49"] for found, _ in trials) >= 18
    assert max(pairs for _, pairs in trials) > 10


@pytest.mark.parametrize(
    ("a", "b", "units", "alone"),
    [
        ([("x", "p"), ("y", "q")], [("u", "q"), ("v", "p")], [([1], [0]), ([0], [1])], ([], [])),
        ([("fused", "pq"), ("z", "r")], [("x", "p"), ("y", "q"), ("z", "r")], [([0], [0, 1]), ([1], [2])], ([], [])),
        ([("x", "p"), ("add", "q")], [("x", "p"), ("add", "r")], [([0], [0])], ([1], [1])),
        ([("x", "p"), ("y", "q")], ["x", "y"], [([0], [0]), ([1], [1])], ([], [])),
        ([("x", "p")], [("x", "q")], [([0], [0])], ([], [])),
        ([("mm", "", 8)], [("mm", "", 2), ("mm1", "", 8)], [([0], [1])], ([], [0])),
        (["x", "old"], ["x", "new"], [([0], [0]), ([1], [1])], ([], [])),
        (["fused_x_y"], ["x", "y"], [], ([0], [0, 1])),
    ],
    ids=["layers", "fusion", "other layer", "one unnamed", "renamed layers", "renumbered", "order", "nothing"],
)
def test_matching(a, b, units, alone):
    found = match(nodes(*a), nodes(*b))
    assert [(list(unit.a), list(unit.b)) for unit in found.units] == units
    assert (found.only_a, found.only_b) == alone


def test_the_whole_model_is_tested_where_no_node_matches():
    result = comparison(nodes("fused_x_y"), [100], nodes("x", "y"), [90, 60])
    document = result.to_dict()
    assert [(row["name"], round(row["ratio"], 1)) for row in result.regressions] == [("end to end", 1.5)]
    assert document["compared"] == 0
    assert [row["name"] for row in document["only_in_b"]] == ["x", "y"]
    assert "Only in A" in str(result)


def test_nothing_compared_is_no_pass():
    with pytest.raises(InputError, match="nothing was compared"):
        comparison((), [], (), [])
    first, second = process(nodes("x"), [5]), process(nodes("y"), [5])
    with pytest.raises(InputError, match="B called other kernels"):
        Evidence([(first, first), (first, second)], Criteria())


def test_formats_keep_names_as_text_and_put_regressions_first():
    called = nodes(*(f"k{i}" for i in range(29)), "<b>|\x1b*x*")
    result = comparison(called, [1000] * 29 + [10], called, [1000] * 29 + [20])
    rows = [line for line in result.markdown().splitlines() if line.startswith("|")]
    assert "&lt;b&gt;\\|" in rows[3]
    assert "slower" in rows[3]
    assert "15 more nodes: 15 not slower." in result.table()
    assert "\x1b" not in result.table()
    assert all(f"k{i} " in result.table(wide=True) for i in range(29))
    assert "<b>|" not in result.html()
