"""Dumps that lack something, hold awkward names or values, or are very large."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from support import pages
from support.dumps import write_dump

import debugexec
from debugexec._analysis.profile.summary import Summary
from debugexec._dump.dump import Dump, changed, contents
from debugexec._types.build_info import KernelInfo
from debugexec._types.nodes import Argument, Node, TensorInfo, TensorStats
from debugexec._types.run import Bandwidth, Conditions, Failure, Peak, Run
from debugexec._types.timing import NodeTiming, Settings, Timing
from debugexec.report import summarize
from debugexec.report._html import histograms
from debugexec.report._profile.page import profile_page

NAMES = [
    "</script><img src=x onerror=console.log(1)>",
    "<!--<script>",
    "\"double\" 'single' `back` &amp; \\ $data ${title}",
    "line one\nline two\u2028three",
    "卷积 свёртка التفاف 🙂",
    "__proto__",
]


def rebuilt(dump, **changes):
    return profile_page(Summary(changed(dump, **changes)))


def test_names_stay_text(show, tmp_path):
    nodes = [{"name": name, "kernel": name, "layers": (name,), "ops": (name,)} for name in NAMES]
    conditions = {"model": "<b>é.onnx", "device": "cpu:0", "processor": NAMES[0]}
    dump = debugexec.open_dump(write_dump(tmp_path / "dumps", nodes, **conditions))
    text = rebuilt(dump, kernels={name: KernelInfo(tir=name) for name in NAMES})
    assert text.isascii()
    tab = show(text)
    pages.resize(tab, 1800, 900)  # wide enough for whole names
    for index, name in enumerate(NAMES):
        tab.locator(f"#row-{index}").click()
        for place in ("#inspector h2", "#inspector pre", f"#row-{index} bdi >> nth=0"):
            assert tab.locator(place).text_content() == name
    tab.locator(".flow").scroll_into_view_if_needed()
    pages.settle(tab)
    tab.locator(".flow [data-index='0']").hover()
    expect(tab.get_by_role("tooltip")).to_contain_text(NAMES[0])
    expect(tab.locator("#summary")).to_contain_text(NAMES[0])
    assert (tab.inner_text("h1"), tab.locator("img").count(), tab.locator("script").count()) == ("<b>é.onnx", 0, 2)


def test_what_is_lacking_is_explained(show, cnn_dump):
    dump = debugexec.open_dump(cnn_dump)
    bare = [
        Node(2 * n.index + 5, n.name, n.kernel, outputs=tuple(TensorInfo(o.shape, o.dtype) for o in n.outputs))
        for n in dump.nodes
    ]
    times = {node.index: NodeTiming(1, np.array([3.0])) for node in bare}
    tab = show(
        rebuilt(dump, run=Run(Conditions(kind="graph"), True), nodes=bare, timing=Timing("isolated", None, times))
    )
    for place, words in {
        "#summary": "not measured",
        "#layers": "grouped by kernel",
        "#roofline": "no FLOP counts",
        "#inspector": "The values and their statistics were not stored",
    }.items():
        expect(tab.locator(place)).to_contain_text(words)
    assert pages.indices(tab) == [node.index for node in bare]

    crashed = replace(contents(dump).run, complete=False, failure=Failure("It died of SIGSEGV.", dump.nodes[2]))
    tab = show(rebuilt(dump, run=crashed, nodes=dump.nodes[:2], timing=None))
    expect(tab.locator(".banner")).to_contain_text("INCOMPLETE, after 2 nodes. It died of SIGSEGV.")
    expect(tab.locator("#layers")).to_contain_text("no times")
    expect(tab.locator(".flow .pill")).to_have_count(3)
    tab.locator("#row-0").click()
    expect(tab.locator("#inspector")).to_contain_text("not timed")

    tab = show(rebuilt(dump, run=Run(Conditions()), nodes=[], timing=None))
    expect(tab.locator("main")).to_contain_text("holds no nodes")


def test_awkward_tensors_get_a_histogram_or_a_note(show, tmp_path):
    cases = [
        (np.array([-1.7e308, 0, 1.7e308]), "Count"),
        (np.array([True, False, True]), "Count"),
        (np.array([1, 2, np.nan, np.inf], "float32"), "1 NaN"),
        (np.full(3, np.nan, "float32"), "no finite value"),
        (np.zeros(0, "float32"), "no finite value"),
        (np.array(7, "int64"), "Every finite value is 7"),
        (np.arange(9.0), "No histogram"),
        (np.arange(9.0), "No histogram"),
    ]
    folder = write_dump(tmp_path / "dumps", [{"value": value, "samples": [0.0, 0.0]} for value, _ in cases])
    (folder / "tensors/6_0.npy").unlink()
    (folder / "tensors/7_0.npy").write_bytes(b"cut")
    tab = show(summarize(folder).html())
    expect(tab.locator("#summary")).to_contain_text("2 stored tensors could not be read")
    tab.locator(".banner").get_by_role("button", name="Show node 2").click()
    assert pages.selected(tab) == "node=2"
    for index, (_, words) in enumerate(cases):
        tab.locator(f"#row-{index}").click()
        expect(tab.locator("#inspector")).to_contain_text(words)


def test_histograms_equal_numpys_and_go_to_the_slowest_nodes(tmp_path, monkeypatch):
    values = np.random.default_rng(0).standard_normal(300_000).astype("float32")
    dump = debugexec.open_dump(write_dump(tmp_path, [{"value": values, "samples": [time]} for time in (1, 9, 2)]))
    monkeypatch.setattr(histograms, "MAX_VALUES", 2 * values.size)
    loaded = []

    def load(info):
        loaded.append(info.file)
        return contents(dump).load(info)

    text = rebuilt(dump, load=load)
    assert loaded == ["tensors/1_0.npy", "tensors/2_0.npy"]
    assert "No histogram for 1 stored tensor" in text
    assert text.count(",".join(map(str, np.histogram(values.astype(float), histograms.BINS)[0]))) == 2


def large_dump(count=10_000):
    """Each node has 1,000 samples, four long layer names, its own kernel's TIR, and an edge from far back."""
    rng, nodes, times, kernels = np.random.default_rng(0), [], {}, {}
    for index in range(count):
        module = f"/model/language_model/decoder/layers.{index // 20}/self_attention/projection_{rng.bytes(6).hex()}"
        kernel = f"fused_matmul{index}_add_multiply_tir_erf_{rng.bytes(4).hex()}"
        sources = {index - 1, int(rng.integers(index))} if index else ()
        args = [Argument("node", (1, 64), "float32", source) for source in sources]
        args.append(Argument("weight", (64, 64), "float32", name=f"{module}.weight"))
        stats = TensorStats(-3 - rng.random(), 3 + rng.random(), rng.random())
        ops = ("MatMul", "Add", "Mul", "Erf")
        layers = tuple(f"{module}/{op}" for op in ops)
        output = TensorInfo((1, 4096), "float32", stats=stats, file="stored")
        work = float(rng.integers(10**3, 10**6)), int(rng.integers(10**3, 10**6))
        nodes.append(Node(index, kernel, kernel, layers, ops, tuple(args), (output,), 0, *work))
        calls = rng.lognormal(rng.uniform(2, 5), 0.2, 1000)
        times[index] = NodeTiming(100, calls.reshape(10, -1).mean(axis=1), calls)
        kernels[kernel] = KernelInfo(
            f"def {kernel}():\n" + f"    T.reads(lv{index}_{rng.bytes(8).hex()}[v0, v1])\n" * 60
        )
    run = Run(Conditions(peak=Peak(100, (Bandwidth(1 << 15, 200), Bandwidth(1 << 28, 15)))), complete=True)
    timing = Timing("graph", Settings(100, 10), times, (5e5,), "the stock VM")
    return Dump(Path("large"), run, nodes, timing, lambda info: rng.standard_normal(info.shape), kernels)


def test_ten_thousand_nodes_make_a_small_page_of_few_elements(show):
    summary = Summary(large_dump())
    text = profile_page(summary)
    assert len(text.encode()) < 10_000_000
    tab = show(text, "#node=9876")
    expect(tab.locator("[aria-selected=true]")).to_have_id("row-9876")
    expect(tab.locator(".flow g.selected")).to_have_attribute("data-index", "9876")
    expect(tab.locator("#summary")).to_contain_text("No histogram for 8,000 stored tensors")
    expect(tab.locator("#summary")).to_contain_text("No TIR for")
    pages.sort_by(tab, "p99")
    assert pages.indices(tab)[0] == max(summary.rows, key=lambda row: row.time.p99_us).node.index
    tab.get_by_role("searchbox").fill("layers.123/")
    assert sorted(pages.indices(tab)) == list(range(2460, 2480))
    assert tab.locator("*").count() < 5_000

    # No time is lost among parts too thin to draw, and they can be zoomed into.
    tab.get_by_label("Join repeated blocks").uncheck()
    boxes = tab.locator(".icicle button").evaluate_all(
        "boxes => boxes.filter(box => box.offsetTop == 56).map(box => box.getBoundingClientRect().width + 1)"
    )
    assert sum(boxes) == pytest.approx(tab.locator(".icicle").bounding_box()["width"], rel=0.01)
    tab.locator(".icicle").get_by_role("button", name="small parts").first.click()
    expect(tab.locator(".crumbs b")).to_contain_text("small parts")
    expect(tab.locator(".icicle").get_by_role("button", name="decoder/layers.0/self_attention,")).to_be_visible()
