"""The classic methods on today's TVM."""

import json

import numpy as np
import pytest
import tvm
from support import graphs, onnx_models
from support.classic_folders import params_file

import debugexec
from debugexec import debug_executor, report
from debugexec.errors import DumpError, InputError

QUICK = {"number": 1, "min_repeat_ms": 0}
X, W = graphs.values(2, 3), graphs.values(2, 3, seed=1)


def weighted(root, **options):
    graph = graphs.Graph(2, 3)
    graph.call("add", graph.call("twice", graph.input("x")), graph.input("p0"))
    return debug_executor.create(graph.json(), graphs.kernels(2, 3), tvm.cpu(), root, **options)


def test_debug_datum_and_the_classic_files_of_a_graph(tmp_path):
    module = weighted(tmp_path, classic_files=True)
    assert [node["op"] for node in module.debug_datum.get_graph_nodes()] == ["param", "twice", "param", "add"]
    with pytest.raises(DumpError, match="no dump yet"):
        module.debug_datum.get_output_tensors()
    module.run(x=X, p0=W, **QUICK)
    found = module.debug_datum.get_output_tensors()
    assert next(iter(found)) == "x____topo-index:0____output-num:0"
    assert np.array_equal([tensor.numpy() for tensor in found.values()], [X, X * 2, W, X * 2 + W])
    assert np.array_equal(debugexec.open_dump(module._dump_path).input("p0"), W)
    assert [node.index for node in debugexec.open_dump(debugexec.export_classic(module.dump, tmp_path)).nodes] == [1, 3]


def test_only_the_tensors_asked_for_reach_the_classic_files(tmp_path):
    module = weighted(tmp_path, classic_files=True, tensors="add")
    module.run(x=X, p0=W, **QUICK)
    dump = debugexec.open_dump(module._dump_path)
    assert [record["stored"] for record in dump.records()] == [False, True]
    with pytest.raises(InputError, match="no input 'p0'"):
        dump.input("p0")


def test_a_relax_model_has_the_classic_results_too(tmp_path, capsys):
    module = debug_executor.create(*debugexec.build(onnx_models.branching()), tvm.cpu(), tmp_path)
    shapes, types = module.get_input_info()
    result = module.profile(**{name: np.ones(shape, types[name]) for name, shape in shapes.items()}, **QUICK)
    nodes, datum = module.dump.nodes, module.debug_datum
    assert isinstance(result, report.Report) and json.loads(result.json())["timing"] == "graph"
    assert [call["Name"] for call in result.calls] == [node.kernel for node in nodes]
    assert sum(call["Duration (us)"].microseconds for call in result.calls) == pytest.approx(result.total_us)
    assert [node["op"] for node in datum.get_graph_nodes() if node["op"] != "param"] == [node.kernel for node in nodes]
    assert np.array_equal(list(datum.get_output_tensors().values())[-1].numpy(), module.dump.tensor(nodes[-1].index))
    datum.display_debug_result()
    assert len(capsys.readouterr().out.splitlines()) == len(nodes) + 3
    assert [path.name for path in tmp_path.iterdir()] == ["run-0001"]


def test_zero_copy_sharing_and_functions_by_name(tmp_path):
    parent, module = weighted(tmp_path), weighted(tmp_path)
    data, result = tvm.runtime.tensor(X), tvm.runtime.empty((2, 3))
    parent["load_params"](params_file({"p0": W}))
    module.share_params(parent, params_file({"p0": W}))
    module.set_input_zero_copy(x=data)
    module.set_output_zero_copy(0, result)
    module["run"]()
    assert np.array_equal(result.numpy(), X * 2 + W)
    data.copyfrom(W)
    parent.set_input(p0=X)
    module.run(**QUICK)
    assert np.array_equal(result.numpy(), W * 2 + X)


def test_there_is_no_executor_to_hand_out(tmp_path):
    module = weighted(tmp_path)
    assert not hasattr(module, "module")
    with pytest.raises(InputError, match="no graph executor"):
        module["run_from_inputs"]
