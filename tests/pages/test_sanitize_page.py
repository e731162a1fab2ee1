from support import pages

from debugexec._types import Argument, Node
from debugexec._types.memory_faults import BadIndex, Buffer, Examination, Finding, Survey
from debugexec.report._sanitize import SanitizeReport

ARGS = (Argument("weight", (5, 3), "float32", name="table"), Argument("input", (2,), "int64", name="ids"))
NODE = Node(4, "take", "take", ("<b>Gather</b>",), ("Gather",), ARGS)


def test_the_page_lists_each_finding_and_explains_the_chosen_one(show):
    findings = (
        Finding("crash", detail="crashes"),
        Finding("read_outside", Buffer(0), 1, 3, bad_index=BadIndex(1, (0,), 5)),
    )
    tab = show(SanitizeReport(Survey("model.so", (Examination(NODE, findings),))).html(), "#finding=1")
    assert pages.indices(tab) == [4, 4]
    details = tab.locator("#inspector").inner_text()
    assert "<b>Gather</b>" in details
    assert "reads 1 to 3 elements past the end of argument 0" in details


def test_a_clean_page_says_what_was_left_out(show):
    tab = show(SanitizeReport(Survey("model.so", (Examination(NODE), Examination(NODE, gaps=("opaque",))))).html())
    assert "only 1 of 2 calls were examined" in tab.locator("#summary").inner_text()
