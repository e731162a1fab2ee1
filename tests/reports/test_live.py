"""Reports on live runs, from chosen times."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import traces
from support.cli import cli
from support.dumps import write_dump
from support.live_dumps import PARENTS, STEP, Calls, chat, node, write_live

from debugexec import open_dump
from debugexec._types import Failure, Node, Span
from debugexec._types.live import Finding, Watch
from debugexec.errors import DebugExecWarning, DumpError, InputError
from debugexec.report import summarize

NAN = Finding("decode", 37, 4, "matmul", ("layers.1.mlp/MatMul",), ("w_down",))
ONE = [node("add")]


def text(dump, **options):
    return " ".join(summarize(dump, **options).table().split())


def test_entries_stand_apart(tmp_path):
    folder = chat(tmp_path)
    found = cli("report", tmp_path, "--format", "json").json()
    assert (found["timing"], found["entry"]) == ("live", "decode")
    decode, prefill = found["entries"]
    assert (decode["name"], decode["calls"], decode["mean_us"]) == ("decode", 120, 166.5)
    assert decode["p90_us"] == pytest.approx(np.percentile(107 + np.arange(120), 90))
    assert (prefill["name"], prefill["calls"], prefill["p50_us"]) == ("prefill", 3, 802)
    assert (found["gap_us"], found["outside_model_us"]) == pytest.approx((2, 123 * 10))
    other = cli("report", folder, "--entry", "prefill", "--format", "json").json()
    assert [each["samples"] for each in other["nodes"]] == [3] * 5
    assert other["nodes"][0]["mean_us"] == pytest.approx(20 * 56 / 3)
    assert summarize(open_dump(folder)).to_dict() == found
    shown = text(folder)
    assert shown.index("prefill 3") < shown.index("layers.0.attn") < shown.index("layers.0.mlp")
    assert "1.23 ms outside the model" in shown
    assert "2.00 µs (1.2%) between them" in shown
    assert "Did you mean 'decode'" in cli("report", folder, "--entry", "decod", status=2).err


def test_the_default_entry_has_the_most_time_over_all_its_routes(tmp_path):
    routes = [Calls("a", ONE, [[100]]), Calls("b", ONE, [[70]]), Calls("b", ONE * 2, [[30, 30]], positions=[1])]
    assert summarize(write_live(tmp_path, routes)).to_dict()["entry"] == "b"


def test_thinning_leaves_counts_and_means_exact(tmp_path):
    own = [[10, 10]] * 200
    own[1] = [2010, 10]  # not kept
    folder = write_live(tmp_path, [Calls("step", ONE * 2, own, every=4)])
    found = summarize(folder, by="kernel").to_dict()
    first, (kernel,), (entry,) = found["nodes"][0], found["kernels"], found["entries"]
    assert (first["samples"], first["kept"], first["mean_us"], first["p50_us"]) == (200, 50, 20, 10)
    assert first["unsupported_percentiles"] == ["p99"]
    assert (kernel["samples"], kernel["mean_us"], kernel["total_us"]) == (400, 15, 30)
    assert (entry["calls"], entry["kept"], entry["mean_us"], entry["max_us"]) == (200, 50, 32, 2022)
    assert (found["end_to_end_us"], found["end_to_end_samples"], found["gap_us"]) == (32, 200, 2)
    assert "come from 50 of them, one in 4" in text(folder)
    assert "one in" not in text(chat(tmp_path))


def test_nested_kernels_are_counted_once_and_stay_under_their_node(tmp_path):
    folder = chat(tmp_path)
    found = summarize(folder, by="layer", fold=True).to_dict()
    assert [each["mean_us"] for each in found["nodes"]] == [40, 1, 4, 89.5, 30]
    assert [(each["parent"], each["nested_us"]) for each in found["nodes"][1:3]] == [(None, 93.5), (1, 0)]
    assert sum(each["share_percent"] for each in found["nodes"]) == pytest.approx(100)
    totals = {each["layer"]: each["total_us"] for each in found["layers"]}
    assert totals == {"layers.*": 164.5, "layers.*/attn": 94.5, "layers.*/mlp": 70}
    for options, order in (
        ({"top": 1}, [1, 2, 3]),
        ({"sort": "time"}, [1, 2, 3, 0, 4]),
        ({"sort": "p90"}, [1, 2, 3, 0, 4]),
    ):
        assert [each["index"] for each in summarize(folder, **options).records()] == order
    rows = list(csv.DictReader(io.StringIO(summarize(folder).csv())))
    assert [row["parent"] for row in rows] == ["", "", "1", "1", ""]
    assert "| · batch_decode" in summarize(folder).markdown()
    assert "prefill" in summarize(folder)._repr_html_()


def test_routes_are_not_mixed(tmp_path):
    common = Calls("step", [node("fast")], [[8]] * 1000, every=100)
    rare = Calls("step", [node("slow"), node("fix")], [[90, 8]] * 20, positions=range(1000, 1020))
    folder = write_live(tmp_path, [common, rare])
    found = summarize(folder).to_dict()
    (entry,) = found["entries"]
    assert [(each["name"], each["calls"], each["mean_us"]) for each in entry["routes"]] == [
        ("step/1", 1000, 10),
        ("step/2", 20, 100),
    ]
    # Most of the kept calls are slow ones, but they stand for 2% of the calls.
    assert (entry["calls"], entry["p50_us"], entry["p90_us"]) == (1020, 10, 10)
    assert [(each["name"], each["samples"]) for each in found["nodes"]] == [("fast", 1000)]
    assert "step took 2 routes" in text(folder)
    for second in (summarize(folder, entry="step/2"), summarize(folder / "routes" / "run-0001")):
        assert [(each["name"], each["samples"]) for each in second.records()] == [("slow", 20), ("fix", 20)]
        assert "route 2 of 2" in second.table()
    with pytest.raises(InputError, match="2 routes"):
        summarize(folder, entry="step/3")


def test_growth_with_the_position(tmp_path):
    folder = chat(tmp_path, every=2)
    (curve,) = summarize(folder).to_dict()["growth"]
    assert (curve["over"], curve["trend"], curve["slope_us"], sum(curve["kept"])) == ("position", "grows", 1, 60)
    assert curve["times_us"] == [107 + value for value in curve["values"]]
    slopes = {each["layer"]: each["slope_us"] for each in curve["layers"]}
    assert slopes == {"layers.0/mlp": 0, "layers.0/attn": 1, "layers.1/mlp": 0}
    assert "from 109 µs near call 2 to 223 µs near call 116. layers.*/attn grows the most" in text(folder)


def test_growth_with_the_shapes(tmp_path):
    lengths = np.random.default_rng(0).choice([4, 16, 64], 60).tolist()
    calls = Calls("prefill", STEP, [[n, 0, 0, n * n, n] for n in lengths], PARENTS, shapes=[(1, n) for n in lengths])
    folder = write_live(tmp_path, [calls])
    found = summarize(folder).to_dict()
    position, shape = found["growth"]
    assert (position["trend"], shape["over"], shape["trend"]) == ("none", "tokens[1]", "grows")
    assert (shape["values"], shape["times_us"]) == ([4, 16, 64], [26, 290, 4226])
    assert {"shapes": [[1, 4], None], "kept": lengths.count(4), "mean_us": 26} in found["shapes"]
    assert "grows with tokens[1], from 26.0 µs at 4 to 4.23 ms at 64" in text(folder)
    assert "shapes changed between calls" in text(folder)
    lone = Calls("embed", ONE, [[48]] + [[8]] * 99, shapes=[(5,)] + [(1,)] * 99)
    assert "10.0 µs at 1 (99 calls) and 50.0 µs at 5 (1 call). The calls are too few" in text(
        write_live(tmp_path, [lone])
    )


@pytest.mark.parametrize(
    ("times", "trend"),
    [
        (100 + np.random.default_rng(1).exponential(50, 300), "none"),
        ([5000] + [100] * 50, "none"),
        (np.linspace(100, 101, 300), "none"),
        (np.linspace(200, 100, 30), "shrinks"),
        ([100, 200, 300], None),
    ],
    ids=["noise", "cold start", "tiny", "falling", "few"],
)
def test_only_a_steady_change_is_a_trend(tmp_path, times, trend):
    folder = write_live(tmp_path, [Calls("step", ONE, [[time] for time in times])])
    assert summarize(folder).to_dict()["growth"][0]["trend"] == trend
    assert "grows" not in text(folder)


def test_overlapping_threads_do_not_eat_the_time_outside(tmp_path):
    def routes(every):
        first = Calls("a", ONE, [[38], [8]], starts_us=[10, 80], every=every)
        return [first, Calls("b", ONE, [[38]], starts_us=[20], thread=1)]

    assert summarize(write_live(tmp_path, routes(1), wall_us=100)).to_dict()["outside_model_us"] == 10 + 20 + 10
    assert "outside the model is not known" in text(write_live(tmp_path, routes(2), wall_us=100))


def test_the_headline_says_what_the_watch_saw(tmp_path):
    found = summarize(chat(tmp_path, watch=Watch(NAN))).to_dict()
    assert [found["first_nan"][key] for key in ("entry", "call", "layers")] == ["decode", 37, ["layers.1.mlp/MatMul"]]
    assert found["first_nonfinite"] == found["first_nan"]
    shown = text(tmp_path, entry="prefill")
    assert shown.startswith("First NaN: call 37 of 'decode', at node 4 'matmul' (layers 'layers.1.mlp/MatMul')")
    assert "w_down" in shown
    assert "no NaN" not in shown
    for watch, words in (
        (None, "were not watched"),
        (Watch(harmless_inf=(NAN,)), "no NaN was found, and no Inf that matters"),
        (Watch(first_inf=NAN), "First Inf that matters: call 37"),
    ):
        found = summarize(chat(tmp_path, watch=watch)).to_dict()
        assert (found["first_nan"], found["nonfinite_examined"]) == (None, watch is not None)
        assert words in text(tmp_path).partition("Entry")[0]


def test_the_trace_is_the_real_timeline(tmp_path):
    folder = chat(tmp_path, steps=2, spans=(Span("generate", 5, 240),))
    slices = traces.slices_of(summarize(folder).trace())
    calls = [(each.name, each.start, each.end, each.parents) for each in slices if each.category == "call"]
    assert calls[:3] == [
        ("decode", 10_000, 117_000, ["generate"]),
        ("decode", 127_000, 235_000, ["generate"]),
        ("prefill", 245_000, 647_000, []),
    ]
    inner = next(each for each in slices if each.name == "batch_decode")
    assert (inner.start, inner.end) == (56_000 + 1_000, 87_000)
    assert inner.parents == ["generate", "decode", "layers.0", "attn", "attention"]
    assert "generate 1 240" in text(folder)


def test_a_long_trace_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr("debugexec.report._trace.MOST_CALLS", 50)
    own = np.random.default_rng(0).uniform(0.1, 9, (40, 5))
    routes = [Calls("decode", STEP, own, PARENTS, every=2), Calls("prefill", STEP, own[:2], PARENTS)]
    trace = summarize(write_live(tmp_path, routes)).trace()
    assert traces.title_of(trace) == "Measured: 22 of 42 calls, and the nodes of 10 of those"
    assert [each.parents[0] for each in traces.node_slices(trace)] == ["decode"] * 40 + ["prefill"] * 10


def test_a_crashed_run_keeps_what_was_measured(tmp_path):
    failure = Failure("The kernel 'gather' crashed.", Node(0, "gather", "gather"))
    folder = chat(tmp_path, failed={"decode": 1, "embed": 1}, failure=failure)
    found = summarize(folder).to_dict()
    assert (found["complete"], found["failure"]["name"]) == (False, "gather")
    assert [(each["calls"], each["mean_us"]) for each in found["entries"][:2]] == [(121, 166.5), (1, None)]
    assert text(folder).startswith("INCOMPLETE, after 125 calls. The kernel 'gather' crashed.")
    assert "No call of embed was recorded" in text(folder, entry="embed")
    assert summarize(folder, entry="embed").to_dict()["nodes"] == []


def test_an_empty_run(tmp_path):
    folder = write_live(tmp_path, [], wall_us=50, watch=Watch())
    found = summarize(folder).to_dict()
    assert (found["entries"], found["nodes"], found["total_us"]) == ([], [], None)
    assert "Nothing was measured" in text(folder)
    assert "no NaN" not in text(folder)
    assert "no trace" in cli("report", folder, "--format", "trace", status=2).err
    assert "No function" in cli("report", folder, "--entry", "main", status=2).err


def test_live_and_ordinary_runs_are_not_pooled(tmp_path):
    first = chat(tmp_path)
    assert summarize(tmp_path, all_runs=True).to_dict()["timing"] == "live"
    assert summarize([first, tmp_path]).to_dict()["timing"] == "live"
    chat(tmp_path)
    assert "cannot be pooled" in cli("report", tmp_path, "--all-runs", status=2).err
    ordinary = write_dump(tmp_path, [{"samples": [7]}])
    with pytest.warns(DebugExecWarning, match="Left out 2 live runs"):
        assert summarize(tmp_path, all_runs=True).total_us == 7
    with pytest.raises(InputError, match="cannot be pooled"):
        summarize([ordinary, first])
    assert summarize(ordinary, entry="main").total_us == 7
    assert "not a live run" in cli("report", ordinary, "--entry", "decode", status=2).err


def edit_route(folder, /, **changes):
    document = json.loads((folder / "live.json").read_text())
    document["entries"][0]["routes"][0].update(changes)
    (folder / "live.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "live.json").unlink(),
        lambda folder: (folder / "live.json").write_text("{"),
        lambda folder: (folder / "live-calls.npy").write_bytes(b""),
        lambda folder: shutil.rmtree(folder / "routes"),
        lambda folder: edit_route(folder, folder="routes/run-0001"),
        lambda folder: edit_route(folder, parents=[None, 0]),
    ],
)
def test_damage_gets_a_short_error(tmp_path, damage):
    folder = chat(tmp_path)
    damage(folder)
    with pytest.raises(DumpError, match="damaged"):
        summarize(folder).json()


def test_it_needs_no_tvm_and_an_ordinary_report_loads_none_of_it(tmp_path):
    code = """import sys; from debugexec.report import summarize
summarize(sys.argv[1]).table(); assert 'debugexec._dump.live' not in sys.modules
live = summarize(sys.argv[2]); live.table(); live.trace(); live.html(); assert 'tvm' not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, write_dump(tmp_path, [{}]), chat(tmp_path)], check=True)
