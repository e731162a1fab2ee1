"""What `sanitize` finds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from debugexec._types.nodes import Node

Kind = Literal[
    "read_outside",
    "write_outside",
    "input_overwritten",
    "output_unwritten",
    "read_before_write",
    "parallel_order",
    "static_bounds",
    "crash",
]
OUTSIDE: tuple[Kind, ...] = ("read_outside", "write_outside")
Gap = Literal[
    "opaque",
    "external",
    "crashed_before",
    "unrepeatable",
    "maybe_in_place",
    "barrier",
    "own_runtime",
    "unreadable_tir",
]
"""Why a call, or one side of it, could not be examined."""
WHOLE_GAPS: tuple[Gap, ...] = ("opaque", "external", "crashed_before")


@dataclass(frozen=True)
class Buffer:
    """An argument of a call, or scratch memory of its kernel."""

    argument: int | None
    """The position among the call's arguments; None for scratch memory."""
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    name: str | None = None
    """For scratch memory: its name in the TIR, where that is known."""


STACK = Buffer(None)


@dataclass(frozen=True)
class BadIndex:
    """The element of an integer argument that sent the kernel outside a buffer."""

    argument: int
    position: tuple[int, ...]
    value: int


@dataclass(frozen=True)
class Finding:
    kind: Kind
    buffer: Buffer | None = None
    distance: int | None = None
    """Of the nearest access outside the buffer, in elements: 1 is just past its end, and -1 just before its start."""
    farthest: int | None = None
    """Likewise of the farthest that was seen."""
    elements: int | None = None
    """How many elements are affected: of the buffer, or for scratch memory, of the results."""
    first: tuple[int, ...] | None = None
    """The position of the first of them in the buffer."""
    bad_index: BadIndex | None = None
    detail: str | None = None
    """How the kernel crashed, or what the static checker says of the index."""


@dataclass(frozen=True)
class Examination:
    """Of one kernel call."""

    node: Node
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Gap, ...] = ()
    has_tir: bool = False
    """Whether the static checker read its kernel."""

    @property
    def is_examined(self) -> bool:
        return bool(self.findings) or not any(gap in WHOLE_GAPS for gap in self.gaps)


@dataclass
class History:
    """What is known so far by node index, with which a new process goes on after a crash."""

    examinations: dict[int, Examination] = field(default_factory=dict)
    crashes: Counter[int] = field(default_factory=Counter)


@dataclass(frozen=True)
class Survey:
    """Of one run of a model."""

    model: str
    examinations: tuple[Examination, ...]
    generated_inputs: tuple[str, ...] = ()
    stopped: str | None = None
    """The error that ended the run before the model's end, if one did."""
