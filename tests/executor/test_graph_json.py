"""Classic graph JSON on today's TVM, and the module's own methods."""

import json
import signal

import numpy as np
import pytest
import tvm
from support.graphs import Graph, chain, kernels, set_hook, values

import debugexec
from debugexec import graph_executor
from debugexec.errors import DebugExecWarning, DumpError, InputError, KernelError

X = values(2, 3)


@pytest.fixture
def create(tmp_path):
    def made(graph, **options):
        text = graph if isinstance(graph, (str, bytes)) else graph.json()
        options = {"number": 2, "min_repeat_ms": 0, **options}
        return graph_executor.create(text, kernels(2, 3), tvm.cpu(), tmp_path / "dumps", **options)

    return made


@pytest.mark.parametrize("timing", ["isolated", "graph"])
def test_every_kind_of_node(create, timing):
    graph = Graph(2, 3)
    pair = graph.call("two_results", graph.input("x"), name="same", storage=[0, 1])
    viewed = graph.call("__nop", pair, storage=0, shape=(3, 2))
    total = graph.call("flat_add", viewed, (pair[0], 1), name="same", storage=2)
    copied = graph.call("__copy", total, storage=1)
    doubled = graph.call("twice", copied, storage=1)
    last = graph.call("add", doubled, graph.input("y"), storage=0)
    m = create(graph.json(last, total), timing=timing)
    for seed in (0, 1):
        x, y = values(2, 3, seed=seed), values(2, 3, seed=9)
        m.run(x=x, y=y)
        summed = x * 0.5 + (x - 3)
        expected = {1: x * 0.5, 2: (x * 0.5).reshape(3, 2), 3: summed, 4: summed, 5: 2 * summed, 7: 2 * summed + y}
        assert [node.index for node in m.dump.nodes] == list(expected)
        for index, array in expected.items():
            np.testing.assert_array_equal(m.dump.tensor(index), array)
            np.testing.assert_array_equal(m.debug_get_output(index).numpy(), array)
        np.testing.assert_array_equal(m.dump.tensor(1, output=1), x - 3)
        np.testing.assert_array_equal([m.get_output(i).numpy() for i in range(2)], [expected[7], summed])
    assert not m.dump.samples(2).any()
    with pytest.raises(InputError, match="'same' names 2 nodes.*1, 3"):
        m.debug_get_output("same")


def test_an_input_whose_storage_is_reused(create):
    graph = Graph(2, 3)
    graph.call("twice", graph.call("add_one", graph.input("x", storage=0), storage=0), storage=0)
    m = create(graph)
    m.set_input("x", X)
    for timing in ("isolated", "graph", "isolated"):
        m.run(timing=timing)
        np.testing.assert_array_equal(m.dump.tensor(2), (X + 1) * 2)


def test_queries_and_individual_timing(create):
    m = create(chain(3, 2, 3))
    assert (m.get_num_inputs(), m.get_num_outputs(), m.get_input_index("x"), m.get_input_index("y")) == (1, 1, 0, -1)
    m.set_input(0, X)
    out = tvm.runtime.empty((2, 3), "float32")
    assert m.get_input("x", out) is out
    np.testing.assert_array_equal(out.numpy(), X)
    times = m.run_individual(2, repeat=3)
    assert times[0] == [0, 0, 0] and np.shape(times) == (4, 3) and np.min(times[1:]) > 0
    assert len(m.run_individual_node("add_one_2", repeat=4).results) == 4
    for end_to_end in (False, True):
        result = m.benchmark(tvm.cpu(), repeat=3, end_to_end=end_to_end)
        assert len(result.results) == 3 and result.min > 0


def test_profile_is_quiet_and_uses_graph_timing(create, capsys):
    m = create(chain(3, 2, 3))
    assert m.profile(x=X, repeat=2).to_dict()["timing"] == "graph"
    assert capsys.readouterr().out == ""
    m.run()
    assert debugexec.report.summarize(m.dump).to_dict()["timing"] == "isolated"


def test_outputs_outlive_later_runs(create):
    m = create(chain(2, 2, 3))
    m.run(x=X)
    kept = m.get_output(0), m.debug_get_output(1)
    m.run(x=-X)
    np.testing.assert_array_equal([tensor.numpy() for tensor in kept], [X + 1 + 1, X + 1])


@pytest.mark.parametrize(
    ("tensors", "stored", "examined"), [("none", [], False), ("stats", [], True), ("*_[23]", [2, 3], True)]
)
def test_choosing_tensors(create, tensors, stored, examined):
    m = create(chain(3, 2, 3), tensors=tensors)
    m.run(x=X)
    assert [node.index for node in m.dump.nodes if node.outputs[0].file] == stored
    assert len(list(m.dump.path.glob("tensors/*"))) == len(stored)
    stats = m.dump.nodes[0].outputs[0].stats
    assert (stats.max == (X + 1).max()) if examined else stats is None
    with pytest.raises(DumpError, match="not stored"):
        m.dump.tensor(1)


def test_a_glob_that_matches_nothing_is_pointed_out(create):
    with pytest.warns(DebugExecWarning, match="matches 'conv\\*'"):
        create(chain(1, 2, 3), tensors="conv*").run(x=X)


def test_exit_removes_only_its_own(create, tmp_path):
    mine, other = create(chain(1, 2, 3)), create(chain(1, 2, 3))
    for m in (mine, other, mine):
        m.run(x=X)
    root = tmp_path / "dumps"
    for path in (root / "notes.txt", mine.dump.path / "tensors" / "notes.txt"):
        path.write_text("the user's")
    mine.exit()
    left = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and "run-0002" not in str(path)}
    assert left == {"notes.txt", "run-0003/tensors/notes.txt"}
    np.testing.assert_array_equal(debugexec.open_dump(root).tensor(1), X + 1)


def test_exit_spares_a_run_that_took_its_number(create, tmp_path):
    mine, other = create(chain(1, 2, 3)), create(chain(1, 2, 3))
    mine.run(x=X)
    folder = mine.dump.path
    folder.rename(tmp_path / "baseline")
    other.run(x=X)
    assert other.dump.path == folder
    mine.exit()
    np.testing.assert_array_equal(other.dump.tensor(1), X + 1)


def test_loosely_typed_arguments(create):
    graph = Graph(2, 3)
    m = create(graph.json(graph.call("add_one", graph.input("self"))), cold_cache=1)
    m.run(self=X)
    assert m.profile().to_dict()["settings"]["cold_cache"] is True
    for call, given in ((m.set_input, X), (m.set_input, {"self": X}), (m.profile, X)):
        with pytest.raises(InputError, match="name"):
            call(given)


def test_a_temporary_root_goes_with_exit():
    m = graph_executor.create(chain(1, 2, 3).json(), kernels(2, 3), tvm.cpu())
    m.run(x=X)
    root = m.dump.path.parent
    m.exit()
    assert not root.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dta": X}, "no input 'dta'. Did you mean 'data'"),
        ({}, "not set: 'data'"),
        ({"data": X.T}, r"shape \[3, 2\], and the model wants \[2, 3\]"),
        ({"data": X.astype("int32")}, "dtype int32, and the model wants float32"),
        ({"data": X.astype(object)}, "not an array of numbers"),
        ({"data": np.full((2, 3), 1e60)}, "does not fit"),
        ({"data": X, "number": 0}, "number must be a whole number from 1"),
        ({"data": X, "repeat": 2**31}, "repeat must be"),
        ({"data": X, "repeats_to_cooldown": 0}, "repeats_to_cooldown must be"),
        ({"data": X, "min_repeat_ms": float("nan")}, "min_repeat_ms must be"),
        ({"data": X, "timing": "fast"}, "'graph' or 'isolated'"),
    ],
)
def test_one_clear_error_and_no_dump(create, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        create(chain(1, 2, 3, name="data")).run(**arguments)
    assert not (tmp_path / "dumps").exists()


def test_a_missing_kernel_is_named(create):
    with pytest.raises(InputError, match="no kernel 'subtract_one', needed by node 'subtract_one_1'"):
        create(chain(1, 2, 3).json().replace("add_one", "subtract_one"))


@pytest.mark.parametrize("name", ["number", "key", "value", "tensors", "self"])
def test_an_input_named_as_an_argument(create, name):
    m = create(chain(1, 2, 3, name=name))
    m.set_input(name, X)
    m.run(number=3)
    np.testing.assert_array_equal(m.get_output(0).numpy(), X + 1)
    if name != "self":
        m.run(**{name: -X})
        np.testing.assert_array_equal(m.get_output(0).numpy(), 1 - X)


def misaligned(array):
    moved = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
    return moved.reshape(array.shape)


@pytest.mark.parametrize("form", [np.asfortranarray, lambda a: a.astype(">f4"), misaligned, np.ndarray.tolist])
def test_arrays_in_any_layout(create, form):
    m = create(chain(1, 2, 3))
    m.run(x=form(X))
    np.testing.assert_array_equal(m.get_output(0).numpy(), X + 1)


def test_float64_is_converted_with_a_word(create):
    m = create(chain(1, 2, 3))
    with pytest.warns(DebugExecWarning, match="from float64 to the model's float32"):
        m.run(x=X.astype("float64"))
    np.testing.assert_array_equal(m.get_output(0).numpy(), X + 1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        json.dumps,
    ],
)
def test_graph_json_as_people_save_it(create, saved):
    m = create(saved(json.dumps(chain(2, 2, 3, name="entrée").document(), indent=2, ensure_ascii=False)))
    m.run(entrée=X)
    np.testing.assert_array_equal(m.get_output(0).numpy(), X + 1 + 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"inputs": [[0, 0, 0]]', '"inputs": [[2, 0, 0]]', "node 1 'add_one_1' reads node 2.*a cycle"),
        ('"inputs": [[0, 0, 0]]', '"inputs": [[7, 0, 0]]', "only 3"),
        ('"inputs": [[0, 0, 0]]', '"inputs": [[0, 1, 0]]', "reads output 1 of node 0"),
        ('"inputs": [[0, 0, 0]]', '"inputs": [[-1, 0, 0]]', "not a whole number"),
        ("[[2, 3],", "[[2000000000, 3000000000],", "over the limit"),
        ('"heads"', '"head"', "no 'heads'"),
        ('"nodes": [', '"nodes": ' + "[" * 100_000, "nested too deeply|not valid JSON"),
        ("]]}}", "", "cut short"),
    ],
    ids=range(8),
)
def test_a_bad_graph_is_explained(create, old, new, message):
    text = chain(2, 2, 3).json()
    assert old in text
    with pytest.raises(InputError, match=message):
        create(text.replace(old, new, 1))


def hooked_graph():
    graph = Graph(2, 3)
    graph.call("twice", graph.call("hooked", graph.call("add_one", graph.input("x")), name="fragile"))
    return graph


def test_a_kernels_exception_names_its_node(create):
    m = create(hooked_graph())
    set_hook(lambda: 1 / 0)
    with pytest.raises(KernelError, match="node 2 'fragile'.*division by zero"):
        m.run(x=X)
    assert not m.dump.complete
    np.testing.assert_array_equal(m.dump.tensor(1), X + 1)


@pytest.mark.parametrize("timing", ["isolated", "graph"])
@pytest.mark.parametrize("calls_before", [0, 3])
def test_ctrl_c_stays_ctrl_c(create, timing, calls_before):
    m, countdown = create(hooked_graph(), timing=timing), iter(range(calls_before, -1000, -1))
    set_hook(lambda: next(countdown) or signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        m.run(x=X)
    assert not m.dump.complete
    m.run()
    np.testing.assert_array_equal(m.get_output(0).numpy(), (X + 1) * 2)


def test_debug_get_output_uses_the_newest_input_of_an_in_place_graph(create):
    graph = Graph(2, 3)
    graph.call("add_one", graph.input("x", storage=0), storage=0)
    m = create(graph)
    m.run(x=X)
    m.set_input("x", -X)
    np.testing.assert_array_equal(m.debug_get_output(1).numpy(), 1 - X)
