"""The pages of check, diff, compare and opperf, against each command's JSON."""

import json

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from support import pages
from support.cli import cli
from support.dumps import write_dump

import debugexec
from debugexec._analysis.regression.evidence import Evidence, ProcessTimes
from debugexec._analysis.regression.significance import Criteria
from debugexec._base.messages import duration
from debugexec.report._comparison import Comparison


def test_diff_marks_the_first_divergence(show, cnn_file, cnn_dump, tmp_path):
    model = onnx.load(cnn_file)
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == "w1")
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.5, "w1"))
    onnx.save(model, tmp_path / "wrong.onnx")
    cli("profile", tmp_path / "wrong.onnx", "--number", 1, "--repeat", 1, "--out", tmp_path / "wrong")
    command = ("diff", cnn_dump, tmp_path / "wrong", "--format")
    found, tab = cli(*command, "json", status=1).json(), show(cli(*command, "html", status=1).out)

    first = found["first_divergence"]
    assert "/layer.1/conv/Conv" in first["layers"]
    expect(tab.locator(".banner strong")).to_have_text(found["verdict"])
    mark = "first difference seen" if first["headline"] else "first divergence"
    expect(tab.locator("#dataflow .chart")).to_contain_text(f"{mark}, node {first['index']}")
    expect(tab.locator("[aria-selected=true]")).to_have_id(f"row-{first['index']}")
    assert pages.terms(tab, "#inspector")["Beyond tolerance"].startswith(f"{first['mismatched']:,} of")
    for row, node in zip(pages.table(tab), found["nodes"], strict=True):
        assert (row["Status"], float(row["Max error"])) == (node["status"], float(f"{node['max_abs_error']:.3g}"))
    tab.get_by_role("searchbox").fill("diverged")
    assert pages.indices(tab) == [node["index"] for node in found["nodes"] if node["status"] == "diverged"]


def test_check_of_a_right_build(show, cnn_file, tmp_path):
    np.savez(tmp_path / "inputs.npz", data=np.ones((1, 3, 32, 32), "float32"))
    options = ("--inputs", tmp_path / "inputs.npz", "--out", tmp_path / "check", "--format", "html")
    tab = show(cli("check", cnn_file, *options).out)
    expect(tab.locator(".banner.good")).to_contain_text("No divergence")
    assert "ONNX Runtime" in pages.terms(tab, "#summary")["Reference"]
    assert {row["Status"] for row in pages.table(tab)} == {"match"}


def test_a_divergence_with_no_size_and_one_with_nothing_to_plot(show, tmp_path):
    a, b = (
        write_dump(tmp_path / side, [{"name": "</script>", "value": np.float32([1, last])}])
        for side, last in (("a", 2), ("b", np.nan))
    )
    tab = show(cli("diff", a, b, "--format", "html", status=1).out)
    assert (pages.table(tab)[0]["Relative"], tab.inner_text("#inspector h2")) == ("NaN/Inf", "</script>")
    tab = show(cli("diff", a, a, "--format", "html").out)
    expect(tab.locator("#dataflow")).to_contain_text("Every compared tensor is identical")


def test_compare_shows_each_ratio_with_its_interval(show, cnn_dump):
    nodes, rng = tuple(debugexec.open_dump(cnn_dump).nodes), np.random.default_rng(0)

    def process(factors):
        times = 100 * rng.lognormal(0, 0.01, len(nodes)) * [factors.get(i, 1) for i in range(len(nodes))]
        return ProcessTimes(nodes, tuple(times), times.sum(), 30, {"timing": "graph", "device": "cpu:0"})

    evidence = Evidence([(process({}), process({1: 0.5, 2: 1.5})) for _ in range(10)], Criteria())
    result = Comparison(evidence, ("old.so", "new.so"))
    found, tab = result.to_dict(), show(result.html())
    expect(tab.locator(".banner.bad")).to_have_text(found["headline"][0])
    assert pages.terms(tab, ".tiles")["B ÷ A, 95% interval"] == f"{found['end_to_end']['ratio']:.3f}×"
    rows = pages.table(tab)
    assert [(row["#"], row["Verdict"]) for row in (rows[0], rows[-1])] == [("2", "slower"), ("1", "faster")]
    for row in rows:
        node = found["nodes"][int(row["#"])]
        assert row["B ÷ A"].splitlines() == [f"{node['ratio']:.3f}×", f"{node['low']:.3f} to {node['high']:.3f}"]
    slower, faster = (tab.locator(f"#ratios .chart .{tone}").bounding_box() for tone in ("warm", "gain"))
    assert slower["y"] + slower["height"] == pytest.approx(faster["y"], abs=1)
    assert faster["height"] / slower["height"] == pytest.approx(np.log(2) / np.log(1.5), rel=0.1)


def test_opperf_alone_and_side_by_side(show, tmp_path):
    first, second = tmp_path / "a.json", tmp_path / "b.json"
    cli("opperf", "--ops", "add,multiply", "--shape", "lhs=64x64", "rhs=64x64", "--runs", 5, "-o", first)
    found = json.loads(first.read_text())
    has_roof = found["results"][1].get("percent_of_peak") is not None
    tab = show(cli("opperf", first, "--format", "html").out, "#result=1")
    assert [row["Forward"] for row in pages.table(tab)] == [
        duration(1e3 * result["avg_time_forward"]) for result in found["results"]
    ]
    expect(tab.locator("#inspector h2")).to_have_text("multiply")
    expect(tab.locator("#roofline .cursor")).to_have_count(1)
    assert tab.locator(".own-name").count() == ("Its roof" in pages.terms(tab, "#inspector")) == has_roof

    found["results"][0]["avg_time_forward"] *= 2
    found["results"][1] = {key: found["results"][1][key] for key in ("op", "inputs")} | {"error": "It <hung>."}
    second.write_text(json.dumps(found))
    tab = show(cli("opperf", second, "--format", "html").out)
    expect(tab.locator(".banner")).to_contain_text("1 input failed")
    tab = show(cli("opperf", first, second, "--format", "html").out, "#result=1")
    doubled, failed = pages.table(tab)
    assert (doubled["B ÷ A"], failed["B forward"]) == ("2.000×", "error")
    expect(tab.locator("#inspector")).to_contain_text("It <hung>.")
