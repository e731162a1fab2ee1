"""What a page must not leave out or misname: a crashed node, unpaired nodes, NaN, weak times and the roof."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from support import pages
from support.dumps import write_dump

import debugexec
from debugexec._analysis.numerics import closeness
from debugexec._analysis.numerics.divergence import Divergence, Findings, NodeResult, OutputResult
from debugexec._analysis.profile import roofline
from debugexec._analysis.profile.summary import Summary
from debugexec._analysis.regression.evidence import Evidence, ProcessTimes
from debugexec._analysis.regression.significance import Criteria
from debugexec._dump.dump import changed, contents
from debugexec._types import Argument, Node
from debugexec._types.run import Bandwidth, Failure, Peak
from debugexec.report import summarize
from debugexec.report._comparison import Comparison
from debugexec.report._divergence import DivergenceReport
from debugexec.report._profile.page import profile_page


def layered(*layers, **fields):
    return {"name": layers[-1].strip("/"), "layers": layers, "ops": ("Add",) * len(layers), **fields}


def errors(actual, expected):
    return closeness.measure(np.float32(actual), np.float32(expected), closeness.Limits(1e-3, 1e-4))


def check_page(measured, **fields):
    """A node for each of `measured`, named /layer.N."""
    nodes = [
        NodeResult(Node(i, f"add{i}", "add", (f"/layer.{i}",)), "match" if found.agrees else "diverged", errors=found)
        for i, found in enumerate(measured)
    ]
    return DivergenceReport(Findings("check", "a.onnx", "a.so", nodes, **fields)).html()


def test_a_crashed_node_is_shown_with_its_arguments(show, tmp_path):
    dump = debugexec.open_dump(write_dump(tmp_path, [{"value": np.int32([1, 2])}, {"value": np.int32([0, 5])}]))

    def crashed_in(node):
        run = replace(contents(dump).run, complete=False, failure=Failure("It died of SIGFPE.", node))
        return profile_page(Summary(changed(dump, run=run, timing=None)))

    args = tuple(Argument("node", (2,), "int32", index) for index in (0, 1))
    tab = show(crashed_in(Node(2, "divide", "divide", ("/ratio/Div",), ("Div",), args)), "#node=2")
    details = tab.locator("#inspector")
    assert [(row["#"], row["Status"]) for row in pages.table(tab)] == [("0", ""), ("1", ""), ("2", "failed")]
    expect(details.locator("h2")).to_have_text("/ratio/Div")
    assert pages.terms(tab, "#inspector")["node 1"] == "int32[2], 0 to 5"
    details.locator(".node-link").nth(1).click()
    expect(details.locator(".stack", has_text="Consumers")).to_contain_text("/ratio/Div")

    # Version 0.1.0 stored only its names.
    tab = show(crashed_in(Node(2, "divide", "divide")))
    expect(details.locator("h2")).to_have_text("divide")
    expect(details.locator(".stack", has_text="Producers")).to_contain_text("Not known")
    tab.locator("#row-1").click()
    expect(details.locator(".stack", has_text="Consumers")).to_contain_text("Not known")


def test_a_profile_says_when_it_found_no_nan(show, tmp_path):
    for last, wanted in ((2, {"NaN or Inf": "None"}), (np.inf, {"NaN": "None"}), (np.nan, {})):
        tab = show(summarize(write_dump(tmp_path, [{"value": np.float32([1, last])}])).html())
        assert {name: value for name, value in pages.terms(tab, ".tiles").items() if "NaN" in name} == wanted


def test_weak_times_are_called_so_and_an_outlier_ranks_nothing(show, tmp_path):
    times = {"/spiky/Add": [1.0] * 19 + [5000.0], "/steady/Add": [20.0] * 20, "/cache/Add": [3.0]}
    dump = debugexec.open_dump(write_dump(tmp_path, [layered(name, samples=each) for name, each in times.items()]))
    timing = contents(dump).timing
    once = {**timing.nodes, 2: replace(timing.nodes[2], once=True)}
    tab = show(profile_page(Summary(changed(dump, timing=replace(timing, nodes=once, cpu_share=0.25)))))
    assert pages.indices(tab) == [1, 2, 0]
    expect(tab.locator("#inspector h3").first).to_have_text("Node 1 · the slowest")
    expect(tab.locator(".ranked").first).to_contain_text("steady")
    expect(tab.locator(".banner")).to_contain_text("busy")
    assert pages.table(tab)[1]["Mean"] == "3.00 µs†"
    tab.locator("#row-2").click()
    expect(tab.locator("#inspector")).to_contain_text("A single sample")


def test_diff_lists_every_node_that_only_one_run_has(show, tmp_path):
    steps = [f"/block/step.{i}" for i in range(9)]
    a = write_dump(tmp_path / "a", [layered("/gone"), layered(*steps, kernel="fused")])
    b = write_dump(tmp_path / "b", list(map(layered, steps)))
    tab = show(debugexec.diff(a, b).html())
    tab.locator("dd", has_text="8 nodes").get_by_role("button").click()
    assert [(row["#"], row["Status"]) for row in pages.table(tab)] == [(f"B{i}", "only in B") for i in range(8)]
    assert pages.search(tab, '"only in A"') == ["0"]
    assert pages.search(tab, "/block/step.7") == ["1", "B7"]
    tab.locator("#row-B7").click()
    assert pages.selected(tab) == "node=B7"
    tab.reload()
    expect(tab.locator("#inspector h2")).to_have_text("/block/step.7")
    tab.locator("#inspector .node-link").click()
    assert pages.selected(tab) == "node=1"


def test_compare_lists_them_too(show):
    def process(names):
        nodes = tuple(Node(i, name, name, (f"/{name}",)) for i, name in enumerate(names))
        return ProcessTimes(nodes, tuple(100 + rng.random(len(nodes))), 900 + rng.random(), 30, {"timing": "graph"})

    rng, added = np.random.default_rng(0), [f"new{i}" for i in range(8)]
    evidence = Evidence([(process(["kept", "old"]), process(["kept", *added])) for _ in range(4)], Criteria())
    tab = show(Comparison(evidence, ("a.so", "b.so")).html(), "#node=A1")
    expect(tab.locator("#inspector h2")).to_have_text("/old")
    assert pages.search(tab, '"only in B"') == [f"B{i}" for i in range(1, 9)]


def test_the_largest_errors_name_their_layer_and_measure(show):
    tab = show(check_page([errors([1000.5, 3], [1000, 3]), errors([1, 1.0005], [1, 1])]))
    tiles, facts = tab.locator(".tiles > div"), pages.terms(tab, "#summary")
    expect(tiles.filter(has_text="Largest error (absolute)")).to_contain_text("0.5of one elementat /layer.0, node 0")
    expect(tiles.filter(has_text="Largest error (relative)")).to_contain_text("5e-4root mean squareat /layer.0")
    assert facts["Worst element"].startswith("[0] is 1000.5, expected 1000, in node 0")
    assert facts["NaN"] == "No NaN was found in 2 compared nodes, on either side."


def test_an_error_figure_says_that_it_leaves_out_nan(show):
    wrong = errors([1, np.nan, np.nan], [1, 2, 3])
    first, outputs = Divergence(1, "add1", (), errors=wrong), (OutputResult("y", "diverged", wrong),)
    tab = show(check_page([errors([1], [1]), wrong], first_divergence=first, outputs=outputs))
    facts = pages.terms(tab, "#summary")
    for place in (tab.locator(".tiles > div", has_text="(absolute)"), tab.locator("#outputs")):
        expect(place).to_contain_text("leaves out 2 NaN or Inf mismatches")
    assert facts["Worst element"].startswith("[1] is nan, expected 2, in node 1")
    assert facts["NaN"].strip() == "Build: in 1 node, first in node 1."
    assert [row["Max error"] for row in pages.table(tab)] == ["0", "0†"]
    assert pages.terms(tab, "#inspector")["Largest absolute error"] == "0†"
    for place in ("#table", "#inspector"):
        expect(tab.locator(place)).to_contain_text("† Over the finite elements only")


def test_outputs_that_no_node_explains(show):
    same = errors([1], [1])
    outputs = [OutputResult(f"y{i}", "match", same) for i in range(8)]
    outputs.append(OutputResult("lost", "diverged", reason="the build has no such output"))
    first = Divergence(None, "output 'lost'", (), headline="The build lost an output.")
    tab = show(check_page([same], first_divergence=first, outputs=tuple(outputs)))
    expect(tab.locator(".banner.bad")).to_have_text("The build lost an output.")
    expect(tab.locator("#outputs dt")).to_have_text(["lost", *(f"y{i}" for i in range(8))])
    expect(tab.locator("#outputs dd").first).to_have_text("diverged the build has no such output")
    expect(tab.locator("#dataflow")).to_contain_text("what differs all the same")
    assert not {"null", "undefined", "Diverging"} & set(tab.inner_text("main").split())

    tab = show(check_page([same], outputs=tuple(outputs[:1]), caveats=("Both hold NaN.",)))
    expect(tab.locator(".banner:not(.good)")).to_contain_text("Both hold NaN.")


@pytest.mark.parametrize(
    ("flops", "size", "dtype", "name"),
    [
        (2e5, 1 << 20, "float32", "cache at this size, 80.8 GB/s"),
        (2e5, 1 << 40, "float32", "main memory, 20.0 GB/s"),
        (2e7, 1 << 10, "float64", "float64 compute, 50.0 GFLOP/s"),
    ],
)
def test_the_roof_that_is_drawn_and_named_is_the_one_used(show, tmp_path, flops, size, dtype, name):
    peak = Peak(100, (Bandwidth(1 << 14, 200), Bandwidth(1 << 20, 80), Bandwidth(1 << 28, 20)))
    least_us = max(size / roofline.bandwidth_for(size, peak), flops / 50) / 1e3
    node = {"flops": flops, "bytes_touched": size, "value": np.ones(1, dtype), "samples": [2 * least_us]}
    tab = show(summarize(write_dump(tmp_path, [node], peak=peak)).html())
    assert pages.terms(tab, "#inspector")["Its roof"] == name
    expect(tab.locator(".own-name")).to_have_text(f"50% of its roof: {name}")
    (x1, y1, x2, y2), (x, dot, _, top) = (
        [float(tab.locator(part).get_attribute(end)) for end in ("x1", "y1", "x2", "y2")]
        for part in (".own-roof", ".own-stem")
    )
    assert top < dot
    assert top == pytest.approx(y1 + (y2 - y1) * (x - x1) / (x2 - x1), abs=0.5)
