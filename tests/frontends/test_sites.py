from debugexec._runtime.relax.sites import SiteCursor
from debugexec._types.build_info import BuildInfo, Site

FIRST, THEN, OTHERWISE, LAST, INNER = (Site("k", (name,)) for name in "abcde")
OTHER = Site("other", ("f",))


def cursor_over(*main):
    return SiteCursor(BuildInfo("", "", "", {"main": main, "inner": (INNER,)}), "main")


def test_it_follows_branches_and_functions_and_ignores_unknown_calls():
    cursor = cursor_over(FIRST, Site(then=(THEN,), otherwise=(OTHERWISE,)), LAST)
    assert [cursor.next("shape_func"), cursor.next("k")] == [None, FIRST]
    cursor.branch(False)
    assert cursor.next("k") == OTHERWISE
    for function, site in [("inner", INNER), ("inner", INNER), ("undescribed", None)]:
        cursor.enter(function)
        assert cursor.next("k") == site
        cursor.leave()
    assert [cursor.next("k"), cursor.next("k")] == [LAST, None]


def test_a_run_that_departs_from_the_description_gets_no_more_sites():
    cursor = cursor_over(FIRST, OTHER, LAST)
    assert [cursor.next("other"), cursor.next("k")] == [None, None]
    cursor = cursor_over(FIRST)
    cursor.branch(True)
    assert cursor.next("k") is None
