"""`diff` on what TVM 0.19 builds and dumps."""

import tvm
from support import classic_builds as builds
from support.classic_builds import QUICK, values
from tvm import relay
from tvm.contrib.debugger import debug_executor as original

import debugexec
from debugexec import debug_executor


def verdict(a, b):
    document = debugexec.diff(a, b).to_dict()
    return document["outcome"], document["verdict"]


def test_other_inputs_are_blamed_in_the_dumps_of_tvms_own_debugger(tmp_path):
    lib, modules = builds.forked(), []  # a module deletes its dump when it is collected
    for name, seed in (("a", 0), ("same", 0), ("other", 1)):
        modules.append(original.create(lib.get_graph_json(), lib.module, tvm.cpu(), str(tmp_path / name)))
        modules[-1].run(data=values(2, 4, seed=seed), **QUICK)
    assert verdict(tmp_path / "a", tmp_path / "same")[0] == "agrees"
    outcome, text = verdict(tmp_path / "a", tmp_path / "other")
    assert outcome == "diverged" and text.startswith("The inputs differ ('data')")


def test_a_healthy_node_after_unpaired_ones_is_not_blamed(tmp_path):
    for level, scale in ((0, 1), (3, 2)):
        scaled = relay.var("x", shape=(2, 4)) * relay.const(scale * values(4, seed=3))
        module = tvm.IRModule.from_expr(relay.sort(relay.exp(scaled)))
        with tvm.transform.PassContext(opt_level=level):
            lib = relay.build(module, "llvm -opt-level=0")
        root = str(tmp_path / str(level))
        debug_executor.create(None, lib, tvm.cpu(), dump_root=root, quiet=True).run(x=values(2, 4), **QUICK)
    outcome, text = verdict(tmp_path / "0", tmp_path / "3")
    assert outcome == "diverged" and text.startswith("Diverges at or before")
    assert "starting with node 2 'tvmgen_default_fused_multiply'" in text
