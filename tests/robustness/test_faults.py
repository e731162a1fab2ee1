"""Kills, a full disk, and several processes on one root."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tvm
from support import relax_models
from support.graphs import chain, kernels, values

from debugexec import graph_executor, open_dump
from debugexec._dump.reader import find_runs
from debugexec.errors import DumpError

LENGTH, SHAPE = 12, (64, 64)
X = np.zeros(SHAPE, "float32")
# A forked child starts at once with TVM loaded, which is what makes a hundred kills affordable.
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def module(root):
    return graph_executor.create(
        chain(LENGTH, *SHAPE).json(), kernels(*SHAPE), tvm.cpu(), root, number=20, min_repeat_ms=0
    )


def assert_sound(folder):
    """Whatever it lists is right, and it is complete only if it is whole."""
    dump = open_dump(folder)
    for node in dump.nodes:
        np.testing.assert_array_equal(dump.tensor(node.index), X + node.index)
    if dump.complete:
        assert [len(dump.samples(node.index)) for node in dump.nodes] == [20] * LENGTH
    return dump.complete


def test_a_hundred_kills_at_random_moments(tmp_path):
    m, chance = module(tmp_path), random.Random(0)
    m.profile(x=X)
    started = time.perf_counter()
    m.profile(x=X)
    one_run, finished = time.perf_counter() - started, set()

    def run_for_ever(report):
        report.send(None)
        while True:
            report.send(m.profile(x=X).dump.path)

    for kill in range(100):
        inbox, outbox = fork.Pipe(duplex=False)
        child = fork.Process(target=run_for_ever, args=(outbox,))
        child.start()
        outbox.close()
        inbox.recv()
        time.sleep(chance.uniform(0, 2.5 * one_run))
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        assert child.exitcode == -signal.SIGKILL, kill
        with inbox, pytest.raises(EOFError):
            while True:
                finished.add(inbox.recv())
    complete = {folder: assert_sound(folder) for folder in find_runs(tmp_path)}
    assert all(complete[folder] for folder in finished)
    assert not all(complete.values())


def test_several_processes_on_one_root(tmp_path):
    m, gate = module(tmp_path), fork.Barrier(4)

    def five_runs():
        for _ in range(5):
            gate.wait()
            m.profile(x=X)

    children = [fork.Process(target=five_runs) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [assert_sound(folder) for folder in sorted(tmp_path.iterdir())] == [True] * 20


def test_too_little_space_is_found_before_any_tensor_is_written(tmp_path, monkeypatch):
    m = module(tmp_path)
    m.profile(x=X)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=(1 << 20) + 3 * X.nbytes))
    with pytest.raises(DumpError, match="Not enough disk space.*keep fewer tensors"):
        m.profile()
    assert [assert_sound(folder) for folder in find_runs(tmp_path)] == [True, False]
    assert not open_dump(tmp_path).nodes
    assert m.profile(tensors="stats").dump.complete


def test_a_write_that_fails_midway(tmp_path):
    m = module(tmp_path)
    m.profile(x=X)

    def run_with_a_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes // 2, X.nbytes // 2))
        with pytest.raises(DumpError, match="Cannot write the dump.*Free some space"):
            m.profile()

    child = fork.Process(target=run_with_a_size_limit)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert [assert_sound(folder) for folder in find_runs(tmp_path)] == [True, False]


@pytest.mark.parametrize(
    ("number", "whole_group"),
    [(signal.SIGKILL, False), (signal.SIGTERM, False), (signal.SIGINT, False), (signal.SIGINT, True)],
)
def test_ending_the_command_leaves_no_child_and_an_incomplete_run(tmp_path, number, whole_group):
    relax_models.unfused(relax_models.chain(3, SHAPE)).export_library(str(tmp_path / "model.so"))
    np.save(tmp_path / "x.npy", values(*SHAPE))
    words = [
        "profile",
        "model.so",
        "--inputs",
        "x.npy",
        "--out",
        "dumps",
        "--timing",
        "isolated",
        "--number",
        "100000000",
    ]
    command = subprocess.Popen(
        [sys.executable, "-m", "debugexec", *words],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        while not (tmp_path / "dumps/run-0001/tensors/2_0.npy").exists():
            assert command.poll() is None
            time.sleep(0.02)
        children = psutil.Process(command.pid).children(recursive=True)
        (os.killpg if whole_group else os.kill)(command.pid, number)
        error = command.communicate(timeout=60)[1]
    finally:
        command.kill()
    assert children and "Traceback" not in error
    assert command.returncode == (130 if number == signal.SIGINT else -number)
    psutil.wait_procs(children, timeout=0.2)
    assert all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children)
    assert not open_dump(tmp_path / "dumps").complete
