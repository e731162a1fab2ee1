"""Live runs with chosen times, written by the real writer. It needs no TVM."""

from dataclasses import dataclass, field

import numpy as np
from support.dumps import write_dump

from debugexec._dump import live
from debugexec._dump.writer import RunWriter
from debugexec._types import Conditions, Node, Run
from debugexec._types.live import Capture, Entry, KeptCalls, LiveIndex, Route

GAP_US = 2
"""Before each call's first node."""


@dataclass
class Calls:
    """One route. `own_us` has a row for each call, and a column for each node's time without its nested kernels."""

    entry: str
    nodes: list
    own_us: object
    parents: tuple = ()
    every: int = 1
    shapes: list = field(default_factory=list)
    positions: object = None
    starts_us: object = None
    thread: int = 0


def node(name, layer=None):
    return {"name": name, "kernel": name, "layers": (layer,) if layer else (), "ops": ("Op",) if layer else ()}


def write_live(root, routes, *, pause_us=10, wall_us=None, captures=None, failed=None, **index):
    """Calls follow each other with a pause before each, unless they have `starts_us`. The first route is the folder.

    `captures` maps `(entry, call)` to the nodes that `write_dump` takes, and `failed` an entry to its failed calls.
    """
    home = RunWriter(root, Run(Conditions(tensors="none")))
    clock, by_entry = 0, {name: [] for name in failed or {}}
    for calls in routes:
        writer = RunWriter(home.folder / live.ROUTES, home.run) if calls is not routes[0] else home
        route, clock = _write_route(writer, home.folder, calls, clock, pause_us)
        by_entry.setdefault(calls.entry, []).append(route)
        if writer is not home:
            writer.finish()
    entries = []
    for name, own in by_entry.items():
        lost = (failed or {}).get(name, 0)
        ranked = tuple(sorted(own, key=lambda route: -route.total_us))
        entries.append(Entry(name, sum(route.calls for route in own) + lost, ranked, ("tokens", "cache"), lost))
    captured = []
    for (entry, call), nodes in (captures or {}).items():
        folder = write_dump(home.folder / live.CAPTURES, nodes, entry=entry)
        captured.append(Capture(entry, call, folder.relative_to(home.folder).as_posix()))
    wall_us = clock if wall_us is None else wall_us
    live.write_index(home.folder, LiveIndex("native", wall_us, tuple(entries), captures=tuple(captured), **index))
    home.finish()
    return home.folder


def _write_route(writer, home, calls, clock, pause_us):
    for index, fields in enumerate(calls.nodes):
        writer.add_node(Node(index, **fields))
    own = np.array(calls.own_us, dtype=float)
    count, whole = len(own), own.copy()
    for index, parent in enumerate(calls.parents):
        if parent is not None:
            whole[:, parent] += own[:, index]
    durations = own.sum(axis=1) + GAP_US
    ends = clock + np.cumsum(durations + pause_us)
    starts = ends - durations if calls.starts_us is None else np.array(calls.starts_us, dtype=float)
    shapes = [(tuple(shape), None) for shape in calls.shapes or [(1, 1)] * count]
    distinct = tuple(dict.fromkeys(shapes[:: calls.every]))
    positions = np.arange(count) if calls.positions is None else np.array(calls.positions)
    kept = slice(None, None, calls.every)
    rows = KeptCalls(
        positions[kept],
        starts[kept],
        durations[kept],
        np.full(count, calls.thread)[kept],
        np.array([distinct.index(shape) for shape in shapes[kept]]),
        (GAP_US + np.cumsum(own, axis=1) - own)[kept],
        whole[kept],
    )
    totals = map(float, (durations.sum(), durations.min(), durations.max()))
    folder = writer.folder.relative_to(home).as_posix()
    route = Route(folder, count, *totals, len(rows.positions), calls.every, calls.parents, distinct)
    live.write_calls(writer, route, rows, whole.mean(axis=0))
    return route, float(ends[-1])


STEP = [
    node("matmul", "layers.0.mlp/MatMul"),
    node("attention", "layers.0.attn/Attention"),
    node("append_kv"),
    node("batch_decode"),
    node("matmul", "layers.1.mlp/MatMul"),
]
PARENTS = (None, None, 1, 1, None)


def chat(root, steps=120, every=1, **index):
    """Decode step i takes 107 + i µs, and all the growth is in one nested kernel. A prefill takes 50 µs a token."""
    decode = [[40, 1, 4, 30 + step, 30] for step in range(steps)]
    lengths = [8, 32, 16]
    prefill = [[20 * n, 2 * n, 3 * n, 5 * n, 20 * n] for n in lengths]
    routes = [
        Calls("decode", STEP, decode, PARENTS, every),
        Calls("prefill", STEP, prefill, PARENTS, shapes=[(1, n) for n in lengths]),
    ]
    return write_live(root, routes, **index)
