"""The files of a live run, written from made-up times."""

import json

import numpy as np
import pytest

import debugexec
from debugexec._dump import live
from debugexec._dump.writer import RunWriter
from debugexec._types import Conditions, Node, Run
from debugexec._types.live import Entry, KeptCalls, LiveIndex, Route
from debugexec.errors import DumpError, InputError


@pytest.fixture
def stored(tmp_path):
    writer = RunWriter(tmp_path, Run(Conditions(entry="decode", tensors="none")))
    for index, name in enumerate(["matmul", "attention", "inner"]):
        writer.add_node(Node(index, name, name))
    route = Route(".", 4, 48, 11, 13, 2, 2, (None, None, 1), (((1, 64), None),))
    starts, durations = np.array([[0, 4, 5], [0, 4, 5.0]]), np.array([[3, 6, 4], [3, 8, 5.0]])
    zeros = np.zeros(2, np.int64)
    calls = KeptCalls(np.array([0, 2]), np.array([0, 40.0]), np.array([11, 13.0]), zeros, zeros, starts, durations)
    live.write_calls(writer, route, calls, np.array([3, 7.5, 4.25]))
    live.write_index(writer.folder, LiveIndex("native", 100, (Entry("decode", 4, (route,), ("x", "cache")),)))
    writer.finish()
    return writer.folder


def test_a_nested_kernel_is_counted_once(stored):
    run = live.open_live(stored.parent)
    (route,) = run.entry().routes
    assert run.entry("decode").mean_us == 12
    assert route.shapes == (((1, 64), None),)
    assert run.calls(route).positions.tolist() == [0, 2]
    assert run.calls(route).node_durations_us[:, 1].tolist() == [6, 8]
    assert run.dump(route).samples("attention").tolist() == [2, 3]
    assert debugexec.open_dump(stored.parent).samples("inner").tolist() == [4, 5]
    with pytest.raises(InputError, match="Did you mean 'decode'"):
        run.entry("decod")


@pytest.mark.parametrize(
    "change", [{"folder": ".."}, {"calls": 5}, {"kept": 3}, {"parents": [2, None, 1]}, {"shapes": []}]
)
def test_a_damaged_index_is_refused(stored, change):
    document = json.loads((stored / "live.json").read_text())
    document["entries"][0]["routes"][0].update(change)
    (stored / "live.json").write_text(json.dumps(document))
    with pytest.raises(DumpError, match="damaged"):
        run = live.open_live(stored)
        run.calls(run.entry().routes[0])
