"""Mutated files, under a cap on time and memory: only debugexec's own errors may come out."""

import contextlib
import io
import json
import os
import random
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tvm
from support.graphs import Graph, kernels, values

import debugexec
from debugexec import graph_executor, report
from debugexec._runtime.inputs import Inputs
from debugexec._types.build_info import InputSpec
from debugexec.errors import DebugExecError
from debugexec.report import _tensor_listing

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 500))
FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
ODD_VALUES = [None, True, -1, 0, 1, 7, 2**63, 10**400, 1e308, -0.5, "", "x", "\ud800", "../..", [], [[]], [-1], {}]
pytestmark = pytest.mark.filterwarnings("ignore::debugexec.errors.DebugExecWarning")


def mutate_bytes(data, chance):
    data, at = bytearray(data), chance.randrange(len(data))
    kind = chance.randrange(4)
    if kind == 0:
        del data[at:]
    elif kind == 1:
        data[at] = chance.randrange(256)
    elif kind == 2:
        data[at : at + 8] = chance.choice([0, 1, 2**31, 2**40, 2**63 - 1, 2**64 - 1]).to_bytes(8, "little")
    else:
        del data[at : at + chance.randrange(1, 20)]
    return bytes(data)


def mutate_value(document, chance):
    def places(holder):
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], (dict, list)):
                yield from places(holder[key])

    holder, key = chance.choice(list(places(document)))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD_VALUES)
    return document


def mutate(data, name, chance):
    if not name.endswith((".json", ".jsonl")) or chance.random() < 0.2:
        return mutate_bytes(data, chance)
    if name.endswith(".json"):
        return json.dumps(mutate_value(json.loads(data), chance)).encode()
    lines = mutate_value([json.loads(line) for line in data.splitlines()], chance)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def fuzz(attempt):
    """Both outcomes must occur, or the mutations reach nothing."""
    limits, refused = resource.getrlimit(resource.RLIMIT_AS), 0
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30), limits[1]))
    try:
        for seed in range(ROUNDS):
            started = time.process_time()
            try:
                attempt(random.Random(seed))
            except DebugExecError:
                refused += 1
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error
            assert time.process_time() - started < 10, seed
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert 0 < refused < ROUNDS


def test_graph_json():
    graph = Graph(2, 3)
    pair = graph.call("two_results", graph.input("x"), storage=[0, 1])
    graph.call("flat_add", graph.call("__nop", pair, storage=0), graph.call("__copy", (pair[0], 1)))
    data = graph.json().encode()

    def attempt(chance):
        m = graph_executor.create(mutate(data, "graph.json", chance), kernels(2, 3), tvm.cpu())
        m.set_input(0, values(2, 3))
        m.run_individual(1)

    fuzz(attempt)


def test_params():
    data = bytes(tvm.runtime.save_param_dict({"w": values(2, 3), "mask": np.array([True, False])}))
    specs = [InputSpec("w"), InputSpec("mask")]
    fuzz(lambda chance: Inputs(specs, tvm.cpu()).load_params(io.BytesIO(mutate_bytes(data, chance))))


def use_fully(folder, original):
    dump = debugexec.open_dump(folder)
    for by in ("node", "kernel", "layer"):
        summary = report.summarize(dump, by=by)
        summary.table(), summary.csv(), json.loads(summary.json())
    summary.markdown(), summary.html(), summary.trace(), dump._repr_html_(), _tensor_listing.listing(dump)
    with contextlib.suppress(DebugExecError):
        debugexec.diff(original, dump).table()
    for node in dump.nodes:
        _tensor_listing.detail(dump, node)


@pytest.mark.parametrize("classic", [False, True])
def test_dumps(tmp_path, classic):
    folder = tmp_path / "dump"
    debugexec.export_classic(FIXTURE, folder) if classic else shutil.copytree(FIXTURE, folder)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    weights = [1 if path.suffix == ".npy" else 8 for path in files]

    def attempt(chance):
        path = chance.choices(files, weights)[0]
        data = path.read_bytes()
        path.write_bytes(mutate(data, path.name, chance))
        try:
            use_fully(folder, FIXTURE)
        finally:
            path.write_bytes(data)

    fuzz(attempt)
