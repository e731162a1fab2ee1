import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dumps import write_dump

import debugexec
from debugexec import report
from debugexec._analysis.statistics import describe_each
from debugexec.errors import DumpError, InputError


@given(st.lists(st.lists(st.floats(0, 1e9), min_size=1, max_size=30), min_size=1, max_size=6))
def test_distributions_equal_numpys(series):
    arrays = [np.array(samples) for samples in series]
    for samples, array, found in zip(series, arrays, describe_each(arrays), strict=True):
        spread = np.std(samples, ddof=1) if len(samples) > 1 else 0
        expected = [len(samples), np.mean(samples), min(samples), max(samples), spread]
        assert list(found) == pytest.approx([*expected, *np.percentile(samples, [50, 90, 99])], abs=1e-6)
        assert array.tolist() == samples


@pytest.fixture
def run(tmp_path):
    nodes = [
        {"kernel": "add", "samples": [1] * 30, "layers": ("/enc/layer.0/fc/Add",), "ops": ("Add",)},
        {
            "kernel": "mm",
            "samples": range(1, 31),
            "layers": ("/enc/Cast", "/enc/layer.0/fc/MatMul"),
            "ops": ("Cast", "MatMul"),
        },
        {"kernel": "mm", "samples": [20] * 30, "layers": ("enc.layer.1.fc/addmm",), "ops": ("addmm.default",)},
        {"kernel": "out", "samples": [3.5] * 30},
    ]
    return write_dump(tmp_path, nodes, repeat=3, end_to_end=[48, 52])


def test_the_document(run):
    document = report.summarize(run).to_dict()
    assert (document["total_us"], document["end_to_end_us"], document["gap_us"]) == (40, 50, 10)
    node = document["nodes"][1]
    assert (node["samples"], node["repeats_us"], node["share_percent"]) == (30, [5.5, 15.5, 25.5], 38.75)
    assert [node[key] for key in ("p50_us", "p90_us", "p99_us")] == pytest.approx([15.5, 27.1, 29.71])
    assert node["unsupported_percentiles"] == ["p99"]


@pytest.mark.parametrize(
    ("view", "indices"),
    [({}, [0, 1, 2, 3]), ({"top": 2}, [1, 2]), ({"sort": "time"}, [2, 1, 3, 0]), ({"sort": "p99", "top": 1}, [1])],
)
def test_sorting_and_top(run, view, indices):
    assert [row["index"] for row in report.summarize(run, **view).records()] == indices


def test_by_kernel(run):
    rows = report.summarize(run, by="kernel", sort="time").records()
    assert [(r["kernel"], r["nodes"], r["total_us"], r["samples"]) for r in rows] == [
        ("mm", 2, 35.5, 60),
        ("out", 1, 3.5, 30),
        ("add", 1, 1, 30),
    ]


def test_by_layer(run):
    def totals(**view):
        return [(row["layer"], row["total_us"]) for row in report.summarize(run, by="layer", **view).records()]

    assert totals() == [("enc", 36.5), ("enc/layer.1/fc", 20), ("enc/layer.0/fc", 16.5), ("(layer unknown)", 3.5)]
    assert totals(fold=True) == [("enc/layer.*/fc", 36.5), ("(layer unknown)", 3.5)]


@pytest.mark.parametrize("view", [{"by": "op"}, {"top": 0}, {"fold": True}, {"by": "layer", "sort": "p99"}])
def test_views_that_make_no_sense(run, view):
    with pytest.raises(InputError):
        report.summarize(run, **view)


def test_pooling_runs(tmp_path):
    for samples in ([1, 2], [3, 10]):
        write_dump(tmp_path, [{"samples": samples}], end_to_end=samples)
    assert report.summarize(tmp_path).total_us == 6.5
    pooled = report.summarize(tmp_path, all_runs=True).to_dict()
    assert (pooled["runs"], pooled["total_us"], pooled["end_to_end_us"], pooled["nodes"][0]["p50_us"]) == (2, 4, 4, 2.5)
    write_dump(tmp_path, [{"samples": [1]}], threads=4)
    with pytest.raises(DumpError, match="differ in threads"):
        report.summarize(tmp_path, all_runs=True)


def chain_of(tmp_path, *numbers, given=1.0):
    nodes = [{"value": np.array([1, number], "float32")} for number in numbers]
    return write_dump(tmp_path, nodes, inputs={"x": np.array([given], "float32")})


def test_the_first_nonfinite_is_the_node_that_made_it(tmp_path):
    run = chain_of(tmp_path, 1, -np.inf, -np.inf, np.nan, np.nan)
    assert debugexec.first_nonfinite(run).node.index == 1
    assert debugexec.first_nonfinite(run, nan_only=True).node.index == 3
    table = report.summarize(run).table()
    assert table.startswith("First NaN or Inf: node 1 'node1' (layers unknown) made 1 Inf.\nFirst NaN: node 3")
    assert debugexec.first_nonfinite(chain_of(tmp_path, 1, 2)) is None


def test_a_nan_that_came_in_is_not_blamed_on_a_node(tmp_path):
    found = debugexec.first_nonfinite(chain_of(tmp_path, np.nan, np.nan, given=np.nan))
    assert (found.node, found.input) == (None, "x")
