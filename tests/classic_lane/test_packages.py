"""What tvmc and Relay's other executors write."""

import numpy as np
import pytest
import tvm
from support.classic_builds import values
from support.cli import cli
from tvm import relay
from tvm.driver import tvmc

import debugexec
from debugexec.debug_executor import create
from debugexec.errors import InputError

TARGET = "llvm -opt-level=0"
DATA, WEIGHT = values(1, 8), values(1, 8, seed=1)
MODULE = tvm.IRModule.from_expr(relay.var("data", shape=(1, 8)) * relay.const(WEIGHT))


def package(path, **options):
    tvmc.compile(tvmc.TVMCModel(MODULE, {}), target=TARGET, package_path=str(path), **options)
    return path


@pytest.mark.parametrize("inner", ["so", "tar"])
def test_a_tvmc_package_runs_with_its_weights(inner, tmp_path):
    module = create(None, package(tmp_path / "module.tar", output_format=inner), dump_root=tmp_path)
    module.set_input("data", DATA)
    module.run(number=1, min_repeat_ms=0)
    np.testing.assert_array_equal(module.get_output(0).numpy(), DATA * WEIGHT)


def test_profile_takes_a_package_and_names_a_cut_one(tmp_path):
    path = package(tmp_path / "module.tar")
    np.savez(tmp_path / "x.npz", data=DATA, label=DATA)
    done = cli("profile", path, "--inputs", tmp_path / "x.npz", "--out", tmp_path / "dumps", "--number", 1)
    assert "Ignoring 'label'" in done.err
    dump = debugexec.open_dump(tmp_path / "dumps")
    np.testing.assert_array_equal(dump.tensor(dump.nodes[-1].index), DATA * WEIGHT)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="Cannot unpack the tvmc package"):
        create(None, path)


def test_other_executors_are_named(tmp_path):
    executable = relay.vm.compile(MODULE, TARGET)
    executable.mod.export_library(str(tmp_path / "vm.so"))
    (tmp_path / "code.ro").write_bytes(executable.save()[0])
    wrong = [
        (executable, "Relay VM executable.*relay.build"),
        (tmp_path / "vm.so", "vm.so is a Relay VM executable"),
        (tmp_path / "code.ro", "bytecode"),
        (package(tmp_path / "vm.tar", use_vm=True), "tvmc package of a Relay VM"),
        (tvm.runtime.vm.VirtualMachine(executable, tvm.cpu()), "is a VirtualMachine"),
        (relay.build(MODULE, TARGET, executor=relay.backend.Executor("aot")), "ahead-of-time"),
    ]
    for lib, message in wrong:
        with pytest.raises(InputError, match=message):
            create(None, lib)
