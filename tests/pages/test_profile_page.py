"""A real model's page, in a browser."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import pages
from support.cli import cli

import debugexec
from debugexec._base.messages import duration, figure, size


@pytest.fixture(scope="module")
def text(cnn_dump):
    return cli("report", cnn_dump, "--format", "html").out


@pytest.fixture(scope="module")
def report(cnn_dump):
    return cli("report", cnn_dump, "--format", "json").json()


def test_figures_equal_the_json_reports(show, text, report, cnn_dump):
    tab = show(text)
    assert pages.terms(tab, ".tiles") == {
        "End to end": duration(report["end_to_end_us"]),
        "Node sum": duration(report["total_us"]),
        "Gap": duration(report["gap_us"]),
        "Peak intermediates": size(report["memory_peak"]["live_bytes"]),
        "NaN or Inf": "None",
    }
    assert tab.locator(".advice p:first-of-type").all_text_contents() == [a["evidence"] for a in report["advice"]]
    rows = {int(row["#"]): row for row in pages.table(tab)}
    assert len(rows) == len(report["nodes"]) >= 5
    for node in report["nodes"]:
        row = rows[node["index"]]
        assert (row["Mean"], row["Share"]) == (duration(node["mean_us"]), f"{node['share_percent']:.1f}%")
        for name in ("p50", "p90", "p99"):
            assert row[name] == duration(node[f"{name}_us"]) + "*" * (name in node["unsupported_percentiles"])
    layers = cli("report", cnn_dump, "--format", "json", "--by", "layer", "--fold").json()["layers"]
    hottest = max(layers, key=lambda layer: layer["self_us"])
    expect(tab.locator(".ranked", has_text=hottest["layer"]).first).to_contain_text(duration(hottest["self_us"]))

    # Ties, where JavaScript's own rounding differs from Python's, and each change of unit.
    values = [0, 0.0625, 0.1875, 1.125, 9.995, 10.25, 99.95, 100.5, 101.5, 999.6, 1125, -1125, 2.5e6, 1234.5e6]
    assert tab.evaluate("values => values.map(duration)", values) == list(map(duration, values))


def test_the_table_sorts_and_searches(show, text, report):
    tab, nodes = show(text), report["nodes"]
    assert pages.indices(tab) == [node["index"] for node in sorted(nodes, key=lambda node: -node["typical_us"])]
    pages.sort_by(tab, "Mean")
    assert pages.indices(tab) == [node["index"] for node in sorted(nodes, key=lambda node: -node["mean_us"])]
    pages.sort_by(tab, "Mean")
    assert pages.indices(tab) == [node["index"] for node in sorted(nodes, key=lambda node: node["mean_us"])]
    pages.sort_by(tab, "#")
    assert pages.indices(tab) == [node["index"] for node in nodes]

    tab.keyboard.press("/")
    tab.keyboard.type("LAYER.1 relu")
    (wanted,) = (node["index"] for node in nodes if "/layer.1/Relu" in node["layers"])
    assert pages.indices(tab) == [wanted]
    tab.keyboard.press("Enter")
    assert pages.selected(tab) == f"node={wanted}"
    tab.get_by_role("searchbox").fill("no such layer")
    expect(tab.get_by_role("status")).to_have_text(f"0 of {len(nodes)} nodes")


def test_the_icicle_zooms_and_unfolds(show, text, report):
    tab = show(text)
    area, blocks = tab.locator(".icicle"), [node for node in report["nodes"] if "/layer." in node["layers"][0]]
    full = area.bounding_box()["width"]
    group = area.get_by_role("button", name="layer.*/conv,")
    share = sum(node["share_percent"] for node in blocks) / 100
    assert group.bounding_box()["width"] == pytest.approx(full * share, abs=2)
    group.click()
    assert group.bounding_box()["width"] == pytest.approx(full, abs=2)
    expect(area.locator(".leaf")).to_have_count(2)
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Enter")
    assert pages.selected(tab) == f"node={blocks[0]['index']}"
    tab.locator(".crumbs").get_by_text("Whole model").click()
    tab.get_by_label("Join repeated blocks").uncheck()
    expect(area.get_by_role("button", name="layer.1/conv,")).to_be_visible()


def test_a_selection_shows_everywhere(show, text, report, cnn_dump):
    tab, node = show(text), report["nodes"][1]
    cursors = "#dataflow .cursor, #roofline .cursor, #memory .cursor"
    tab.locator("#row-0").click()
    before = [cursor.bounding_box() for cursor in tab.locator(cursors).all()]
    tab.locator(".flow [data-index='1']").click()
    assert pages.selected(tab) == "node=1"
    expect(tab.locator("[aria-selected=true]")).to_have_id("row-1")
    expect(tab.locator(".flow g.selected")).to_have_attribute("data-index", "1")
    expect(tab.locator(".icicle .selected")).to_have_count(1)
    assert node["main_layer"] in tab.locator(".icicle .selected").get_attribute("aria-label")
    after = [cursor.bounding_box() for cursor in tab.locator(cursors).all()]
    assert [old["x"] != new["x"] for old, new in zip(before, after, strict=True)] == [True] * 3

    inspector, shown = tab.locator("#inspector"), pages.terms(tab, "#inspector")
    assert (shown["Max"], shown["Speed"]) == (duration(node["max_us"]), f"{figure(node['gflops_per_s'])} GFLOP/s")
    for expected in (*node["layers"], node["shape"], f"def {node['kernel']}("):
        expect(inspector).to_contain_text(expected)
    values = debugexec.open_dump(cnn_dump).tensor(1)
    expect(inspector).to_contain_text(f"Max{values.max():.4g}")
    expect(inspector.get_by_label(f"Histogram of {values.size:,} values")).to_be_visible()
    bars = inspector.get_by_label("values").locator("rect")
    expect(bars).to_have_count(int(np.count_nonzero(np.histogram(values.astype(float), 32)[0])))

    inspector.locator(".stack", has_text="Consumers").get_by_role("button").click()
    assert pages.selected(tab) == "node=2"
    tab.go_back()
    expect(tab.locator("[aria-selected=true]")).to_have_id("row-1")


def test_charts_select_by_pointer_and_by_key(show, text, report):
    tab, last = show(text, "#node=2"), report["nodes"][-1]["index"]
    expect(tab.locator("#inspector h2")).to_have_text(report["nodes"][2]["main_layer"])
    memory = tab.locator("#memory .chart")
    memory.click(position={"x": memory.bounding_box()["width"] - 20, "y": 100})
    assert pages.selected(tab) == f"node={last}"
    tab.keyboard.press("ArrowLeft")
    assert pages.selected(tab) == f"node={last - 1}"
    dots = tab.locator("#roofline .dot").all()
    min(dots, key=lambda dot: float(dot.get_attribute("cx"))).click(force=True)
    leftmost = min(report["nodes"], key=lambda node: node["flops"] / node["bytes"])
    assert pages.selected(tab) == f"node={leftmost['index']}"
    tab.get_by_role("grid").press("Home")
    tab.keyboard.press("ArrowDown")
    assert pages.selected(tab) == f"node={pages.indices(tab)[1]}"
    tab.keyboard.press("Escape")
    assert pages.selected(tab) == ""


def test_a_new_selection_in_every_frame(show, text):
    tab = show(text)
    tab.evaluate(
        """async () => {
            for (const row of [...document.querySelectorAll(".rows > *")]) {
                row.click();
                await new Promise(requestAnimationFrame);
            }
        }"""
    )
    assert pages.selected(tab) == f"node={pages.indices(tab)[-1]}"
    expect(tab.locator("#inspector .histogram svg")).to_have_count(2)


def test_a_narrow_window_and_both_themes(show, text):
    tab = show(text, "#node=99999")
    tab.set_viewport_size({"width": 800, "height": 900})
    expect(tab.locator("#inspector")).to_be_hidden()
    tab.locator("#row-0").click()
    expect(tab.locator("#inspector")).to_be_in_viewport()
    assert not pages.overflows(tab)
    tab.get_by_role("button", name="Close").click()
    expect(tab.locator("#inspector")).to_be_hidden()

    tab.emulate_media(color_scheme="dark")
    expect(tab.locator("header")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    tab.get_by_role("button", name="Light").click()
    expect(tab.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_answer_shows_without_scripts(browser, text, report):
    tab = browser.new_page(java_script_enabled=False)
    tab.set_content(text)
    assert f"End to end {duration(report['end_to_end_us'])}" in tab.inner_text("main")
    tab.close()


def test_making_the_page_needs_no_tvm(cnn_dump):
    code = "import sys; from debugexec import report; report.summarize(sys.argv[1]).html(); print('tvm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, cnn_dump], text=True) == "False\n"


@pytest.mark.usefixtures("browser")
def test_the_screenshot_script(cnn_dump, tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "screenshot.py"
    subprocess.run([sys.executable, script, cnn_dump, "--out", tmp_path / "page.png"], check=True)
    with Image.open(tmp_path / "page.png") as picture:
        assert picture.width == 1400
        assert (229, 134, 43) in [colour for _, colour in picture.convert("RGB").getcolors(1 << 24)]
