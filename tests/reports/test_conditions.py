"""Which conditions bear on pooling, diff, compare and opperf."""

import pytest
from support.dumps import write_dump

import debugexec
from debugexec import report
from debugexec._analysis.conditions import Use, differences
from debugexec.errors import DumpError


def test_diff_names_what_pooling_sums_up(tmp_path):
    a = write_dump(tmp_path / "a", [{}], device="cpu:0", processor="Old", tvm_version="1")
    b = write_dump(tmp_path / "b", [{}], device="cpu:0", processor="New", remote="board:9090")
    found = debugexec.diff(a, b).to_dict()["differing_conditions"]
    assert [tuple(each.values()) for each in found] == [
        ("remote", "none", "board:9090"),
        ("processor", "Old", "New"),
        ("tvm_version", "1", "unknown"),
    ]
    with pytest.raises(DumpError, match="differ in device, tvm_version, so"):
        report.summarize([a, b])


def test_only_compare_overlooks_an_unknown_condition():
    a, b = {"threads": 2, "device": "cpu:0"}, {"threads": None, "device": "cpu:1"}
    assert [each.name for each in differences(Use.COMPARE, a, b)] == ["device"]
    assert [each.name for each in differences(Use.OPPERF, a, b)] == ["device", "threads"]


def test_a_target_is_shortened_unless_that_hides_the_difference():
    plain, tuned, unrolled = '{"kind": "llvm"}', '{"kind": "llvm", "mcpu": "znver4"}', '{"kind": "llvm", "unroll": 4}'
    shown = [differences(Use.COMPARE, {"target": plain}, {"target": other})[0].shown for other in (tuned, unrolled)]
    assert shown == [("llvm", "llvm -mcpu=znver4"), (plain, unrolled)]
