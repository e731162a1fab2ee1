"""The same script on TVM's debugger and on ours."""

import csv
import inspect
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tvm
from support import classic_builds as builds
from support.classic_builds import FOLDER, GRAPH, QUICK, TRACE, assert_same, loaded, outputs, stock, values
from tvm import relay
from tvm.contrib import graph_executor
from tvm.contrib.debugger import debug_executor as original
from tvm.runtime.profiling import Report

import debugexec
from debugexec import debug_executor, report
from debugexec.errors import DebugExecWarning, InputError

CPU = tvm.cpu()
DATA = values(2, 4)


def both(lib, root):
    sides = {"ours": debug_executor, "theirs": original}
    return [side.create(lib.get_graph_json(), lib.module, CPU, str(root / name)) for name, side in sides.items()]


def from_debug_create(lib, root):
    return debug_executor.GraphModuleDebug(lib["debug_create"]("default", CPU), [CPU], lib.get_graph_json(), root)


@pytest.fixture(params=["create", "debug_create"])
def module(request, tmp_path):
    lib = builds.forked()
    if request.param == "create":
        return debug_executor.create(lib.get_graph_json(), lib, CPU, tmp_path)
    return from_debug_create(lib, tmp_path)


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "forked"])
def test_the_classic_files_equal_the_originals(name, tmp_path):
    lib = builds.forked() if name == "forked" else builds.network(name)
    ours, theirs = both(lib, tmp_path)
    data = values(*theirs.get_input("data").shape)
    constructed = from_debug_create(lib, tmp_path / "constructed")
    for side in (ours, theirs, constructed):
        side.run(data=data, **QUICK)
    expected = loaded(tmp_path / "theirs" / FOLDER)
    assert all(np.isfinite(tensor).all() for tensor in expected.values())

    def document(side, file):
        return json.loads((tmp_path / side / FOLDER / file).read_text())

    def events(side):
        return [{**event, "ts": None} for event in document(side, TRACE)["traceEvents"]]

    for side, debugger in (("ours", ours), ("constructed", constructed)):
        assert_same(loaded(tmp_path / side / FOLDER), expected)
        assert_same({key: value.numpy() for key, value in debugger.debug_datum.get_output_tensors().items()}, expected)
        assert document(side, GRAPH) == document("theirs", GRAPH)
        assert events(side) == events("theirs")
        assert_same(outputs(debugger), outputs(stock(lib, data=data)))

    classic = debugexec.open_dump(tmp_path / "theirs")
    assert [node.index for node in classic.nodes] == [node.index for node in ours.dump.nodes]
    for node in classic.nodes:
        for output in range(len(node.outputs)):
            assert_same([classic.tensor(node.index, output)], [ours.dump.tensor(node.index, output)])
        assert classic.samples(node.index)[0] == pytest.approx(theirs.debug_datum._time_list[node.index][0] * 1e6)

    exported = loaded(debugexec.export_classic(ours.dump, tmp_path / "exported"))
    assert_same(exported, {key: tensor for key, tensor in expected.items() if not re.match(r"p\d+_", key)})


def public_methods(cls):
    return [name for name, _ in inspect.getmembers(cls, inspect.isfunction) if not re.match("_[a-z]", name)]


@pytest.mark.parametrize("name", ["create", *public_methods(original.GraphModuleDebug)])
def test_arguments_and_defaults_are_the_originals(name):
    holders = (
        (original, debug_executor) if name == "create" else (original.GraphModuleDebug, debug_executor.GraphModuleDebug)
    )
    theirs, ours = (inspect.signature(getattr(holder, name)).parameters.values() for holder in holders)
    ours = [parameter for parameter in ours if parameter.kind != parameter.KEYWORD_ONLY]
    assert [(p.name, p.name == "self" or p.kind) for p in ours] == [
        (p.name, p.name == "self" or p.kind) for p in theirs
    ]
    assert all(b.default is b.empty or a.default == b.default for a, b in zip(ours, theirs, strict=True))


def test_queries_answer_as_the_original_does(tmp_path):
    lib = builds.forked()
    ours, theirs = both(lib, tmp_path)

    def answers(m):
        shapes, types = m.get_input_info()
        info = {name: (shapes[name], type(shapes[name]), types[name], type(types[name])) for name in shapes}
        datum = m.debug_datum
        graph = datum.get_graph_nodes(), datum.get_graph_node_shapes(), datum.get_graph_node_dtypes()
        counts = [datum.get_graph_node_output_num(node) for node in graph[0]]
        indices = [m.get_input_index(name) for name in ("data", "p1", "absent")]
        return type(shapes), info, graph, counts, indices, m.get_num_inputs(), m.get_num_outputs()

    assert answers(ours) == answers(theirs)
    for side in (ours, theirs):
        side.load_params(relay.save_param_dict(lib.get_params()))
    assert answers(ours) == answers(theirs)
    assert list(ours.get_input_info()[0]) == ["data"]
    assert ours._dump_path == theirs._dump_path.replace("theirs", "ours")


def test_timing_methods_return_the_originals_shapes(module, tmp_path):
    theirs = both(builds.forked(), tmp_path)[1]
    results = []
    for side in (module, theirs):
        side.set_input("data", DATA)
        each = side.run_individual(2, 3)
        results.append(
            (
                [[type(seconds) for seconds in node] for node in each],
                [(type(r), len(r.results)) for r in (side.run_individual_node(0), side.run_individual_node(3, 2, 4))],
                [(type(r), len(r.results)) for r in (side.benchmark(CPU), side.benchmark(CPU, repeat=2))],
                len(side.benchmark(CPU, end_to_end=True, data=tvm.nd.array(DATA)).results),
            )
        )
        assert each[0] == [0, 0, 0] and min(each[3]) > 0
    assert results[0] == results[1]
    assert_same(outputs(module), outputs(theirs))


def test_the_classic_table_parses_as_the_originals_does(tmp_path):
    tables = []
    for side in both(builds.chain(2, 8), tmp_path):
        side.run(data=values(8), repeat=2)
        lines = side.debug_datum.get_debug_result(sort_by_time=False).split("\n")
        rows = [re.split("  +", line) for line in lines]
        assert float(rows[2][2]) == pytest.approx(np.mean(json.loads(rows[2][7])), abs=2e-3)
        total = re.split("  +", side.debug_datum.get_debug_result().split("\n")[-1])
        tables.append([*rows[:2], *([*row[:2], *row[4:7], row[8]] for row in rows[2:]), total[:2] + total[3:]])
    assert tables[0] == tables[1]


def test_profile_has_the_classic_shapes(module, tmp_path):
    ours, theirs = (side.profile(data=DATA) for side in (module, both(builds.forked(), tmp_path)[1]))
    assert isinstance(ours, report.Report) and ours.to_dict()["timing"] == "graph"

    def words(result):
        return [{str(k): str(v) for k, v in call.items() if isinstance(v, str)} for call in result.calls]

    reloaded = Report.from_json(ours.json())
    assert words(ours) == words(theirs) == words(reloaded)
    assert sum(call["Duration (us)"].microseconds for call in reloaded.calls) == pytest.approx(ours.total_us)
    assert sum(call["Percent"].percent for call in ours.calls) == pytest.approx(100)
    assert ours.device_metrics["cpu0"]["Duration (us)"].microseconds == ours.end_to_end_us
    assert json.loads(ours.json()).keys() == json.loads(theirs.json()).keys()
    rows = [list(csv.DictReader(io.StringIO(result.csv()))) for result in (ours, theirs)]
    assert [(list(row), row["Name"]) for row in rows[0]] == [(list(row), row["Name"]) for row in rows[1]]

    def outline(table):
        header, *lines = table.partition("\nConfiguration")[0].splitlines()
        return re.split("  +", header), sorted(line.split()[0] for line in lines)

    for options in ({}, {"sort": False}, {"aggregate": False}, {"col_sums": False}):
        assert outline(ours.table(**options)) == outline(theirs.table(**options))
    assert str(ours) == ours.table()


def test_profile_joins_calls_of_one_kernel(tmp_path):
    result = debug_executor.create(None, builds.chain(3, 8), CPU, tmp_path).profile(data=values(8))
    counts = [[line.split()[4] for line in result.table(aggregate=on).splitlines() if "fused" in line] for on in (1, 0)]
    assert counts == [["3"], ["1", "1", "1"]]


def test_zero_copy_tensors_stay_connected(module):
    data, result = tvm.nd.array(DATA), tvm.nd.empty((6,))
    module.set_input_zero_copy("data", data)
    module.set_output_zero_copy(0, result)
    for seed, run in ((1, lambda: module.run(**QUICK)), (2, module["run"])):
        data.copyfrom(values(2, 4, seed=seed))
        run()
        assert_same([result.numpy()], outputs(stock(builds.forked(), data=data))[:1])
    module.set_input(data=DATA)
    module.run(**QUICK)
    assert_same([data.numpy(), result.numpy()], [values(2, 4, seed=2), outputs(stock(builds.forked(), data=DATA))[0]])


def test_weights_are_shared_in_both_directions(tmp_path):
    lib = builds.forked()
    names, parent = relay.save_param_dict(lib.get_params()), stock(lib, data=DATA)
    ours, empty = (debug_executor.create(lib.get_graph_json(), lib.lib, CPU, tmp_path) for _ in range(2))
    with pytest.raises(InputError, match="no value for 'p"):
        ours.share_params(empty, names)
    ours.share_params(parent, names)
    parent.run(p0=values(*parent.get_input("p0").shape, seed=3))
    ours.run(data=DATA, **QUICK)
    assert_same(outputs(ours), outputs(parent))
    child = graph_executor.create(lib.get_graph_json(), lib.lib, CPU)
    child.share_params(ours, names)
    child.run(data=DATA)
    assert_same(outputs(child), outputs(parent))


def test_the_executor_and_its_functions_see_the_same_state(module):
    def expected(seed):
        return outputs(stock(builds.forked(), data=values(2, 4, seed=seed)))

    module["set_input"]("data", tvm.nd.array(values(2, 4, seed=1)))
    module["run"]()
    assert_same([module["get_output"](index).numpy() for index in range(3)], expected(1))
    module.module["set_input"]("data", tvm.nd.array(values(2, 4, seed=2)))
    assert module.module.time_evaluator("run", CPU)().mean > 0
    module.debug_get_output(3)
    assert_same(outputs(module), expected(2))
    module.run(data=values(2, 4, seed=3), **QUICK)
    module.debug_get_output(3)
    assert_same([module.module["get_output"](index).numpy() for index in range(3)], expected(3))


def test_out_arguments_and_output_names(module):
    module.run(data=DATA, **QUICK)
    out, last = tvm.nd.empty((2, 4)), module.debug_datum.get_graph_nodes()[-1]["name"]
    assert module.get_input("data", out) is out
    assert_same([out.numpy(), module.get_output(last).numpy()], [DATA, outputs(module)[2]])
    np.testing.assert_allclose(module.get_output(0, tvm.nd.empty((6,))).numpy(), builds.forked_reference(DATA)[0], 1e-5)


@pytest.mark.parametrize("as_built", [True, False])
def test_the_builds_source_weights_are_passed_over(as_built, tmp_path):
    lib = builds.forked()
    module = debug_executor.create(lib.get_graph_json(), lib if as_built else lib.module, CPU, tmp_path)
    with pytest.warns(DebugExecWarning, match="Passed over 'kernel', 'offset'"):
        module.set_input("data", DATA, **builds.source_weights())
    module.run(**QUICK)
    assert_same(outputs(module), outputs(stock(lib, data=DATA)))


def test_the_migration_pages_example_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "migration.md").read_text()
    [example] = re.findall(r"<!-- needs: TVM 0.19 -->\n```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert "fused_nn_softmax" in capsys.readouterr().out


def test_scripts_that_time_a_model_without_inputs_or_pass_it_integers(tmp_path):
    m = debug_executor.create(None, builds.forked(), tvm.cpu(), tmp_path, quiet=True)
    with pytest.warns(DebugExecWarning, match="'data': not set"):
        assert m.benchmark(tvm.cpu(), number=1, repeat=1).mean > 0
        assert any(times[0] > 0 for times in m.run_individual(1))
        assert m.profile().dump.conditions.generated_inputs == ("data",)
    image = np.arange(8, dtype="uint8").reshape(2, 4)
    with pytest.warns(DebugExecWarning, match="converted from uint8"):
        m.run(data=image, **QUICK)
    assert not m.dump.conditions.generated_inputs
    assert_same(outputs(m), outputs(stock(builds.forked(), data=image.astype("float32"))))
