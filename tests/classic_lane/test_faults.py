"""What goes wrong in TVM's own debugger, and does not here."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import tvm
from support import classic_builds as builds
from support.classic_builds import FOLDER, GRAPH, QUICK, TENSORS, TRACE, assert_same, loaded, outputs, stock, values
from tvm.contrib.debugger import debug_executor as original

import debugexec
from debugexec import debug_executor, report
from debugexec.errors import DebugExecWarning, InputError

DATA = values(2, 4)


def create(lib, root, side=debug_executor, **options):
    return side.create(lib.get_graph_json(), lib.module, tvm.cpu(), str(root), **options)


@pytest.fixture
def module(tmp_path):
    return create(builds.forked(), tmp_path)


def names(folder):
    return [path.name for path in folder.iterdir()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def table_rows(module):
    return [re.split("  +", line) for line in module.debug_datum.get_debug_result(False).split("\n")[2:]]


def test_a_second_run_dumps_its_own_tensors(module, tmp_path):
    module.run(data=values(2, 4, seed=1), **QUICK)
    module.debug_datum.get_output_tensors()
    module.run(data=DATA, **QUICK)
    fresh = create(builds.forked(), tmp_path / "fresh", original)
    fresh.run(data=DATA, **QUICK)
    expected = loaded(tmp_path / "fresh" / FOLDER)
    assert_same(loaded(tmp_path / FOLDER), expected)
    assert_same({key: value.numpy() for key, value in module.debug_datum.get_output_tensors().items()}, expected)


def test_debug_get_output_gives_each_nodes_own_tensor_to_keep(module, tmp_path):
    theirs = create(builds.forked(), tmp_path / "theirs", original)
    theirs.run(data=DATA, **QUICK)
    module.set_input(data=DATA)
    kept = {}
    for key in loaded(tmp_path / "theirs" / FOLDER):
        index, output = map(int, re.findall(r":(\d+)", key))
        kept[key] = module.debug_get_output(index, output=output)
    module.run(data=DATA + 1, **QUICK)
    assert any(key.endswith("output-num:1") for key in kept)
    assert_same({key: tensor.numpy() for key, tensor in kept.items()}, loaded(tmp_path / "theirs" / FOLDER))


def test_exit_leaves_the_users_files(module, tmp_path):
    module.run(data=DATA, **QUICK)
    mine = [tmp_path / "notes.txt", tmp_path / FOLDER / "notes.txt", tmp_path / FOLDER / TENSORS]
    for path in mine:
        path.write_text("mine")
    module.exit()
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == sorted(mine)


def test_exit_leaves_nothing_of_its_own(tmp_path):
    module = create(builds.forked(), tmp_path / "root")
    for _ in range(2):
        module.run(data=DATA, **QUICK)
    assert sorted(names(tmp_path / "root" / FOLDER)) == sorted([GRAPH, TRACE, TENSORS])
    module.exit()
    assert not (tmp_path / "root").exists()


def test_the_working_directory_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / TENSORS).write_text("mine")
    module = create(builds.forked(), "dumps")
    for _ in range(2):
        module.run(data=DATA, **QUICK)
    assert (tmp_path / TENSORS).read_text() == "mine"


def test_a_shared_root_loses_no_run_and_pairs_no_strangers(module, tmp_path):
    module.run(data=DATA, **QUICK)
    first = contents(tmp_path / FOLDER)
    other = create(builds.chain(2, 8), tmp_path)
    assert contents(tmp_path / FOLDER) == first
    other.run(data=values(8), **QUICK)
    assert_same([module.dump.input("data")], [DATA])
    module.exit()
    assert_same([debugexec.open_dump(tmp_path / FOLDER).tensor(2)], outputs(other))


def test_the_originals_files_are_never_replaced(module, tmp_path):
    create(builds.chain(2, 8), tmp_path, original).run(data=values(8), **QUICK)
    before = contents(tmp_path / FOLDER)
    with pytest.warns(DebugExecWarning, match="not this run's"):
        module.run(data=DATA, **QUICK)
    assert debugexec.open_dump(tmp_path).path == module.dump.path
    module.exit()
    assert contents(tmp_path / FOLDER) == before


def run_script(script, lib, tmp_path):
    lib.export_library(str(tmp_path / "model.so"))
    opening = "import numpy as np, tvm; from debugexec import debug_executor\n"
    return subprocess.run([sys.executable, "-c", opening + script], cwd=tmp_path, capture_output=True, text=True)


KILLED_WHILE_DUMPING = """
import os, shutil, signal
shutil.copyfileobj = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
debug_executor.create(None, tvm.runtime.load_module("model.so"), tvm.cpu(), "dumps").run(data=np.ones((2, 4), "f"))
"""


def test_a_kill_while_dumping_keeps_the_previous_dump(tmp_path):
    folder, module = tmp_path / "dumps" / FOLDER, create(builds.forked(), tmp_path / "dumps")
    module.run(data=DATA, **QUICK)
    before = contents(folder)
    assert run_script(KILLED_WHILE_DUMPING, builds.forked(), tmp_path).returncode == -signal.SIGKILL
    assert contents(folder) == before and len(names(folder)) == 4
    module.run(**QUICK)
    assert len(names(folder)) == 3


PEAKS = """
def peak_mb():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1024
module = debug_executor.create(None, "model.so", tvm.cpu(), "dumps", quiet=True)
module.set_input(data=np.ones(500_000, "f"))
peaks = [peak_mb()]
for _ in range(3):
    module.run(number=1, min_repeat_ms=0)
    peaks.append(peak_mb())
module.exit()
print(peaks)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_100_mb_dump_is_streamed_and_not_retained(tmp_path):
    done = run_script(PEAKS, builds.chain(50, 500_000), tmp_path)
    assert done.returncode == 0, done.stderr
    before, first, _, third = json.loads(done.stdout)
    assert first - before < 30 and third - first < 10


def test_a_node_with_two_outputs_has_one_row_and_a_reshape_costs_nothing(module):
    module.run(data=DATA, **QUICK)
    rows = table_rows(module)
    assert [row[0] for row in rows] == [node.name for node in module.dump.nodes]
    assert "2" in [row[6] for row in rows]
    assert sum(float(row[3]) for row in rows) == pytest.approx(100, abs=0.01)
    assert [row[2] for row in rows if row[1] == "__nop"] == ["0.0", "0.0"]


def test_the_node_sum_stands_beside_the_stock_executors_time(tmp_path, capsys):
    module = create(builds.chain(40, 8), tmp_path)
    module.run(data=values(8), **QUICK)
    result = report.summarize(module.dump).to_dict()
    assert result["end_to_end_method"] == "the stock graph executor" and result["end_to_end_us"] > 0
    assert re.match("End to end .* node sum .* gap", capsys.readouterr().out)


def test_a_name_of_two_nodes_is_refused(module):
    module.set_input(data=DATA)
    with pytest.raises(InputError, match="names 2 nodes"):
        module.debug_get_output("reshape_nop")


def test_an_input_may_be_named_number(tmp_path):
    module = create(builds.chain(1, 8, "number"), tmp_path)
    module.run(number=values(8))
    assert_same(outputs(module), [values(8) + np.float32(1)])


@pytest.mark.parametrize("wrap", [np.asarray, tvm.nd.array])
def test_a_misspelt_input_is_an_error(module, wrap):
    module.set_input(data=DATA)
    for call in (module.run, module.set_input, module.profile, module.set_input_zero_copy):
        with pytest.raises(InputError, match="Did you mean 'data'"):
            call(dta=wrap(DATA))


def test_unset_weights_are_named(tmp_path):
    lib = builds.forked()
    module = debug_executor.create(lib.get_graph_json(), lib.lib, tvm.cpu(), tmp_path)
    module.set_input(data=DATA)
    with pytest.raises(InputError, match="weights are not set: 'p0', 'p1'"):
        module["run"]()
    assert names(tmp_path) == [FOLDER]
    for time_it in (module.run, module.profile, module.benchmark, module.run_individual):
        with pytest.warns(DebugExecWarning, match="'p0', 'p1': not set.*tensors mean nothing"):
            time_it(number=1, repeat=1)
    assert module.dump.conditions.generated_inputs == ("p0", "p1")
    module.set_input(**lib.get_params())
    module.run(**QUICK)
    assert_same(outputs(module), outputs(stock(lib, data=DATA)))


def test_nothing_is_logged_and_the_table_and_files_can_be_switched_off(tmp_path, capfd):
    lib = builds.forked()
    capfd.readouterr()
    create(lib, tmp_path, quiet=True, classic_files=False).run(data=DATA, repeat=3)
    assert tuple(capfd.readouterr()) == ("", "")
    assert names(tmp_path) == ["run-0001"]
