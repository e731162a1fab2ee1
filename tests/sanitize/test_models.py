"""The forms that a model may come in, and what is said of calls that cannot be examined."""

import signal

import numpy as np
import onnx
import pytest
import tvm
from support import graphs, onnx_models, relax_models, stateful_models
from support.cli import cli
from support.faulty_kernels import Case, each, side_by_side
from tvm import relax

from debugexec import sanitize
from debugexec._process.supervisor import crash_message
from debugexec.errors import InputError


def test_a_gather_one_past_the_end_is_named_with_its_layer_and_index(tmp_path):
    onnx.save(onnx_models.embedding(vocabulary=100), tmp_path / "model.onnx")
    cli("build", tmp_path / "model.onnx", "--out", tmp_path / "model.so")
    np.savez(tmp_path / "bad.npz", ids=np.array([[3, 100, 99]]))
    found = cli(
        "sanitize", tmp_path / "model.so", "--inputs", tmp_path / "bad.npz", "--format", "json", status=1
    ).json()
    (finding,) = found["findings"]
    assert (finding["kind"], finding["distance"]) == ("read_outside", 1)
    assert "/embed/Gather" in finding["layers"]
    assert "float32[100,8]" in finding["buffer"]
    assert (finding["bad_index"]["position"], finding["bad_index"]["value"]) == ([0, 1], 100)
    assert found["examined"] == found["checked_statically"] == found["calls"] > 1


def test_a_crash_elsewhere_points_here():
    assert "`debugexec sanitize`" in crash_message(-signal.SIGSEGV, "in node 1")
    assert "sanitize" not in crash_message(-signal.SIGILL, "in node 1")


def test_a_healthy_source_file_is_quiet_and_made_up_inputs_are_said(tmp_path):
    onnx.save(onnx_models.small_cnn(), tmp_path / "model.onnx")
    text = cli("sanitize", tmp_path / "model.onnx", "--schedule", "parallel").out
    assert text.startswith("No memory fault found in")
    assert "were made up" in text


def test_graph_json_may_have_views_and_outputs_in_their_inputs_storage(tmp_path):
    graph = graphs.Graph(4, 5)
    doubled = graph.call("twice", graph.input("x"), storage=1)
    view = graph.call("__nop", doubled, storage=1)
    graph.call("flat_add", graph.call("add_one", view, storage=1), view)
    (tmp_path / "graph.json").write_text(graph.json())
    graphs.kernels(4, 5).export_library(str(tmp_path / "lib.so"))
    found = cli("sanitize", tmp_path / "graph.json", "--lib", tmp_path / "lib.so", "--format", "json").json()
    assert (found["outcome"], found["calls"], found["examined"]) == ("clean", 3, 3)


def test_later_kernels_get_real_values_and_a_cache_is_advanced_once():
    """The row that is looked up is the cache's length plus x, so it is out of range by a known amount."""

    def body(builder, x, table):
        no_rows = (getattr(relax, "prim_value", None) or relax.PrimValue)(0)
        cache = stateful_models.on_cache(builder, "create", x, relax.ShapeExpr([8, 4]), no_rows)
        grown = stateful_models.on_cache(builder, "append", cache, builder.emit(relax.op.add(x, x)))
        rows = stateful_models.on_cache(builder, "view", grown, gives=relax.TensorType(ndim=2, dtype="float32"))
        rows = builder.match_cast(rows, relax.TensorType((tvm.tirx.Var("n", "int64"), 4), "float32"))
        total = builder.emit(relax.op.astype(builder.emit(relax.op.sum(rows, axis=0)), "int64"))
        return builder.emit(relax.op.take(table, total, axis=0))

    module = relax_models.module([relax_models.var("x", (1, 4)), relax_models.var("table", (5, 16))], body)
    inputs = {"x": tvm.runtime.tensor(np.array([[0, 1, 3, 2]], "float32")), "table": np.ones((5, 16), "float32")}
    report = sanitize(module, inputs, schedule=lambda module: module)
    assert [each["bad_index"]["value"] for each in report.findings] == [6]
    assert [each["reason"] for each in report.to_dict()["not_examined"]] == ["external", "opaque", "opaque"]
    assert "Not examined, 2 calls" in report.table()


def test_a_concat_with_a_symbolic_or_an_empty_part_is_healthy():
    def body(builder, past, new, empty):
        return [builder.emit(relax.op.concat([first, new], axis=1)) for first in (past, empty)]

    lengths = {"past": tvm.tirx.Var("n", "int64"), "new": 2, "empty": 0}
    module = relax_models.module([relax_models.var(name, (4, length)) for name, length in lengths.items()], body)
    inputs = {name: np.ones((4, length), "float32") for name, length in {**lengths, "past": 3}.items()}
    found = sanitize(module, inputs).to_dict()
    assert (found["findings"], found["checked_statically"]) == ([], 2)


def test_nothing_examined_is_no_pass(tmp_path):
    module = relax_models.module([relax_models.var("x", (4,))], lambda builder, x: x)
    tvm.compile(module, "llvm").export_library(str(tmp_path / "model.so"))
    assert cli("sanitize", tmp_path / "model.so", status=2).out.startswith("Inconclusive")


def test_a_kernel_that_runs_away_is_stopped_and_its_buffer_named():
    module, inputs = side_by_side({"endless": Case(each("I[0]", "B[i] = A[0]"), indices=(1 << 40,))})
    (finding,) = sanitize(module, inputs).findings
    assert (finding["kind"], finding["argument"], finding["bad_index"]["value"]) == ("write_outside", 2, 1 << 40)


def test_what_it_cannot_run_is_refused_before_any_build(monkeypatch):
    module = relax_models.chain(1, (4,))
    for elsewhere in ({"device": "cuda"}, {"device": tvm.cuda()}, {"target": "cuda"}):
        with pytest.raises(InputError, match="only on the local CPU"):
            sanitize(module, **elsewhere)
    with pytest.raises(InputError, match=r"'x' is a .* cannot be copied"):
        sanitize(module, {"x": stateful_models.new_cache()})
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with pytest.raises(InputError, match="needs 64-bit Linux"):
        sanitize(module)
