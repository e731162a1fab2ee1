"""The user's own steps and a model's nodes, over many iterations, on one clock."""

import contextlib
import itertools
import os
import threading
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from debugexec._analysis import layers
from debugexec._analysis.profile import memory
from debugexec._base import counted
from debugexec._build.costs.cost import with_cost
from debugexec._dump.dump import Dump
from debugexec._dump.reader import open_dump
from debugexec._dump.writer import RunWriter
from debugexec._types import Argument, Conditions, Node, NodeTiming, Run, Span, Timing
from debugexec._version import VERSION
from debugexec._workflows.live.journal import announce_span
from debugexec._workflows.timeline.span_context import SpanContext
from debugexec.errors import InputError
from debugexec.report import _spans, _trace

if TYPE_CHECKING:
    from debugexec._measure.iterations import Iterations, Method
    from debugexec._session.session import Session

clock: Callable[[], int] = time.perf_counter_ns

# The spans that are open in this thread or coroutine, of any timeline, outermost first.
_open_spans: ContextVar[tuple[tuple["Timeline", str], ...]] = ContextVar("debugexec_spans", default=())


@dataclass(eq=False)
class _Model:
    name: str
    session: "Session"
    iterations: "Iterations"
    routes: dict[tuple[Node, ...], "_Route"] = field(default_factory=dict)
    last_route: "_Route | None" = None


@dataclass(frozen=True, eq=False)
class _Route:
    """One list of calls. A model has several if its branches or shapes vary."""

    model: _Model
    nodes: list[Node]
    outputs: tuple[Argument, ...]


@dataclass(frozen=True)
class _Calls:
    route: _Route
    starts_ns: Sequence[int]
    ends_ns: Sequence[int]
    method: "Method"

    @property
    def durations_ns(self) -> list[int]:
        return [end - start for start, end in zip(self.starts_ns, self.ends_ns, strict=True)]


@dataclass
class _Entry:
    path: tuple[str, ...]
    thread: int
    start_ns: int = 0
    end_ns: int | None = None
    calls: _Calls | None = None


class Timeline:
    """Collects spans and model runs from any thread. Its results cover what has ended so far."""

    def __init__(self) -> None:
        self._origin_ns = clock()
        self._entries: list[_Entry] = []
        self._models: dict[Session, _Model] = {}
        self._lock = threading.Lock()
        self._this_thread = threading.local()
        self._thread_numbers = itertools.count()

    def span(self, name: str) -> SpanContext:
        """Times a block, or each call of the function that it decorates. Spans nest."""
        if not isinstance(name, str) or not name:
            raise InputError(f"A span's name must be text, such as 'load', not {name!r}.")
        return SpanContext(lambda: self._entry(name))

    @contextlib.contextmanager
    def _entry(self, name: str) -> Iterator[_Entry]:
        if not hasattr(self._this_thread, "number"):
            self._this_thread.number = next(self._thread_numbers)
        opened = (self, name)
        _open_spans.set((*_open_spans.get(), opened))
        entry = _Entry(tuple(name for owner, name in _open_spans.get() if owner is self), self._this_thread.number)
        self._entries.append(entry)
        entry.start_ns = clock()
        try:
            yield entry
        finally:
            entry.end_ns = clock()
            announce_span(name, entry.start_ns, entry.end_ns)
            # By identity, as a generator's span may end out of turn.
            _open_spans.set(tuple(each for each in _open_spans.get() if each is not opened))

    def run(self, module: object, /, **inputs: object) -> list[Any]:
        """Runs a module from `create` once, noting each node's time. It returns what `get_output` would."""
        model = self._model(module)
        with model.session.exclusive():
            with self._entry(model.name) as entry:
                model.session.set_inputs(inputs)
                done = model.iterations.run(clock)
            route = model.last_route
            if route is None or done.method == "traced live":  # the other methods repeat the last run's calls
                fresh = _Route(model, done.recording.nodes, done.recording.output_sources)
                route = model.last_route = model.routes.setdefault(tuple(fresh.nodes), fresh)
            entry.calls = _Calls(route, array("q", done.starts_ns), array("q", done.ends_ns), done.method)
            model.session.keep(replace(done.recording, outputs=done.outputs, originals=[]), replayable=False)
        return list(done.outputs)

    def _model(self, module: object) -> _Model:
        # Spans alone need no TVM.
        from debugexec._measure.iterations import Iterations
        from debugexec._session.session import session_of

        if (session := session_of(module)) is None:
            raise InputError(f"run takes a module from graph_executor.create(), not {type(module).__name__}.")
        with self._lock:
            if session not in self._models:
                name = f"model {len(self._models) + 1}" if self._models else "model"
                self._models[session] = _Model(name, session, Iterations(session.program))
            return self._models[session]

    def _ended(self) -> list[tuple[_Entry, int]]:
        return [(entry, entry.end_ns) for entry in list(self._entries) if entry.end_ns is not None]

    def _runs(self) -> list[_Calls]:
        return [entry.calls for entry in list(self._entries) if entry.calls]

    def records(self) -> list[dict[str, Any]]:
        """One dict for each span name and then each node, as `pandas.DataFrame` takes them."""
        spans, nodes = defaultdict(list), defaultdict(list)
        for entry, end_ns in self._ended():
            spans[entry.path].append(end_ns - entry.start_ns)
        for calls in self._runs():
            for node, duration in zip(calls.route.nodes, calls.durations_ns, strict=True):
                nodes[calls.route.model.name, node.name, node.layers, node.ops].append(duration)
        prefixes = (path[: depth + 1] for path in spans for depth in range(len(path)))
        rank = {prefix: position for position, prefix in enumerate(dict.fromkeys(prefixes))}
        rows = []
        for path in sorted(spans, key=lambda path: [rank[path[: depth + 1]] for depth in range(len(path))]):
            identity = {"kind": "span", "name": path[-1], "within": "/".join(path[:-1]), "depth": len(path) - 1}
            rows.append(_spans.record({**identity, "layer": None}, spans[path]))
        for (model, name, layer_names, ops), durations in nodes.items():
            layer = layers.main_layer(Node(0, name, name, layer_names, ops))
            identity = {"kind": "node", "name": name, "within": model, "depth": 1, "layer": layer}
            rows.append(_spans.record(identity, durations))
        return rows

    def table(self, *, wide: bool = False) -> str:
        """`wide` lists every node and clips no name."""
        runs, notes = self._runs(), []
        if live := sum(calls.method == "traced live" for calls in runs):
            notes.append(f"{live:,} of {counted(len(runs), 'model run')} traced live, which adds time between nodes.")
        return _spans.table(self.records(), notes, wide)

    def __str__(self) -> str:
        return self.table()

    def trace(self) -> str:
        """Chrome trace JSON, for Perfetto."""
        origin, spans, passes = self._origin_ns, [], []
        live: dict[_Route, list[int]] = {}
        for entry, end_ns in self._ended():
            calls = entry.calls
            args = {"method": calls.method} if calls else {}
            spans.append(
                _trace.Slice(entry.path[-1], "span", entry.start_ns - origin, end_ns - origin, entry.thread, args)
            )
            if calls:
                route = calls.route
                if route not in live:
                    live[route] = memory.live_bytes(route.nodes, route.outputs)
                starts, ends = ([tick - origin for tick in ticks] for ticks in (calls.starts_ns, calls.ends_ns))
                passes.append(_trace.Pass(route.nodes, starts, ends, live[route], entry.thread))
        return _trace.document(_trace.MEASURED_TIMELINE, spans, passes, {})

    def save(self, root: str | os.PathLike[str]) -> Dump:
        """A new dump under `root`, with no tensors. Its nodes are the list of calls that ran most often."""
        runs = self._runs()
        route = Counter(calls.route for calls in runs).most_common(1)[0][0] if runs else None
        writer = RunWriter(Path(root), Run(Conditions(debugexec_version=VERSION, tensors="none")))
        if route:
            _write_nodes(writer, route, [calls for calls in runs if calls.route is route])
        writer.write_spans(list(self._stored_spans(route)))
        writer.finish()
        return open_dump(writer.folder)

    def _stored_spans(self, described: _Route | None) -> Iterator[Span]:
        def span(name: str, start_ns: int, end_ns: int, thread: int, node: int | None = None) -> Span:
            return Span(name, (start_ns - self._origin_ns) / 1e3, (end_ns - start_ns) / 1e3, thread, node)

        for entry, end_ns in self._ended():
            yield span(entry.path[-1], entry.start_ns, end_ns, entry.thread)
            if calls := entry.calls:
                for node, start, end in zip(calls.route.nodes, calls.starts_ns, calls.ends_ns, strict=True):
                    yield span(node.name, start, end, entry.thread, node.index if calls.route is described else None)


def _write_nodes(writer: RunWriter, route: _Route, runs: list[_Calls]) -> None:
    from debugexec._measure import conditions

    session = route.model.session
    kernels = session.program.info.kernels if session.program.info else {}
    writer.write_kernels(kernels)
    for node in route.nodes:
        writer.add_node(with_cost(node, kernels))
    calls_us = np.array([calls.durations_ns for calls in runs]).T / 1e3
    timed = {
        node.index: NodeTiming(len(runs), samples.mean(keepdims=True), samples)
        for node, samples in zip(route.nodes, calls_us, strict=True)
    }
    writer.write_timing(Timing("graph", None, timed, end_to_end_method="see the timeline's spans, with --format trace"))
    gathered = conditions.gather(session.program, session.provenance, "none")
    writer.update(conditions=gathered, outputs=route.outputs)
