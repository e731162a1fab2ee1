"""Ordinary files work under any name, and wrong ones are named for what they are."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from support import onnx_models, relax_models
from support.cli import cli

import debugexec
from debugexec._base.file_kinds import FileKind, kind_of
from debugexec._session.model_source import ModelSource
from debugexec._session.session import Session
from debugexec._session.weight_files import load_weights
from debugexec.debug_executor import create
from debugexec.errors import InputError

ONNX = onnx_models.mlp(1).SerializeToString()
X = np.arange(4, dtype="float32")


def tar(members, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, contents in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return data.getvalue()


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, ONNX)
    return data.getvalue()


WRONG = {
    "is empty": b"",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page.*Download": b"\n<!DOCTYPE html><title>Sign in</title>",
    "error message.*Download": b"Entry not found",
    "gzip.*gunzip": gzip.compress(ONNX),
    "bzip2.*bunzip2": bz2.compress(ONNX),
    "xz.*unxz": lzma.compress(ONNX),
    "zstd.*unzstd": b"\x28\xb5\x2f\xfd" + ONNX,
    "zip archive.*unzip": zipped("model.onnx"),
    "compressed tar.*tar xf": tar({"m/model.onnx": ONNX}, "w:gz"),
    r"\.ort format.*\.onnx": b"\x14\0\0\0ORTM" + bytes(40),
    "Model Library Format.*export_library": tar({"./codegen/host/src/lib0.c": b"", "./metadata.json": b"{}"}),
    "tvmc package of a Relay VM.*graph executor": tar({"lib.so": b""}),
    r"bytecode \(\.ro\)": bytes.fromhex("1d1514422fde25d2") + bytes(8),
}


def adding(amount):
    x = relax_models.var("x", (4,))
    module = relax_models.module([x], lambda builder, x: builder.emit(x + tvm.relax.const(amount, "float32")))
    return debugexec.build(module)


def run(path):
    module = create(None, path, dump_root="dumps", quiet=True)
    module.set_input(0, X)
    module.run(number=1, min_repeat_ms=0)
    return module.get_output(0).numpy().tolist()


@pytest.fixture(scope="module")
def built():
    return adding(1)


@pytest.fixture(scope="module")
def library(built, tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    debugexec.save(*built, path)
    return path


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_file_is_named_wherever_it_is_given(message, library):
    for name in ("m.onnx", "m.so", "m.json", "m.params", "m.npz"):
        Path(name).write_bytes(WRONG[message])
    attempts = [
        lambda: debugexec.compare("m.onnx", library),
        lambda: debugexec.compare(library, (None, library, "m.params")),
        lambda: debugexec.compare(library, library, inputs="m.npz"),
        lambda: create(None, "m.so"),
        lambda: create("m.json", library),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=rf"^m\.\w+ .*{message}"):
            attempt()
    assert "m.onnx is" in cli("build", "m.onnx", "--out", "out.so", status=2).err


def test_files_of_tvm_and_mlc_that_cannot_run_here(library, built):
    Path("module.tar").write_bytes(tar({"mod.so": library.read_bytes(), "mod.json": b"{}", "mod.params": b""}))
    subprocess.run(["cc", "-c", "-xc", "-", "-o", "lib0.o"], input=b"int __tvm_main__;", check=True)
    Path("old.tar").write_bytes(tar({"lib0.o": Path("lib0.o").read_bytes()}, "w:gz"))
    Path("chat").mkdir()
    Path("chat/mlc-chat-config.json").write_text("{}")
    machine = tvm.relax.VirtualMachine(built[1], tvm.cpu())
    wrong = {"module.tar": "tvmc package.*0.19", "old.tar": "objects.*classic TVM", "chat": "MLC model folder"}
    for lib, message in [*wrong.items(), (machine, "VirtualMachine.*Pass the executable")]:
        with pytest.raises(InputError, match=message):
            create(None, lib)
    with pytest.raises(InputError, match="Git LFS pointer"):
        create(*built).load_params(b"version https://git-lfs.github.com/spec/v1\n")


def test_right_files_are_not_taken_for_wrong_ones():
    np.savez_compressed("x.npz", x=X)
    Path("m.onnx").write_bytes(ONNX)
    Path("m.pt2").write_bytes(zipped("m/archive_format"))
    assert [kind_of(Path(name)) for name in ("x.npz", "m.onnx", "m.pt2")] == [FileKind.ARRAYS, *[FileKind.UNKNOWN] * 2]
    assert "Inputs go with --inputs" in cli("profile", "x.npz", status=2).err


def test_another_models_weights_are_named(library):
    Path("other.params").write_bytes(tvm.runtime.save_param_dict({"x": tvm.runtime.tensor(np.ones(5, "float32"))}))
    with pytest.raises(InputError, match=r"other\.params are another model's: 'x'"):
        load_weights(Session.open(ModelSource.parse(library)).inputs, Path("other.params"))


@pytest.mark.parametrize("name", ["model.so.1", "libm.so.1.2.3", "MODEL.SO", "model", "objects.TAR"])
def test_a_library_is_known_by_its_contents(name):
    amount = len(name) + 0.5  # each differs, so none is loaded already
    debugexec.save(*adding(amount), name)
    assert ModelSource.parse(name).lib_path == Path(name)
    assert run(name) == (X + amount).tolist()


def test_an_unchanged_library_is_mapped_once_and_a_changed_one_afresh(library):
    def copies():
        return {line.split()[5] for line in Path("/proc/self/maps").read_text().splitlines() if "model.so" in line}

    path = Path(shutil.copy(library, "m.so"))
    assert run(path) == (X + 1).tolist()
    before, status = copies(), path.stat()
    assert run(path) == (X + 1).tolist() and copies() == before != set()
    adding(2)[1].export_library("m.so")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(path) == (X + 2).tolist()


def test_without_a_compiler_each_step_says_so(library, monkeypatch):
    built = adding(3)
    debugexec.save(*built, "m.tar")
    Path("m.onnx").write_bytes(ONNX)
    monkeypatch.setenv("PATH", "")
    for name in ("CXX", "CC"):
        monkeypatch.delenv(name, raising=False)
    for attempt in (lambda: debugexec.save(*built, "m.so"), lambda: create(None, "m.tar")):
        with pytest.raises(InputError, match=r"needs a C\+\+ compiler.*Install"):
            attempt()
    for words in (["build", "m.onnx", "--out", "m.so"], ["compare", "m.onnx", library]):
        assert "needs a C++ compiler" in cli(*words, status=2).err


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_an_interrupted_compare_leaves_no_temporary_file(how, status, tmp_path, library):
    """It is interrupted while its child waits for a linker, with TVM's own temporary folder in use."""
    onnx.save(onnx_models.mlp(1), "m.onnx")
    linker, scratch = tmp_path / "linker", tmp_path / "scratch"
    linker.write_text(f"#!/bin/sh\ncd {tmp_path}; touch linking; while [ -e linking ]; do sleep 0.1; done; exit 1\n")
    linker.chmod(0o755)
    scratch.mkdir()
    command = [sys.executable, "-m", "debugexec", "compare", "m.onnx", library]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch), "CXX": str(linker)}) as process:
        try:
            while not Path("linking").exists():
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(how)
            assert process.wait() == status
        finally:
            Path("linking").unlink(missing_ok=True)
    assert list(scratch.iterdir()) == []
