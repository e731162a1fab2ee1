"""What a search for the stage is given, and what it finds. Neither needs TVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from debugexec._analysis.numerics.closeness import Limits
from debugexec._base import Array
from debugexec._build.foreign import SourceModel
from debugexec._build.options import BuildOptions


class Wanted(NamedTuple):
    """An output that the build gets wrong."""

    name: str
    position: int
    expected: Array
    limits: Limits


@dataclass(frozen=True)
class Subject:
    """A model that shows the fault: a piece, or the whole."""

    model: SourceModel
    options: BuildOptions
    inputs: Sequence[Array]
    output_count: int
    wanted: Sequence[Wanted]
    same_dtypes: bool = False
    """Whether an output in another dtype is wrong, whatever its values."""
    has_built_up: bool = False
    """Whether the error is the sum of many small ones, which the plainest build may have too."""


@dataclass(frozen=True)
class Finding:
    stage: str | None
    verdict: str
    evidence: str
    is_own: bool = False
    diff: str | None = None
    script: str | None = None


def no_stage(reason: str) -> Finding:
    return Finding(None, "No compiler stage could be shown.", f"The stage is not known: {reason}.")
