"""Searching, selecting and reading a node, with a keyboard and in a narrow window."""

import pytest
from playwright.sync_api import expect
from support import pages
from support.dumps import write_dump

from debugexec.report import summarize

PARTS = ("attention/self/query", "attention/self/key", "attention/output/dense", "intermediate/dense", "output/dense")
KERNEL = "fused_matmul_add_multiply_tir_erf_add_multiply"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Sixty nodes of a transformer, the first the slowest, and one named as torch names them."""
    layers = [f"/language_model/encoder/layer.{block}/{part}/MatMul" for block in range(12) for part in PARTS]
    nodes = [
        {"name": f"{KERNEL}#{i}", "kernel": KERNEL, "layers": (layer,), "ops": ("MatMul",), "samples": [99.0 - i] * 2}
        for i, layer in enumerate(layers)
    ]
    nodes.append({"layers": ("head.blocks.0.proj.linear",), "ops": ("aten.addmm.default",), "samples": [0.5, 0.5]})
    return summarize(write_dump(tmp_path_factory.mktemp("blocks"), nodes)).html()


def test_what_the_page_shows_can_be_pasted_into_the_search(show, text):
    tab = show(text, "#node=5")
    layer = "/language_model/encoder/layer.1/attention/self/query/MatMul"
    for pasted in (
        *("node 5", "at node 5", "Show node 5", "#node=5", tab.locator("#inspector h3").first.inner_text()),
        *(tab.inner_text("#inspector h2"), f"5  {layer}", f"'{layer}',", f"{layer} +1", "…layer.1/…query/MatMul"),
        *(tab.locator("#row-5 [role=gridcell]").nth(1).inner_text(), f"node 5 '{KERNEL}#5' (layers '{layer}')"),
    ):
        assert pages.search(tab, pasted) == ["5"], pasted
    assert pages.search(tab, "head/blocks.0/proj · addmm") == ["60"]
    assert pages.search(tab, "encoder/layer.*/attention/self/key · MatMul") == [str(i) for i in range(1, 60, 5)]
    assert pages.search(tab, "node 61") == []
    assert len(pages.search(tab, "11")) > 1
    pages.sort_by(tab, "Typical")
    tab.get_by_role("searchbox").press("Enter")
    assert pages.selected(tab) == "node=11"


def test_a_node_chosen_in_a_chart_is_shown_although_the_search_hides_it(show, text):
    tab = show(text)
    found = pages.search(tab, "layer.11/")
    tab.locator(".flow [data-index='2']").click()
    expect(tab.locator("[aria-selected=true]")).to_have_id("row-2")
    expect(tab.get_by_role("status")).to_have_text("5 of 61 nodes, and the selected one")
    tab.keyboard.press("Escape")
    assert [row["#"] for row in pages.table(tab)] == found


def test_a_link_to_a_node_that_is_not_there_selects_no_other(show, text):
    tab = show(text, "#node=61")
    expect(tab.get_by_role("alert")).to_have_text("This page has no node 61.")
    expect(tab.locator("[aria-selected=true]")).to_have_count(0)
    tab.locator("#row-1").click()
    expect(tab.get_by_role("alert")).to_have_count(0)


def test_the_selected_row_stays_above_the_sheet(show, text):
    tab = show(text)
    pages.resize(tab, 700, 700)
    tab.locator("#row-11").evaluate("row => row.scrollIntoView({block: 'end'})")
    tab.locator("#row-11").click()
    for key in ("Shift", "ArrowDown", "PageDown", "End", "Home"):
        tab.keyboard.press(key)
        pages.settle(tab)
        row, sheet = (tab.locator(part).bounding_box() for part in ("[aria-selected=true]", "#inspector"))
        assert 48 <= row["y"] <= sheet["y"] - row["height"], key


@pytest.mark.parametrize("width", [360, 700])
def test_narrow_names_keep_what_tells_them_apart(show, text, width):
    tab = show(text)
    pages.resize(tab, width, 800)
    lines = tab.locator(".rows bdi").evaluate_all(
        "lines => lines.map(line => [line.textContent, line.offsetWidth <= line.parentElement.clientWidth])"
    )
    assert all(fits for _, fits in lines)
    layers, names = ([text for text, _ in lines[start::2]] for start in (0, 1))
    assert len(set(layers)) == len(layers) >= 20
    for index, (layer, name) in enumerate(zip(layers, names, strict=True)):
        assert f"layer.{index // 5}/" in layer
        assert f"#{index}" in name
    assert not pages.overflows(tab)


@pytest.mark.parametrize("width", [700, 1400])
def test_the_details_open_at_their_top_and_give_the_focus_back(show, text, width):
    tab = show(text)
    pages.resize(tab, width, 500)
    grid, details = tab.get_by_role("grid"), tab.locator("#inspector")
    tab.locator("#row-1").click()
    assert details.evaluate("panel => (panel.scrollTop = 200, panel.scrollTop)") > 0
    tab.keyboard.press("ArrowDown")
    assert details.evaluate("panel => panel.scrollTop") == 0
    for keys in (("Tab", "Shift+Tab"), ("Enter", "Escape")):
        for key, focused in zip(keys, (details, grid), strict=True):
            tab.keyboard.press(key)
            expect(focused).to_be_focused()

    link = tab.locator(".ranked").first
    link.press("Enter")
    expect(details).to_be_focused()
    details.locator(".node-link").first.click()
    tab.get_by_role("button", name="Close").click() if width < 1000 else tab.keyboard.press("Escape")
    expect(link).to_be_focused()
