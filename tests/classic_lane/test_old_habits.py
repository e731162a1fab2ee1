"""What scripts written for TVM 0.19's debugger take for granted."""

import json
from pathlib import Path

import pytest
import tvm
from support import classic_builds as builds
from support.classic_builds import FOLDER, GRAPH, QUICK, values
from tvm.contrib.debugger import debug_executor as original

import debugexec
from debugexec import debug_executor
from debugexec.errors import DebugExecWarning, InputError


def create(side, root, lib=None):
    lib = lib or builds.forked()
    return side.create(lib.get_graph_json(), lib.module, tvm.cpu(), root and str(root))


def test_the_graph_file_is_there_after_create_and_gone_after_exit(tmp_path):
    ours, theirs = create(debug_executor, None), create(original, tmp_path)
    folder = Path(ours._dump_path)
    assert [path.name for path in folder.iterdir()] == [GRAPH]
    expected = json.loads(Path(theirs._dump_path, GRAPH).read_text())
    assert expected.items() <= json.loads((folder / GRAPH).read_text()).items()
    ours.exit()
    assert not folder.parent.exists()


def test_create_leaves_an_earlier_runs_files_and_a_strangers(tmp_path):
    create(debug_executor, tmp_path / "a").run(data=values(2, 4), **QUICK)
    create(original, tmp_path / "b")
    for root in (tmp_path / "a", tmp_path / "b"):
        before = {path: path.read_bytes() for path in (root / FOLDER).iterdir()}
        create(debug_executor, root).exit()
        assert {path: path.read_bytes() for path in (root / FOLDER).iterdir()} == before


def test_an_export_may_replace_the_graph_that_create_wrote(tmp_path):
    dump = create(debug_executor, tmp_path).profile(data=values(2, 4), **QUICK).dump
    assert len(list(debugexec.export_classic(dump, tmp_path).iterdir())) == 3


def test_errors_are_tvm_errors_too(tmp_path):
    module = create(debug_executor, tmp_path)
    module.set_input(data=values(2, 4))
    for wrong in (lambda: module.run_individual_node(99), lambda: module.set_input(data=values(3))):
        with pytest.raises(tvm.TVMError) as caught:
            wrong()
        assert isinstance(caught.value, InputError)


def test_made_up_weights_keep_a_deep_model_finite(tmp_path):
    lib = builds.network("resnet")
    module = debug_executor.create(lib.get_graph_json(), lib.lib, tvm.cpu(), tmp_path)
    with pytest.warns(DebugExecWarning, match="not set"):
        dump = module.profile(number=1, repeat=1, tensors="stats").dump
    assert debugexec.first_nonfinite(dump) is None
