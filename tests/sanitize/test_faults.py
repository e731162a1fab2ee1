"""One model holds every planted kernel, so that a fault which hid a later one would fail these tests too."""

import pytest
import tvm
from support.faulty_kernels import Case, each, lookup, side_by_side, through_scratch

from debugexec import sanitize
from debugexec._workflows.sanitize.plain_indices import has_plain_indices

ONE = "T.float32(1)"
HISTOGRAM = each(4, "B[i] = 0") + "\n" + each(50, "B[A[i] % 4] = B[A[i] % 4] + 1", "T.parallel")
CASES = {
    "index_just_past": lookup(3, 0, 5, 1),
    "index_past_a_page": lookup(1024, 4, 0, 5),
    "index_negative": lookup(3, 2, -2),
    "index_far": lookup(256, 40_000, 0),
    "scatter_past": Case(each(5, "B[i] = A[i]") + "\nB[I[1]] = A[0]", (5,), indices=(9, 6)),
    "write_past": Case(each(53, "B[i] = A[i % 50]")),
    "write_before": Case(each(51, "B[i - 1] = A[i % 50]")),
    "copy_past_both": Case(each(52, "B[i] = A[i]")),
    "read_hidden_by_min": Case(each(50, "B[i] = T.min(A[i + 2], A[i])")),
    "overwrites": Case(each(50, "B[i] = A[i]") + f"\nA[7] = A[7] + {ONE}"),
    "unwritten": Case(each(48, "B[i] = A[i]")),
    "unwritten_bytes": Case(each(49, "B[i + 1] = A[i]"), dtype="uint8"),
    "sum_without_start": Case("for i, k in T.grid(5, 10):\n    B[i] = B[i] + A[i * 10 + k]", output=(5,)),
    "min_without_start": Case(each(50, "B[0] = T.min(B[0], A[i])"), output=(1,)),
    "unsigned_min_without_start": Case(each(50, "B[0] = T.min(B[0], A[i])"), output=(1,), dtype="uint8"),
    "overwrites_with_the_same": Case(each(50, "A[i] = T.max(A[i], T.float32(0))\n    B[i] = A[i]")),
    "heap_unwritten": through_scratch(500, 497),
    "heap_overrun": through_scratch(500, 502),
    "stack_unwritten": through_scratch(200, 190),
    "chain": Case("B[0] = A[0]\n" + each(49, "B[i + 1] = B[i] + A[i]", "T.parallel")),
    "histogram": Case(HISTOGRAM, output=(4,), dtype="int32"),
    "into_next_row": Case("for i, j in T.grid(4, 10):\n    B[i, j] = A[i, j + 1]", (5, 10), (4, 10)),
    "padding_into_next_row": Case(
        f"for i, j in T.grid(4, 12):\n    B[i, j] = T.if_then_else(j < 11, A[i, j], {ONE})", (5, 10), (4, 12)
    ),
    "healthy_lookup": lookup(3, 4, 0),
    "healthy_scratch": through_scratch(500, 500),
    "healthy_stack": through_scratch(200, 200),
    "healthy_parallel": Case(each(50, f"B[i] = A[i] + {ONE}", "T.parallel")),
    "healthy_padding": Case(each(50, f"B[i] = T.if_then_else(i > 0, A[i - 1], {ONE})")),
    "healthy_empty": Case(each(0, "B[i] = A[i]"), (0,)),
    "healthy_in_place": Case(each(50, f"B[i] = A[i]\n    A[i] = A[i] + {ONE}"), in_place=True),
}


def index(position, value):
    return {"bad_index": {"argument": 1, "position": [position], "value": value}}


EXPECTED = {
    "index_just_past": [("read_outside", 0, {"distance": 1, **index(1, 5)})],
    "index_past_a_page": [("read_outside", 0, index(2, 5))],
    "index_negative": [("read_outside", 0, {"distance": -6, **index(1, -2)})],
    "index_far": [("read_outside", 0, index(0, 40_000))],
    "scatter_past": [("write_outside", 2, {"distance": 2, **index(1, 6)})],
    "write_past": [("write_outside", 1, {"distance": 1, "farthest": 3, "bad_index": None})],
    "write_before": [("write_outside", 1, {"distance": -1, "farthest": -1})],
    "copy_past_both": [("write_outside", 1, {"distance": 1, "farthest": 2}), ("static_bounds", 0, {})],
    "read_hidden_by_min": [("read_outside", 0, {"distance": 1})],
    "overwrites": [("input_overwritten", 0, {"elements": 1, "first": [7]})],
    "unwritten": [("output_unwritten", 1, {"elements": 2, "first": [48]})],
    "unwritten_bytes": [("output_unwritten", 1, {"elements": 1, "first": [0]})],
    "sum_without_start": [("read_before_write", 1, {"elements": 5})],
    "min_without_start": [("read_before_write", 1, {"elements": 1})],
    "unsigned_min_without_start": [("read_before_write", 1, {"elements": 1})],
    "overwrites_with_the_same": [("input_overwritten", 0, {"elements": 0})],
    "heap_unwritten": [("read_before_write", None, {"elements": 3, "buffer": "the scratch buffer float32[500]"})],
    "heap_overrun": [("write_outside", None, {"distance": 1, "farthest": 2})],
    "stack_unwritten": [("read_before_write", None, {"elements": 10, "buffer": "scratch memory on the stack"})],
    "chain": [("parallel_order", 1, {})],
    "histogram": [("parallel_order", 1, {})],
    "into_next_row": [("static_bounds", 0, {})],
    "padding_into_next_row": [("static_bounds", 0, {})],
}


@pytest.fixture(scope="module")
def report():
    return sanitize(*side_by_side(CASES))


@pytest.mark.parametrize("name", CASES)
def test_each_kernel_gets_the_findings_that_it_deserves(report, name):
    found, expected = [each for each in report.findings if each["kernel"] == name], EXPECTED.get(name, [])
    assert [(each["kind"], each["argument"]) for each in found] == [each[:2] for each in expected]
    for finding, (_, _, fields) in zip(found, expected, strict=True):
        assert {key: finding[key] for key in fields} == fields
        assert finding["index"] == list(CASES).index(name)


def test_every_call_is_counted_and_every_format_says_what_was_found(report):
    document = report.to_dict()
    assert (document["calls"], document["examined"], document["checked_statically"]) == (len(CASES),) * 3
    assert (document["outcome"], document["not_examined"]) == ("faulty", [])
    for text in (report.table(), report.markdown(), report.html()):
        assert "The index 5 is out of range" in " ".join(text.split())
    assert "4 more findings not shown" in report.table()
    assert "on axis 1, the index j + 1 takes the values [1, 10]" in " ".join(report.table(wide=True).split())


def test_a_bare_executable_is_examined_too_and_an_undeclared_write_is_doubted():
    module, inputs = side_by_side({name: CASES[name] for name in ("overwrites", "healthy_in_place", "unwritten")})
    report = sanitize(tvm.compile(module, "llvm"), inputs)
    assert [(each["index"], each["kind"]) for each in report.findings] == [
        (0, "input_overwritten"),
        (2, "output_unwritten"),
    ]
    assert [(each["index"], each["reason"]) for each in report.to_dict()["not_examined"]] == [(1, "maybe_in_place")]


def test_the_run_goes_on_after_each_kind_of_crash():
    cases = {
        "wild": lookup(256, 1, 1 << 50),
        "divides": Case(each(50, "B[i] = T.truncdiv(T.int64(7), I[0])"), indices=(0,), dtype="int64"),
        "asserts": Case("assert I[0] == 0, 'not zero'\n" + each(50, "B[i] = A[i]"), indices=(3,)),
        "unwritten": CASES["unwritten"],
    }
    wild, divides, asserts, last = sanitize(*side_by_side(cases)).findings
    assert (wild["kind"], wild["argument"], wild["bad_index"]["value"]) == ("read_outside", 0, 1 << 50)
    assert (divides["kind"], divides["message"]) == ("crash", "crashes (SIGFPE).")
    assert (asserts["kind"], "not zero" in asserts["message"]) == ("crash", True)
    assert (last["index"], last["kind"]) == (3, "output_unwritten")


@pytest.mark.parametrize(
    ("loops", "access", "is_plain"),
    [
        ("i, j in T.grid(4, n)", "A[i, j]", True),
        ("i, j in T.grid(T.int64(3), n)", "A[T.int64(3), j]", True),
        ("i, j in T.grid(5, n)", "A[i, j]", False),
        ("i, j in T.grid(4, n)", "A[j, i]", False),
        ("i, j in T.grid(4, n)", "A[4, j]", False),
        ("i, j in T.grid(4, n)", "A[-1, j]", False),
        ("i, j in T.grid(4, n)", "A[i, j + 1]", False),
        ("i, j in T.grid(4, n)", "Other[i, j]", False),
        ("i in range(2, 6)", "A[i, 0]", False),
    ],
)
def test_only_a_kernel_that_is_plainly_in_range_is_spared_the_static_checker(loops, access, is_plain):
    assert (
        has_plain_indices(f"def f(A: T.Buffer((4, n), 'int32')):\n    for {loops}:\n        {access} = 0") == is_plain
    )
