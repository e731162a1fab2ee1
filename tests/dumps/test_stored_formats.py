"""Dumps that released versions wrote. The fixtures are never regenerated."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import debugexec
from debugexec._dump import layout

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_present_format_has_a_fixture():
    assert (FIXTURES / f"format-{layout.VERSION}" / "run.json").exists()


def test_format_1_opens_whole():
    dump = debugexec.open_dump(FIXTURES / "format-1")
    x, w = np.array([[1, 2, 3], [-1, -2, 0.5]], "float32"), np.arange(12, dtype="float32").reshape(3, 4) / 8
    left, right = np.split(x @ w, 2, axis=1)
    np.testing.assert_array_equal(dump.input("x"), x)
    np.testing.assert_array_equal(dump.input("constant_0"), w)
    np.testing.assert_array_equal([dump.tensor("split", 0), dump.tensor("split", 1)], [left, right])
    np.testing.assert_allclose(dump.tensor("block_1/log"), [np.log(left[0]), [np.nan] * 2], rtol=1e-6)
    assert dump.tensor(3).dtype == ml_dtypes.bfloat16 and dump.tensor(3).tolist() == right.tolist()
    assert [(node.kernel, node.producers) for node in dump.nodes[1:]] == [
        ("split", (0,)),
        ("tir_log", (1,)),
        ("cast", (1,)),
    ]
    assert debugexec.first_nonfinite(dump).node.index == 2

    summary = debugexec.report.summarize(dump)
    document, first = summary.to_dict(), summary.records()[0]
    assert (document["complete"], document["timing"], document["end_to_end_samples"]) == (True, "graph", 6)
    assert [summary.total_us, summary.end_to_end_us, first["p50_us"]] == pytest.approx([3.2665, 10.9418, 0.986], 1e-4)
    assert (first["samples"], len(first["repeats_us"]), first["flops"], first["bytes"]) == (12, 3, 48, 104)
    assert (dump.conditions.tvm_version, round(dump.conditions.peak.gflops)) == ("0.27.0.post1", 185)
    assert "T.prim_func" in summary.html()
