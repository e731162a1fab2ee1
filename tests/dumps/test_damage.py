"""Dumps that were moved, cut, damaged or tampered with."""

import json
import os
import shutil

import numpy as np
import pytest
from support.cli import cli
from support.dumps import write_dump

from debugexec import open_dump
from debugexec.errors import DumpError

VALUES = [np.random.default_rng(seed).random(3000, "float32") for seed in range(3)]


@pytest.fixture
def run(tmp_path):
    return write_dump(tmp_path / "dumps", [{"value": value} for value in VALUES])


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def test_a_dump_that_is_zipped_moved_and_read_only(run, tmp_path):
    before = cli("report", run, "--format", "csv").out
    archive = shutil.make_archive(tmp_path / "sent", "zip", run.parent)
    shutil.rmtree(run.parent)
    moved = tmp_path / "données reçues"
    shutil.unpack_archive(archive, moved)
    for path in moved.rglob("*"):
        path.chmod(0o555)
    times = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    assert cli("report", moved, "--format", "csv").out == before
    np.testing.assert_array_equal(open_dump(moved).tensor(2), VALUES[2])
    assert {path: path.stat().st_mtime_ns for path in moved.rglob("*")} == times
    assert "unpack it" in cli("report", archive, status=2).err


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data: data[:-9] + bytes([data[-9] ^ 128]) + data[-8:],
        lambda data: data[:128] + data[4224:8320] + data[128:4224] + data[8320:],
        lambda data: data.replace(b"(3000,), }" + b" " * 11, b"(30000000000000,), } "),
        lambda data: data.replace(b"'<f4'", b"'|O' "),
        lambda data: b"",
    ],
)
def test_a_damaged_tensor_is_detected_and_the_others_load(run, change):
    edit(run / "tensors/1_0.npy", change)
    dump = open_dump(run)
    with pytest.raises(DumpError, match=r"1_0\.npy is damaged"):
        dump.tensor(1)
    np.testing.assert_array_equal([dump.tensor(0), dump.tensor(2)], VALUES[::2])
    assert "1_0.npy" in cli("tensors", run, 1, status=2).err
    cli("report", run)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "pipe"])
def test_reading_never_leaves_the_folder(run, tmp_path, way):
    inside, outside = run / "tensors/0_0.npy", tmp_path / "outside.npy"
    inside.rename(outside)
    if way == "link":
        inside.symlink_to(outside)
    elif way == "pipe":
        os.mkfifo(inside)
    else:
        name = "../../outside.npy" if way == "parent" else str(outside)
        edit(run / "nodes.jsonl", lambda data: data.replace(b"tensors/0_0.npy", name.encode()))
    with pytest.raises(DumpError, match="outside the dump|is missing"):
        open_dump(run).tensor(0)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("run.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "format 2.*upgrade"),
        ("run.json", lambda data: data[:40], "run.json is damaged"),
        ("run.json", lambda data: b"[" * 200_000, "nested too deeply"),
        ("nodes.jsonl", lambda data: data[:-20], "2 of 3 nodes"),
        ("nodes.jsonl", lambda data: data.replace(b'"node":0', b'"node":2'), "used before it is made"),
        ("nodes.jsonl", lambda data: data.replace(b'"index":1', b'"index":"1"'), "index: expected int"),
        ("timing.json", lambda data: data.replace(b'"call_counts":[1', b'"call_counts":[10000000000000'), "calls.npy"),
        ("calls.npy", lambda data: data[:-8], "calls.npy is damaged"),
    ],
)
def test_a_damaged_index_is_explained(run, file, change, message):
    edit(run / file, change)
    with pytest.raises(DumpError, match=message):
        open_dump(run)
    assert str(run) in cli("report", run, status=2).err


def test_a_cut_run_opens_as_incomplete(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({**record, "complete": False, "timed": False, "outputs": []}))
    (run / "timing.json").unlink()
    edit(run / "nodes.jsonl", lambda data: data[:-20])
    assert cli("report", run).out.startswith("INCOMPLETE, after 2 nodes")
    assert cli("report", run, "--format", "json").json()["complete"] is False
    np.testing.assert_array_equal(open_dump(run).tensor(1), VALUES[1])


def test_fields_from_a_later_release_are_passed_over(run):
    edit(run / "nodes.jsonl", lambda data: data.replace(b'{"index"', b'{"later":[1],"index"'))
    assert len(open_dump(run).nodes) == 3


def test_what_is_not_a_dump(tmp_path):
    assert "holds no dump" in cli("report", tmp_path, status=2).err
    assert "does not exist" in cli("tensors", tmp_path / "absent", status=2).err
