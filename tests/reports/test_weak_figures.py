"""A figure says when it cannot be trusted, and one sample decides nothing."""

from dataclasses import replace

import numpy as np
import pytest
from support.dumps import write_dump

import debugexec
from debugexec import report
from debugexec._dump.dump import changed, contents
from debugexec.errors import DumpError

STEADY = {"name": "steady", "layers": ("/a/MatMul",), "samples": [1000.0] * 10}
PAUSED = {"name": "paused", "layers": ("/b/Relu",), "samples": [100.0] * 9 + [90_000.0]}


def with_timing(folder, **fields):
    dump = debugexec.open_dump(folder)
    return changed(dump, timing=replace(contents(dump).timing, **fields))


def headline(dump):
    return " ".join(report.summarize(dump).table().partition("\n\n")[0].split())


@pytest.mark.parametrize("samples", [PAUSED["samples"], [90_000.0, 100.0]], ids=["of ten", "of two"])
def test_one_outlier_chooses_neither_the_slowest_nor_the_order(tmp_path, samples):
    dump = write_dump(tmp_path, [{**PAUSED, "samples": samples}, STEADY])
    assert "Slowest: node 1 /a/MatMul" in headline(dump)
    assert "Slow outliers make up" in headline(dump)
    for by, key, first in (("node", "name", "steady"), ("kernel", "kernel", "kernel1"), ("layer", "layer", "a")):
        assert report.summarize(dump, by=by, sort="time").records()[0][key] == first
        assert [row[key] for row in report.summarize(dump, by=by, top=1).records()] == [first]
    assert report.summarize(dump).to_dict()["nodes"][0]["mean_us"] == pytest.approx(np.mean(samples))


def test_a_steady_run_has_no_caveat(tmp_path):
    dump = with_timing(write_dump(tmp_path, [STEADY], end_to_end=[1000.0] * 5), cpu_share=0.97)
    assert report.summarize(dump).to_dict()["caveats"] == []
    assert "sample" not in headline(dump)


def test_a_busy_machine_is_said_in_the_headline_also_of_pooled_runs(tmp_path):
    idle, busy = (with_timing(write_dump(tmp_path, [STEADY]), cpu_share=share) for share in (1.0, 0.26))
    for dumps in (busy, [busy, idle]):
        assert "The machine was busy: timing got 26% of a processor" in headline(dumps)


def test_a_large_negative_gap_is_flagged(tmp_path):
    assert "add up to 1.6 times the end-to-end" in headline(write_dump(tmp_path, [STEADY], end_to_end=[625.0] * 5))
    assert "add up to" not in headline(write_dump(tmp_path, [STEADY], end_to_end=[950.0] * 5))


def test_single_samples_are_marked(tmp_path):
    folder = write_dump(tmp_path, [{"samples": [40.0]}, STEADY], end_to_end=[2100.0])
    nodes = contents(debugexec.open_dump(folder)).node_timings
    dump = with_timing(folder, nodes={**nodes, 0: replace(nodes[0], once=True)})
    assert "end-to-end time is a single sample" in headline(dump)
    assert "1 node could not be repeated" in headline(dump)
    assert [row["sample_kind"] for row in report.summarize(dump).records()] == ["single call", "calls"]


@pytest.mark.parametrize(
    ("kind", "node", "whole_us"),
    [("outside-kernels", {}, 9000.0), ("layout", {"kernel": "transpose"}, 1000.0)],
)
def test_no_advice_from_one_sample(tmp_path, kind, node, whole_us):
    def kinds(count):
        dump = write_dump(tmp_path, [{**node, "samples": [1000.0] * count}], end_to_end=[whole_us] * count)
        return [item["kind"] for item in report.summarize(dump).to_dict()["advice"]]

    assert (kinds(1), kinds(5)) == ([], [kind])


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"model_sha256": "b" * 64}, "model"),
        ({"inputs": {"x": np.ones(9, "float32")}}, "shapes"),
        ({"tvm_version": "0.26.0"}, "tvm_version"),
        ({"entry": "decode"}, "entry"),
    ],
)
def test_unlike_runs_are_not_pooled(tmp_path, other, named):
    same = {"model_sha256": "a" * 64, "inputs": {"x": np.ones(3, "float32")}, "tvm_version": "0.27.0", "entry": "main"}
    write_dump(tmp_path, [STEADY], **same)
    write_dump(tmp_path, [STEADY], **same | {"inputs": {"x": np.zeros(3, "float32")}})
    assert report.summarize(tmp_path, all_runs=True).records()[0]["samples"] == 20
    write_dump(tmp_path, [STEADY], **same | other)
    with pytest.raises(DumpError, match=f"differ in {named}"):
        report.summarize(tmp_path, all_runs=True)
