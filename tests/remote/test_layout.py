"""Pins what vm_layout.py knows of TVM's internals."""

import numpy as np
import pytest
import tvm
from support import remote_models

from debugexec._runtime import compat
from debugexec._runtime.relax import vm_layout

AARCH64 = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}


@pytest.mark.parametrize(("target", "name"), [("llvm", "m.so"), ("llvm", "m.tar"), (AARCH64, "m.tar")])
def test_the_embedded_executable_is_what_tvm_serialises(target, name, tmp_path):
    lib = remote_models.compiled(remote_models.dense(), target)
    lib.export_library(str(tmp_path / name))
    lib.mod.write_to_file(str(tmp_path / "serialised"))
    assert vm_layout.embedded_executable(tmp_path / name) == (tmp_path / "serialised").read_bytes()


def test_a_library_of_plain_kernels_has_no_executable(tmp_path):
    kernel = remote_models.in_place()["increment"].with_attr("global_symbol", "increment")
    tvm.compile(kernel, "llvm").export_library(str(tmp_path / "kernels.so"))
    assert vm_layout.embedded_executable(tmp_path / "kernels.so") is None


def test_renaming_changes_only_outside_functions(tmp_path):
    lib = remote_models.compiled(remote_models.branching())
    lib.mod.write_to_file(str(tmp_path / "serialised"))
    original = (tmp_path / "serialised").read_bytes()
    assert vm_layout.renamed(original, str) == original
    text = compat.load_executable(vm_layout.renamed(original, lambda name: f"far.{name}"))["as_text"]()
    assert "@main:" in text
    assert "@far.tir_exp packed_func" in text
    assert text.replace("far.", "").split() == lib.as_text().split()


def test_a_wrapper_calls_its_function():
    vm = vm_layout.start_vm(
        compat.load_executable(vm_layout.wrapper_executable("vm.builtin.make_tuple", 2)), [tvm.cpu()]
    )
    assert list(vm[vm_layout.WRAPPER_ENTRY](3, 4)) == [3, 4]


def test_a_remote_view_never_has_another_tensors_address(connect):
    device = connect().cpu()
    wholes = [tvm.runtime.tensor(np.zeros(4096, "uint8"), device) for _ in range(16)]
    views = [compat.view(whole, (1,), "uint8", offset) for whole in wholes for offset in range(0, 4096, 16)]
    assert [compat.byte_offset(view) for view in views[:3]] == [0, 16, 32]
    assert len(set(map(vm_layout.remote_address, views))) == len(views)
    assert vm_layout.remote_address(views[0]) == vm_layout.remote_address(wholes[0])
