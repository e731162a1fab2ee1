import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import onnx_models, traces
from support.dumps import write_dump

import debugexec
from debugexec import graph_executor, report
from debugexec._dump.dump import changed, contents
from debugexec._types.timing import Span
from debugexec.errors import DumpError
from debugexec.report import _trace

NODES = [
    {"layers": ("/enc/layer.0/attn/MatMul",), "samples": [1.0, 3.0]},
    {"layers": ("/enc/layer.0/ffn/MatMul",), "samples": [2.0, 4.0], "flops": 8.0},
    {"samples": [0.5, 0.5], "name": '"</script>\n層'},
    {"layers": ("/enc/Add",), "samples": [4.0, 6.0]},
]


def trace_of(root, starts=(), **options):
    dump = debugexec.open_dump(write_dump(root, NODES, **options))
    dump = changed(dump, timing=replace(contents(dump).timing, pass_starts_us=starts))
    return report.summarize(dump).trace()


def test_measured_passes_keep_their_real_times(tmp_path):
    text = trace_of(tmp_path, starts=(0.0, 20.0))
    assert traces.title_of(text) == "Measured: all 2 passes"
    assert [(each.name, each.start, each.end, each.parents) for each in traces.node_slices(text)[4:]] == [
        ("node0", 20_000, 23_000, ["pass 2", "enc", "layer.0", "attn"]),
        ("node1", 23_000, 27_000, ["pass 2", "enc", "layer.0", "ffn"]),
        ('"</script>\n層', 27_000, 27_500, ["pass 2"]),
        ("node3", 27_500, 33_500, ["pass 2", "enc"]),
    ]
    assert [(each.start, each.end) for each in traces.slices_of(text) if each.name == "layer.0"] == [
        (0, 3000),
        (20_000, 27_000),
    ]
    assert traces.node_slices(text)[1].args == {
        "index": 1,
        "kernel": "kernel1",
        "layers": ["/enc/layer.0/ffn/MatMul"],
        "inputs": "float32[2]",
        "outputs": "float32[2]",
        "flops": 8.0,
    }
    memory = [(event["ts"], event["args"]["bytes"]) for event in json.loads(text)["traceEvents"] if event["ph"] == "C"]
    assert memory[:5] == [(0, 8), (1, 16), (3, 16), (3.5, 16), (7.5, 0)]


@pytest.mark.parametrize(("mode", "words"), [("isolated", "timed alone"), ("graph", "over all passes")])
def test_means_are_labelled_as_put_together(tmp_path, mode, words):
    text = trace_of(tmp_path, mode=mode)
    assert traces.title_of(text).startswith("Put together")
    assert words in traces.title_of(text)
    assert [each.end for each in traces.node_slices(text)] == [2000, 5000, 5500, 10_500]


def test_a_real_profile_shows_a_bounded_number_of_passes(tmp_path):
    module = graph_executor.create(*debugexec.build(onnx_models.small_cnn()), dump_root=tmp_path)
    text = module.profile(number=30, min_repeat_ms=0, **onnx_models.small_cnn_inputs()).trace()
    dump, nodes = module.dump, traces.node_slices(text)
    assert traces.title_of(text) == "Measured: the first 20 of 30 passes"
    assert [each.name for each in nodes] == [node.name for node in dump.nodes] * 20
    first = nodes[:: len(dump.nodes)]
    np.testing.assert_allclose([(each.end - each.start) / 1e3 for each in first], dump.samples(0)[:20], atol=0.002)
    np.testing.assert_allclose(
        [each.start / 1e3 for each in first], contents(dump).timing.pass_starts_us[:20], atol=0.002
    )


def test_no_timing_or_an_impossible_span_is_an_error(tmp_path):
    dump = debugexec.open_dump(write_dump(tmp_path, NODES))
    dump = changed(dump, timing=None)
    with pytest.raises(DumpError, match="no timing"):
        report.summarize(dump).trace()
    dump = changed(dump, spans=(Span("load", 5, -1),))
    with pytest.raises(DumpError, match="impossible time"):
        report.summarize(dump).trace()


@settings(max_examples=100)
@given(st.integers(0, 10**13), st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=12))
def test_any_spans_nest_to_the_nanosecond(origin, intervals):
    spans = [_trace.Slice("span", "span", origin + start, origin + start + length) for start, length in intervals]
    found = traces.slices_of(_trace.document("", spans, [], {}))
    assert sorted((each.start - origin, each.end - each.start) for each in found) == sorted(intervals)
