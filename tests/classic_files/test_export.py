import errno
import json

import ml_dtypes
import numpy as np
import pytest
from support.classic_folders import GRAPH, NODES, TENSORS, TRACE, params_file, write_classic
from support.cli import cli
from support.dumps import write_dump

import debugexec
from debugexec._dump.classic import export
from debugexec.errors import DebugExecWarning, DumpError

DATA, MASK = np.arange(4, dtype="float32"), np.array([True, False])


@pytest.fixture
def run(tmp_path):
    nodes = [{"name": "../a/b", "value": DATA * 2, "samples": [1, 3]}, {"name": "größe", "value": MASK, "samples": [5]}]
    return write_dump(tmp_path / "runs", nodes, inputs={"data": DATA}, device="cuda:1")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_command_writes_the_classic_layout(run, tmp_path):
    folder = tmp_path / "out" / "_tvmdbg_device_CUDA_1"
    assert cli("export", run, "--out", tmp_path / "out").out.strip() == str(folder)
    assert sorted(contents(folder)) == sorted([GRAPH, TRACE, TENSORS])
    named = enumerate({"data": DATA, "../a/b": DATA * 2, "größe": MASK}.items())
    expected = params_file({f"{name}____topo-index:{i}____output-num:0": array for i, (name, array) in named})
    assert (folder / TENSORS).read_bytes()[16:] == expected[16:]
    nodes = json.loads((folder / GRAPH).read_text())["nodes"]
    assert [(n["op"], n["inputs"]) for n in nodes] == [("param", []), ("kernel0", ["data"]), ("kernel1", ["../a/b"])]
    times = [event["ts"] for event in json.loads((folder / TRACE).read_text())["traceEvents"]]
    assert times == pytest.approx([0, 0, 0, 2, 2, 7])
    assert cli("report", folder, "--format", "json").json()["timing"] == "graph"
    assert all("größe" in cli("report", folder, "--format", kind).out for kind in ("table", "markdown"))
    assert cli("report", folder, "--format", "trace").json()["traceEvents"]


def test_an_old_classic_dump_becomes_a_new_one(tmp_path):
    folder = debugexec.export_classic(write_classic(tmp_path / "old", "0.5"), tmp_path / "new")
    dump = debugexec.open_dump(folder)
    for index, (_, kernel, _, arrays, microseconds) in enumerate(NODES):
        if kernel:
            assert dump.samples(index) == pytest.approx([microseconds])
            assert np.array_equal(dump.tensor(index, len(arrays) - 1), arrays[-1])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_narrow_dtypes_and_odd_shapes_come_back(dtype, shape, tmp_path):
    value = np.full(shape, -2).astype(getattr(ml_dtypes, dtype))
    found = debugexec.open_dump(debugexec.export_classic(write_dump(tmp_path, [{"value": value}]), tmp_path)).tensor(0)
    assert (found.dtype, found.shape, found.tobytes()) == (value.dtype, shape, value.tobytes())


def test_a_dtype_that_classic_tvm_lacks_is_written_as_bits(tmp_path):
    value = np.array([1, 2], ml_dtypes.float8_e5m2fnuz)
    with pytest.warns(DebugExecWarning, match="float8_e5m2fnuz"):
        folder = debugexec.export_classic(write_dump(tmp_path, [{"value": value}]), tmp_path)
    assert np.array_equal(debugexec.open_dump(folder).tensor(0), value.view("uint8"))


@pytest.mark.parametrize("name", [GRAPH, TRACE, TENSORS])
def test_only_its_own_files_are_replaced(name, run, tmp_path):
    for _ in range(2):
        folder = debugexec.export_classic(run, tmp_path)
    (folder / name).write_text("{}")
    before = contents(folder)
    assert name in cli("export", run, "--out", tmp_path, status=2).err
    assert contents(folder) == before


def test_a_full_disk_leaves_the_last_export(run, tmp_path, monkeypatch):
    folder = debugexec.export_classic(run, tmp_path)
    before = contents(folder)

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(export, "_write_values", fail)
    with pytest.raises(DumpError, match="No space left"):
        debugexec.export_classic(run, tmp_path)
    assert contents(folder) == before


def test_a_damaged_tensor_is_not_exported(run, tmp_path):
    path = run / "tensors" / "0_0.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert "checksum" in cli("export", run, "--out", tmp_path / "out", status=2).err
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
