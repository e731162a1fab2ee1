"""`diff` on two watched runs that captured nothing."""

import functools

import numpy as np
import pytest
import tvm
from support import relax_models, tiny_llm
from support.live_runs import tensor, vm_of

import debugexec

SOURCE = """
@I.ir_module
class Module:
    @R.function
    def step(x: R.Tensor((5,), "float32")):
        return R.negative(R.negative(x))
    @R.function
    def pick(x: R.Tensor((5,), "float32")):
        return R.argmax(x)
    @R.function
    def pair(x: R.Tensor((5,), "float32")):
        a = R.negative(x)
        b = R.abs(x)
        return (RESULTS)
    @R.function
    def outer(x: R.Tensor((5,), "float32")):
        return R.sign(Module.step(x))
"""
X = [1, 2, 3, 4, 5]


@functools.cache
def library(results):
    return relax_models.unfused(tvm.script.from_source(SOURCE.replace("RESULTS", results)))


@pytest.fixture
def run(tmp_path):
    def watched(*calls, results="a, b", **options):
        vm = vm_of(library(results))
        with debugexec.attach(vm, tmp_path, **{"watch": True, **options}) as folder:
            for function, values in calls:
                vm[function](tensor(values))
        return folder

    return watched


def test_the_same_bits_agree_only_where_every_call_was_compared(run):
    calls = [("step", X), ("pick", X), ("pair", X), ("outer", X)] * 2
    a = run(*calls)
    same = debugexec.diff(a, run(*calls))
    assert same.outcome == "agrees" and "8 of 8 calls are the same bit for bit" in same.html()
    for other in (run(*calls[:-1]), run(*calls, watch=False), run(*calls, results="b, a")):
        assert debugexec.diff(a, other).outcome == "inconclusive"


def test_a_result_that_no_digest_covers_is_no_pass(run):
    a, b = (run(("step", X), ("pair", X), results=f"a, R.const({number}, 'float32')") for number in (1, 2))
    assert debugexec.diff(a, b).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("function", "values", "outcome"),
    [
        ("step", [1, 2, 3, 4, 6], "diverged"),
        ("step", [1, 2, 3, 4, np.inf], "diverged"),
        ("pick", [1, 9, 3, 4, 5], "diverged"),
        ("step", [1, 2, 3, 4, 5.000001], "inconclusive"),
        ("step", [3, 4, 1, 2, 5], "inconclusive"),
        ("step", [-1, -2, 3, 4, 5], "inconclusive"),
        ("outer", [1, 2, 3, 4, 6], "inconclusive"),
    ],
)
def test_the_first_call_with_other_results_is_named(run, function, values, outcome):
    before = [("pair", X), (function, X), (function, X)]
    found = debugexec.diff(run(*before, (function, X), ("pair", X)), run(*before, (function, values), ("pair", X)))
    document = found.to_dict()
    assert (found.outcome, document["digests"]["first_unlike"]) == (outcome, {"entry": function, "call": 2})
    assert f"--capture {function}:2" in document["verdict"]


def test_a_captured_call_gives_the_node_unless_an_earlier_call_differs(run):
    a = run(("step", X), ("step", X), capture="step:1")
    late, early = (run(("step", first), ("step", [9] * 5), capture="step:1") for first in (X, [7] * 5))
    firsts = [debugexec.diff(a, b).first_divergence for b in (late, early)]
    assert [(first.call, first.index) for first in firsts] == [(1, 0), (0, None)]


def test_two_generations_part_where_a_weight_first_matters(tmp_path):
    vm, weights = tiny_llm.load()

    def generate():
        with debugexec.attach(vm, tmp_path, watch=True) as folder:
            return folder, tiny_llm.generate(vm, weights, 4)

    (a, logits), (b, _) = generate(), generate()
    assert debugexec.diff(a, b).outcome == "agrees"
    table = weights[0].numpy()
    table[logits[0].argmax()] *= 3
    weights[0].copyfrom(table)
    first = debugexec.diff(a, generate()[0]).first_divergence
    assert (first.entry, first.call) == ("embed", 1)
