"""`compare` on real builds in real processes. Its verdicts are asserted only for factors that no noise explains."""

import importlib

import numpy as np
import onnx
import pytest
import tvm
from support import onnx_models, relax_models, rpc
from support.cli import cli
from support.graphs import Graph, kernels
from support.onnx_models import node
from tvm import relax

import debugexec
from debugexec._session.model_source import ModelSource
from debugexec._workflows.compare import job as workflow
from debugexec._workflows.compare.pair import Pairs, Side
from debugexec.errors import InputError, KernelError

pytestmark = pytest.mark.filterwarnings("ignore:No --inputs given")


def probed(rows):
    """Only the probe's work depends on `rows`."""
    nodes = [node("MatMul", ["x", "w"], "/main/MatMul", ["y"]), node("MatMul", ["p", "x"], "/probe/MatMul", ["z"])]
    return onnx_models.make_model(
        nodes, {"x": (32, 64)}, ["y", "z"], onnx_models.seeded_weights(w=(64, 64), p=(rows, 32))
    )


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name, rows in (("quick", 8), ("slow", 512)):
        debugexec.save(*debugexec.build(probed(rows)), folder / f"{name}.so")
    return folder / "quick.so", folder / "slow.so"


@pytest.fixture
def two_pairs(monkeypatch):
    """For tests of the plumbing, as every pair is two starts of TVM."""
    importlib.import_module("debugexec._cli.commands.compare")  # or it would keep the patched value as its default
    monkeypatch.setattr(workflow, "LEAST_PAIRS", 2)
    return {"pairs": 2, "max_pairs": 2, "seconds": 0.01}


def test_the_command_fails_on_a_slower_kernel_and_leaves_nothing(libraries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = cli("compare", *libraries, "--format", "json", "--seconds", 0.02, "--min-effect", "100%", status=1)
    document = result.json()
    worst = document["regressions"][0]
    assert worst["layers"] == ["/probe/MatMul"]
    assert 2 < worst["low"] < worst["ratio"] < worst["high"]
    assert ["/main/MatMul"] not in [row["layers"] for row in document["regressions"]]
    assert (document["pairs"], document["compared"], document["b"]["timing"]) == (10, 2, "graph")
    assert result.err.count("seeded values were made up") == 1
    assert not list(tmp_path.iterdir())


def test_a_source_model_against_a_build_in_memory(tmp_path, two_pairs):
    onnx.save(onnx_models.small_cnn(), tmp_path / "model.onnx")
    unfused = debugexec.build(tmp_path / "model.onnx", fuse=False)
    result = debugexec.compare(tmp_path / "model.onnx", unfused, inputs=onnx_models.small_cnn_inputs(), **two_pairs)
    stem = result.records()[0]
    assert (stem["name"], stem["layers"]) == ("conv2d + add + relu", ["/stem/Conv", "/stem/Relu"])
    assert result.to_dict()["only_in_b"] == []


def test_graph_json_with_a_library_for_each_side(tmp_path, two_pairs):
    for side, kernel_names in (("a", ["add_one"]), ("b", ["add_one", "twice"])):
        graph = Graph(64)
        last = graph.input("x")
        for name in kernel_names:
            last = graph.call(name, last, name=name)
        (tmp_path / f"{side}.json").write_text(graph.json(last))
        kernels(64).export_library(str(tmp_path / f"{side}.so"))
    files = [tmp_path / "a.json", tmp_path / "b.json", "--lib-a", tmp_path / "a.so", "--lib-b", tmp_path / "b.so"]
    quick = ["--pairs", 2, "--max-pairs", 2, "--seconds", 0.01, "--min-effect-us", 1e9]
    text = cli("compare", *files, *quick, "--format", "markdown").out
    assert "add_one" in text
    assert "Only in B" in text
    assert "'twice'" in text


def test_over_rpc(libraries, two_pairs):
    with rpc.server() as server:
        document = debugexec.compare(*libraries, rpc=server.address, **two_pairs).to_dict()
    assert (document["a"]["remote"], document["a"]["timing"]) == (server.address, "isolated")
    assert {row["layers"][0]: row["ratio"] for row in document["nodes"]}["/probe/MatMul"] > 4


def test_an_operator_that_needs_all_of_tvm(tmp_path):
    x = relax_models.var("x", (64,))
    lib = relax_models.unfused(relax_models.module([x], lambda _, x: relax.op.unique(relax.op.add(x, x))))
    lib.export_library(str(path := tmp_path / "unique.so"))
    (times,) = Pairs().run([Side("A", ModelSource.parse(path), (), None, 0.01, 60, None, path.parent)])
    assert any("unique" in each.name for each in times.nodes)


def test_a_crash_names_the_side_and_the_node(libraries, tmp_path):
    x, y = relax_models.var("x", (8,), "int32"), relax_models.var("y", (8,), "int32")
    safe, fatal = (
        tvm.compile(relax_models.module([x, y], lambda _, x, y, op=op: op(x, y)), "llvm")
        for op in (relax.op.add, relax.op.divide)
    )
    with pytest.raises(KernelError, match=r"B: The run crashed \(SIGFPE\) in node 0 'divide'"):
        debugexec.compare(safe, fatal, inputs={"x": np.ones(8, "int32"), "y": np.zeros(8, "int32")})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--pairs", 9], "from 10"),
        (["--max-pairs", 5], "at least pairs"),
        (["--min-effect", 5], "write 5%"),
        (["--min-effect", "nan"], "min_effect must be"),
        (["--seconds", -1], "seconds must be"),
        (["--schedule", "reorder"], "compiled already"),
        (["--key", "board"], "--tracker"),
        (["--inputs", "absent.npz"], "absent.npz does not exist"),
    ],
)
def test_bad_options(libraries, words, message):
    assert message in cli("compare", *libraries, *words, status=2).err


def test_bad_models(libraries):
    for model, message in ((3, "B is a int"), ("absent.so", "does not exist"), ((1, 2, 3, 4), "must be a path")):
        with pytest.raises(InputError, match=message):
            debugexec.compare(libraries[0], model)
