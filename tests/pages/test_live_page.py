"""The page of a live run."""

from support import pages
from support.live_dumps import Calls, chat, node, write_live

from debugexec._types import Failure, Node
from debugexec._types.live import Finding, Watch
from debugexec.report import summarize


def heights(chart):
    return chart.locator(".rank0 circle").evaluate_all("dots => dots.map(dot => -dot.cy.baseVal.value)")


def test_the_cost_of_context_is_a_curve(show, tmp_path):
    nan = Finding("decode", 37, 4, "matmul", ("layers.1.mlp/MatMul",))
    tab = show(summarize(chat(tmp_path, every=2, watch=Watch(nan))).html())
    assert "First NaN: call 37 of 'decode'" in tab.locator("#summary .banner").inner_text()
    assert tab.locator(".entries tbody th").all_inner_texts() == ["decode", "prefill"]
    assert pages.terms(tab, "#summary")["Outside the model"] == "1.23 ms"
    step, layers, by_length, _ = tab.locator("#growth .chart").all()
    assert len(heights(step)) == 20
    for rising in map(heights, (step, layers, by_length)):
        assert rising == sorted(set(rising))
    assert tab.locator(".series-key .legend").first.inner_text().strip() == "layers.*/attn"
    step.hover(position={"x": 47, "y": 100})
    assert tab.locator("#tooltip").inner_text().split("\n") == ["Near call 2 · median of 3 calls", "109 µs"]
    assert len(set(heights(tab.locator("#inspector .chart").first))) == 1  # the NaN's layer does not grow
    tab.evaluate("location.hash = 'node=1'")
    tab.locator("#inspector").get_by_text("With these it takes 94.5 µs").wait_for()
    tab.set_viewport_size({"width": 390, "height": 800})
    pages.settle(tab)
    assert not pages.overflows(tab)


def test_runs_with_little_to_show(show, tmp_path):
    assert "Nothing was measured" in show(summarize(write_live(tmp_path, [])).html()).inner_text("main")
    failure = Failure("It crashed.", Node(0, "other", "other"))
    folder = write_live(tmp_path, [Calls("<b>f", [node("add")], [[5]])], failed={"g": 1}, failure=failure)
    tab = show(summarize(folder).html())
    assert "INCOMPLETE" in tab.locator("#summary .banner").inner_text()
    assert tab.locator("#summary .banner button").count() == 0  # node 0 of this entry is not the one that failed
    assert "One call of <b>f" in tab.inner_text("#route")
    assert "No call of g was recorded" in show(summarize(folder, entry="g").html()).inner_text("#route")
