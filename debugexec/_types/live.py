"""A live run: many calls of several entry functions, timed in the user's own loop. Times are microseconds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from debugexec._types.run import Failure
from debugexec._types.timing import Samples, Span

Shapes = tuple[tuple[int, ...] | None, ...]
"""For each parameter: a tensor's shape, a Shape's values, an integer as a 1-tuple, or None for anything else."""


class Digest(NamedTuple):
    """What a watched run keeps of one call's results."""

    bits: int
    """A hash of the dtype, the shape and the bytes of each."""
    integers: int
    """A hash of the bytes of those that hold integers or booleans."""
    peak: float
    """The largest magnitude in the float result that was computed last; NaN if there is none."""


@dataclass(frozen=True)
class Digested:
    """Which tensors the digests of a route cover."""

    order: tuple[int | None, ...]
    """For each result, its place among those tensors; None for an object that the call hands back, such as a cache.
    Empty if no kernel computes a result."""
    count: int
    dtype: str
    """The coarsest among the results."""


@dataclass(frozen=True)
class Route:
    """The calls of one entry function that ran the same kernels in the same order."""

    folder: str
    """Its format-1 run, relative to the live run's folder."""
    calls: int
    """Every call, kept or not. `total_us`, `shortest_us` and `longest_us` cover them all too."""
    total_us: float
    shortest_us: float
    longest_us: float
    kept: int
    """How many calls have their own samples."""
    kept_every: int = 1
    """The thinning: one call in this many was kept, starting with the first."""
    parents: tuple[int | None, ...] = ()
    """For each node, the node that it ran inside. Empty if none is nested."""
    shapes: tuple[Shapes, ...] = ()
    """The distinct argument shapes of the kept calls."""
    digested: Digested | None = None
    """None if the kept calls have no digests that cover all their results."""


@dataclass(frozen=True)
class Entry:
    name: str
    """The function's name. Where different executables share it, the later ones end in `#2`, `#3` and so on."""
    calls: int
    """Every call that began: those of the routes, and the failed and unrecorded ones."""
    routes: tuple[Route, ...] = ()
    """The one with the most time first."""
    parameters: tuple[str, ...] = ()
    """The names of the parameters that `Shapes` describes."""
    failed_calls: int = 0
    """Calls that raised, crashed or were cut off by detaching. They are in no route."""
    unrecorded_calls: int = 0
    """Calls on a new route that the log had no room for."""
    unrecorded_us: float = 0

    @property
    def total_us(self) -> float:
        return sum(route.total_us for route in self.routes) + self.unrecorded_us

    @property
    def mean_us(self) -> float | None:
        """Exact, over the calls that returned; None if none did."""
        returned = self.calls - self.failed_calls
        return self.total_us / returned if returned else None


@dataclass(frozen=True)
class Finding:
    """Where a NaN or an Inf first showed in a kernel's output."""

    entry: str
    call: int
    """From 0, within the entry."""
    node: int
    """The node's index in that call."""
    name: str
    layers: tuple[str, ...] = ()
    came_from: tuple[str, ...] = ()
    """The weights and inputs of the node that already held a NaN or an Inf."""


@dataclass(frozen=True)
class Watch:
    first_nan: Finding | None = None
    first_inf: Finding | None = None
    """The first Inf that is an alarm, as it reached the function's result or turned into the first NaN."""
    harmless_inf: tuple[Finding, ...] = ()
    """Nodes that made an Inf which went no further, as a mask's does."""


@dataclass(frozen=True)
class Capture:
    """One call whose tensors were stored, as an ordinary run."""

    entry: str
    call: int
    folder: str


@dataclass(frozen=True)
class LiveIndex:
    method: Literal["native", "instrument"]
    wall_us: float
    """From attaching to detaching. Every start is counted from the same origin."""
    entries: tuple[Entry, ...] = ()
    """In the order of their first calls."""
    watch: Watch | None = None
    """None if the outputs were not scanned."""
    captures: tuple[Capture, ...] = ()
    spans: tuple[Span, ...] = ()
    """The user's own, from any `Timeline`."""
    notes: tuple[str, ...] = ()
    """Sentences that every report must show: what the times include, and what was not seen."""
    failure: Failure | None = None


@dataclass(frozen=True, eq=False)
class KeptCalls:
    """The kept calls of one route, in order. Each array has a row for each call."""

    positions: NDArray[np.int64]
    """From 0, within the entry."""
    starts_us: Samples
    durations_us: Samples
    threads: NDArray[np.int64]
    """Numbered from 0, as the spans' threads are."""
    shapes: NDArray[np.int64]
    """Indices into `Route.shapes`."""
    node_starts_us: Samples
    """A column for each node: its start, counted from the call's start."""
    node_durations_us: Samples
    """A column for each node. Unlike the run's own samples, these include the kernels nested in the node."""
