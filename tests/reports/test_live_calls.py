"""The captured calls of live runs: their tensors, their NaN, and two runs held against each other."""

import json

import numpy as np
import pytest
from support.cli import cli
from support.dumps import write_dump
from support.live_dumps import chat, node

import debugexec
from debugexec._types import Failure
from debugexec._types.live import Finding, Watch
from debugexec.errors import DumpError, InputError


def call(first=1.0, second=2.0):
    values = (np.full(4, value, "float32") for value in (first, second))
    return [node(f"matmul{i}", f"layers.{i}.mlp/MatMul") | {"value": value} for i, value in enumerate(values)]


def nan_at(position):
    return Watch(Finding("decode", position, 1, "matmul1", ("layers.1.mlp/MatMul",)))


def test_a_captured_call_opens(tmp_path):
    folder = chat(tmp_path, captures={("prefill", 1): call(5), ("decode", 1): call(6), ("decode", 37): call(7)})
    assert debugexec.open_dump(tmp_path, call=37).tensor(0).tolist() == [7] * 4
    assert debugexec.open_dump(folder, call="decode:1").tensor("layers.0.mlp/MatMul").tolist() == [6] * 4
    assert "[7. 7. 7. 7.]" in cli("tensors", folder, 0, "--call", "decode:37").out
    with pytest.raises(DumpError, match="captured calls"):
        debugexec.open_dump(folder).tensor(0)
    default = cli("tensors", folder, 0)
    assert "[5. 5. 5. 5.]" in default.out
    assert "Tensors of call 1 of 'prefill'" in default.err
    for wanted, words in (
        ("1", "ENTRY:N"),
        ("38", "call 37 of 'decode'"),
        ("decod:1", "Did you mean"),
        ("x", "from 0"),
    ):
        assert words in cli("tensors", folder, "--call", wanted, status=2).err
    assert "no call was captured" in cli("tensors", chat(tmp_path), status=2).err
    assert "not a live run" in cli("tensors", write_dump(tmp_path, call()), "--call", 0, status=2).err


def test_first_nonfinite_names_the_call(tmp_path):
    found = debugexec.first_nonfinite(chat(tmp_path, watch=nan_at(37), captures={("decode", 37): call(1, np.nan)}))
    assert (found.entry, found.call, found.node.layers, found.nan) == ("decode", 37, ("layers.1.mlp/MatMul",), 4)
    assert "call 37 of 'decode'" in str(found)
    assert debugexec.first_nonfinite(debugexec.open_dump(tmp_path, call=37)).node.index == 1
    both = chat(tmp_path, watch=Watch(nan_at(37).first_nan, Finding("decode", 36, 0, "matmul")))
    assert [debugexec.first_nonfinite(both, nan_only=only).call for only in (False, True)] == [36, 37]
    assert debugexec.first_nonfinite(chat(tmp_path, watch=Watch())) is None
    with pytest.raises(DumpError, match="not watched"):
        debugexec.first_nonfinite(chat(tmp_path))


def test_diff_names_the_first_call_that_differs(tmp_path):
    calls = [("prefill", 0), ("decode", 0), ("decode", 5), ("decode", 9)]
    a = chat(tmp_path, captures={each: call(each[1]) for each in calls})
    changed = {("decode", 5): call(5, 3), ("decode", 9): call(0)}
    b = chat(tmp_path, captures={each: call(each[1]) for each in calls[1:]} | changed)
    found = cli("diff", a, b, "--format", "json", status=1).json()
    first = found["first_divergence"]
    assert (first["entry"], first["call"], first["layers"], first["max_abs_error"]) == (
        "decode",
        5,
        ["layers.1.mlp/MatMul"],
        1,
    )
    assert [each["outcome"] for each in found["calls"]] == ["agrees", "diverged", "diverged"]
    assert "call 5 of 'decode'" in found["verdict"]
    assert "Captured only in A: call 0 of 'prefill'." in found["notes"]


def test_a_pass_says_how_few_calls_it_rests_on(tmp_path):
    captures = {("decode", 5): call()}
    a, b = chat(tmp_path, captures=captures), chat(tmp_path, steps=100, captures=captures)
    verdict = cli("diff", a, b, "--format", "json").json()["verdict"]
    assert "1 of 123 calls was captured in both" in verdict
    assert "decode has 120 calls in A, and 100 in B" in verdict


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"captures": {("decode", 6): call()}},
        {"captures": {("prefill", 5): call()}},
        {"captures": {("decode", 5): call()}, "failure": Failure("It crashed.")},
    ],
    ids=["no capture", "another call", "another entry", "crashed"],
)
def test_nothing_compared_is_no_pass(tmp_path, other):
    a = chat(tmp_path, captures={("decode", 5): call()}, watch=Watch())
    result = debugexec.diff(a, chat(tmp_path, watch=Watch(), **other))
    assert result.outcome == "inconclusive"
    assert result.table().startswith("Inconclusive")
    assert "Inconclusive" in result.html()


def test_a_nan_in_one_run_alone_is_a_divergence(tmp_path):
    captures = {("decode", 5): call()}
    clean, late, early = (chat(tmp_path, captures=captures, watch=each) for each in (Watch(), nan_at(90), nan_at(37)))
    for a, b, position in ((clean, late, 90), (late, clean, 90), (late, early, 37), (early, late, 37)):
        first = debugexec.diff(a, b).first_divergence
        assert (first.entry, first.call, first.layers) == ("decode", position, ("layers.1.mlp/MatMul",))
    shorter = chat(tmp_path, steps=50, captures=captures, watch=Watch())
    for other in (late, shorter, chat(tmp_path, captures=captures)):
        result = debugexec.diff(late, other)
        assert result.first_divergence is None
        assert "A has its first NaN in call 90" in result.to_dict()["verdict"]


def test_the_cache_that_a_step_returns_does_not_block_a_verdict(tmp_path):
    def run(*values):
        folder = chat(tmp_path, captures={("decode", 5): call(*values)})
        record = folder / "captures" / "run-0001" / "run.json"
        document = json.loads(record.read_text())
        document["outputs"].append({"role": "other"})
        record.write_text(json.dumps(document))
        return folder

    same = debugexec.diff(run(), run())
    assert same.outcome == "agrees"
    assert "object that it returns was not compared" in same.to_dict()["verdict"]
    assert debugexec.diff(run(), run(1, 3)).outcome == "diverged"


def test_an_ordinary_run_is_held_against_the_only_captured_call(tmp_path):
    ordinary = write_dump(tmp_path, call(1, 3), entry="decode")
    assert debugexec.diff(chat(tmp_path, captures={("decode", 5): call()}), ordinary).first_divergence.index == 1
    with pytest.raises(InputError, match="0 captured calls"):
        debugexec.diff(ordinary, chat(tmp_path))
