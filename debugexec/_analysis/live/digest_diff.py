"""Two watched runs held against each other by the digests of their calls' results.

Equal digests show equal bits. Unequal ones may be rounding, unless an integer or the largest float says otherwise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from debugexec._analysis.numerics.closeness import Tolerance, coarsest
from debugexec._analysis.numerics.divergence import OutputResult
from debugexec._base import counted, listing
from debugexec._dump.live import LiveRun
from debugexec._types.live import Digest, Digested, Entry


class UnlikeCall(NamedTuple):
    start_us: float
    """In A. It puts the calls of different entries in order."""
    entry: str
    call: int
    proof: str | None
    """What shows that the results are beyond tolerance, if anything does."""


@dataclass
class DigestDiff:
    same: int = 0
    unlike: list[UnlikeCall] = field(default_factory=list)
    """In the order in which they were made."""
    left_out: int = 0
    """Calls that were thinned, failed, ran in only one run, or have a result that no digest covers."""
    outputs: list[OutputResult] = field(default_factory=list)
    """One for each entry that gives a tensor."""
    without_tensors: list[str] = field(default_factory=list)

    @property
    def compared(self) -> int:
        return self.same + len(self.unlike)

    def coverage(self) -> Iterator[str]:
        calls = counted(self.compared + self.left_out, "call")
        yield f"The results of {self.same:,} of {calls} are the same bit for bit."
        if self.left_out:
            yield f"{counted(self.left_out, 'call')} had no digest in both runs, and may differ."
        if self.without_tensors:
            yield f"No kernel computes a result of {listing(self.without_tensors, 4)}, so those calls are left out."


class _Call(NamedTuple):
    start_us: float
    covered: Digested
    digest: Digest


def compare_digests(a: LiveRun, b: LiveRun, tolerance: Tolerance) -> DigestDiff:
    found = DigestDiff()
    in_a, in_b = ({entry.name: entry for entry in run.index.entries} for run in (a, b))
    for name in in_a | in_b:
        entries = [each[name] for each in (in_a, in_b) if name in each]
        if all(map(_gives_no_tensor, entries)):
            found.without_tensors.append(name)
            continue
        own, others = _calls(a, in_a.get(name)), _calls(b, in_b.get(name))
        pairs = {
            position: (call, other)
            for position, call in own.items()
            if (other := others.get(position)) and _can_be_compared(call.covered, other.covered)
        }
        unlike = [
            UnlikeCall(call.start_us, name, position, _proof(call, other, tolerance))
            for position, (call, other) in pairs.items()
            if call.digest.bits != other.digest.bits
        ]
        left_out = max(entry.calls for entry in entries) - len(pairs)
        found.same, found.left_out = found.same + len(pairs) - len(unlike), found.left_out + left_out
        found.unlike += unlike
        found.outputs.append(_result(name, unlike, left_out))
    found.unlike.sort(key=lambda call: call.start_us)
    return found


def _gives_no_tensor(entry: Entry) -> bool:
    return entry.calls == sum(route.calls for route in entry.routes if route.digested and not route.digested.order)


def _calls(run: LiveRun, entry: Entry | None) -> dict[int, _Call]:
    calls = {}
    for route in entry.routes if entry else ():
        if route.digested and route.digested.order:
            kept = run.calls(route)
            for position, start, digest in zip(kept.positions, kept.starts_us, run.digests(route), strict=True):
                calls[int(position)] = _Call(float(start), route.digested, digest)
    return calls


def _can_be_compared(a: Digested, b: Digested) -> bool:
    return (a.order, a.count) == (b.order, b.count)


def _proof(a: _Call, b: _Call, tolerance: Tolerance) -> str | None:
    if set(a.covered.order) - {None} != set(range(a.covered.count)):  # the difference may be in no result
        return None
    if a.digest.integers != b.digest.integers:
        return "An integer result differs."
    expected, actual = a.digest.peak, b.digest.peak
    if math.isnan(expected) or math.isnan(actual) or expected == actual:
        return None
    # Where every element is within tolerance, so is the largest.
    peak = min(expected, actual) if math.isinf(expected + actual) else max(expected, actual)
    rtol, atol = tolerance.limits(coarsest([a.covered.dtype, b.covered.dtype]), peak)
    if abs(actual - expected) <= atol + rtol * peak:
        return None
    return f"The largest magnitude in a result is {expected:.6g} in A, and {actual:.6g} in B."


def _result(entry: str, unlike: list[UnlikeCall], left_out: int) -> OutputResult:
    if any(call.proof for call in unlike):
        return OutputResult(entry, "diverged", reason=f"{counted(len(unlike), 'call')} with other bits")
    if unlike or left_out:
        reason = f"{counted(len(unlike), 'call')} with other bits, and {left_out:,} without a digest in both runs"
        return OutputResult(entry, "not_compared", reason=reason)
    return OutputResult(entry, "match")
