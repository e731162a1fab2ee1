"""From trials of one call to findings.

Two trials differ in everything on which a correct kernel does not depend. Only where their results differ, or one
left a buffer, do further trials change one thing at a time to find the cause.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._runtime.program import Call
from debugexec._types.memory_faults import STACK, BadIndex, Buffer, Finding, Gap, Kind
from debugexec._workflows.sanitize.guards import ALIGNMENT, PAGE, Fill, Stray
from debugexec._workflows.sanitize.operands import Operand, element_bytes, operands_of
from debugexec._workflows.sanitize.trial import Change, Outcome, Sandbox, Setup, contents_poison

_POISONS: tuple[Fill, ...] = ("low", "high")
# What stands in for an index, in the search for the one at fault. One comes first, as the integers may be divisors.
_SAFE_INDICES = (1, 0)
Witness = Callable[[Sequence[Operand]], bool]
"""Whether a fault shows again on other values."""


class Diagnosis:
    def __init__(self, sandbox: Sandbox, call: Call, announce: Callable[[list[Finding]], None]) -> None:
        """`announce` is given what is known so far, whenever the process may not live to tell more."""
        self.operands = operands_of(call)
        self.findings: list[Finding] = []
        self.gaps: list[Gap] = []
        self.results: dict[Buffer, Array] = {}
        """What the model is to go on with. For a faulty kernel, all that it should not have read was zero."""
        self._given = self.operands
        self._sandbox = sandbox
        self._call = call
        self._announce = announce
        self._plain = Setup()
        self._stored_to: set[Buffer] = set()
        self._outcomes_with_strays: list[Outcome] = []

    def tame_indices(self) -> bool:
        """Brings integers that are beyond every axis near enough for the guards. False if there is none."""
        limit = max((size for operand in self.operands for size in operand.buffer.shape or ()), default=0) + 1
        tamed = []
        for operand in self.operands:
            if _holds_integers(operand):
                values = _integers(operand)
                kind = np.iinfo(values.dtype)
                clipped = values.clip(max(-2 * limit, kind.min), min(limit, kind.max))
                operand = (
                    operand if np.array_equal(clipped, values) else replace(operand, values=clipped.view(np.uint8))
                )
            tamed.append(operand)
        self.operands = tamed
        return any(new is not old for new, old in zip(tamed, self._given, strict=True))

    def run(self, is_repeat: bool = False) -> None:
        """`is_repeat` says that a healthy call reached the same addresses. One trial then does, if all goes well."""
        first = self._trial(Setup("low"))
        self.results = first.results
        if is_repeat and not (first.strays or first.error or first.has_barrier or self._inputs_among(first)):
            return
        if first.has_barrier:  # its tasks wait for each other, so they cannot take turns
            self._plain, self._outcomes_with_strays = Setup(tasks="one"), []
            self.gaps.append("barrier")
            first = self._trial(self._plain._replace(fill="low"))
        self._stored_to = self._inputs_among(first)
        second = self._trial(Setup("high", False, "one" if first.has_barrier else "out of order"))
        self.results = first.results
        if self._outcomes_with_strays or first.error or not first.agrees_with(second):
            self._explain()
        for operand in self.operands:
            if operand.buffer in self.results and not operand.outputs:
                changed = _differing(operand.buffer, self.results[operand.buffer], operand.values)
                self.findings.append(_about_elements(Finding("input_overwritten", operand.buffer), changed))

    def _inputs_among(self, outcome: Outcome) -> set[Buffer]:
        return {each.buffer for each in self.operands if each.buffer in outcome.results and not each.outputs}

    def _trial(self, setup: Setup, operands: Sequence[Operand] | None = None) -> Outcome:
        def before_crash(outcome: Outcome) -> None:
            self._announce(self.findings or [found for found, _ in self._seen_outside([outcome])])

        outcome = self._sandbox.run(self._call, operands or self.operands, setup, self._stored_to, before_crash)
        if outcome.strays and operands is None and setup.change is None:
            self._outcomes_with_strays.append(outcome)
        return outcome

    def _explain(self) -> None:
        plain = self._trial(self._plain)
        self.results = plain.results
        outside = self._seen_outside(self._outcomes_with_strays)
        if plain.error:
            self.findings.append(Finding("crash", detail=f"fails: {plain.error}"))
        elif not plain.agrees_with(self._trial(self._plain)):
            self.gaps.append("unrepeatable")
        else:
            for buffer in [*(operand.buffer for operand in self.operands), *plain.scratch]:
                outside = self._with_read_just_beyond(buffer, plain, outside)
            for buffer in [*(each.buffer for each in self.operands if each.is_fresh), *plain.scratch, STACK]:
                self.findings += self._uses_of_poison(buffer, plain)
            if plain.parallel_loops and not plain.has_barrier:
                self.findings += self._races(plain)
            if not (outside or self.findings):
                self.gaps.append("unrepeatable")
        self.findings[:0] = [found for found, _ in outside]
        self._announce(self.findings)
        for position, (found, witness) in enumerate(outside):
            if bad_index := self._bad_index(found, witness):
                self.findings[position] = replace(found, bad_index=bad_index)
            if self.operands is not self._given:  # the distances are those of the tamed indices
                self.findings[position] = replace(self.findings[position], distance=None, farthest=None)

    def _seen_outside(self, outcomes: Sequence[Outcome]) -> list[tuple[Finding, Witness]]:
        """One finding for each buffer, kind of access and side."""
        distances: dict[tuple[Buffer, bool, bool], list[int]] = {}
        setups: dict[tuple[Buffer, bool, bool], Setup] = {}
        for outcome in outcomes:
            for buffer, strays in outcome.strays.items():
                for stray in sorted(strays):
                    key = buffer, stray.is_write, stray.offset < 0
                    distances.setdefault(key, []).append(self._distance(buffer, stray))
                    setups.setdefault(key, outcome.setup)
        found = []
        for key, seen in distances.items():
            kind: Kind = "write_outside" if key[1] else "read_outside"
            finding = Finding(kind, key[0], min(seen, key=abs), max(seen, key=abs))
            found.append((finding, self._strays_again(setups[key], *key)))
        return found

    def _strays_again(self, setup: Setup, buffer: Buffer, is_write: bool, is_before: bool) -> Witness:
        def witness(operands: Sequence[Operand]) -> bool:
            strays = self._trial(setup, operands).strays[buffer]
            return any((stray.is_write, stray.offset < 0) == (is_write, is_before) for stray in strays)

        return witness

    def _nbytes(self, buffer: Buffer) -> int:
        sizes = (operand.values.size for operand in self.operands if operand.buffer == buffer)
        return next(sizes, math.prod(buffer.shape or ()) * element_bytes(buffer))

    def _distance(self, buffer: Buffer, stray: Stray) -> int:
        if stray.offset < 0:
            return stray.offset // element_bytes(buffer)
        return (stray.offset - self._nbytes(buffer)) // element_bytes(buffer) + 1

    def _with_read_just_beyond(
        self, buffer: Buffer, plain: Outcome, outside: list[tuple[Finding, Witness]]
    ) -> list[tuple[Finding, Witness]]:
        """Adds a read of the few bytes between a buffer's end and its guard, which shows only in the results."""
        size = element_bytes(buffer)
        count = -self._nbytes(buffer) % ALIGNMENT // size

        def depends_on(elements: int, operands: Sequence[Operand] | None = None) -> bool:
            base = plain if operands is None else self._trial(self._plain, operands)
            setups = (self._plain._replace(change=Change(buffer, "beyond", fill, elements * size)) for fill in _POISONS)
            return any(not base.agrees_with(self._trial(setup, operands)) for setup in setups)

        if not count or not depends_on(count):
            return outside
        nearest = bisect.bisect_left(range(count), True, lo=1, key=depends_on)
        for position, (found, witness) in enumerate(outside):
            if (found.kind, found.buffer) == ("read_outside", buffer) and (found.distance or 0) > 0:
                return [*outside[:position], (replace(found, distance=nearest), witness), *outside[position + 1 :]]
        return [*outside, (Finding("read_outside", buffer, nearest, nearest), lambda each: depends_on(count, each))]

    def _uses_of_poison(self, buffer: Buffer, plain: Outcome) -> Iterator[Finding]:
        """What the results owe to the values that an output or scratch memory held before the call."""
        outcomes = [self._trial(self._plain._replace(change=Change(buffer, "contents", fill))) for fill in _POISONS]
        affected = _affected(plain, outcomes)
        if buffer.argument is None:
            if count := sum(int(mask.sum()) for mask in affected.values()):
                yield Finding("read_before_write", buffer, elements=count)
            return
        written = np.zeros_like(affected[buffer])
        for outcome in (plain, *outcomes):
            values = outcome.results[buffer]
            page = contents_poison(buffer, outcome.setup.fill_of(buffer))
            written |= _differing(buffer, values, np.tile(page, values.size // PAGE + 1)[: values.size])
        if not written.all():
            yield _about_elements(Finding("output_unwritten", buffer), ~written)
        affected[buffer] &= written
        if any(mask.any() for mask in affected.values()):
            yield _about_elements(Finding("read_before_write", buffer), affected[buffer])

    def _races(self, plain: Outcome) -> Iterator[Finding]:
        for buffer, mask in _affected(plain, [self._trial(Setup(tasks="out of order"))]).items():
            if mask.any():
                yield _about_elements(Finding("parallel_order", buffer), mask)

    def _bad_index(self, found: Finding, witness: Witness) -> BadIndex | None:
        """With all integers made safe the fault must go. They are then put back, up to the one that brings it back."""
        suspects = [i for i, each in enumerate(self.operands) if _holds_integers(each) and each.buffer != found.buffer]
        starts = [0, *itertools.accumulate(_integers(self.operands[i]).size for i in suspects)]

        def shows_with(kept: int, safe: int) -> bool:
            operands = list(self.operands)
            for i, start in zip(suspects, starts, strict=False):
                values = _integers(operands[i]).copy()
                values[max(kept - start, 0) :] = safe
                operands[i] = replace(operands[i], values=values.view(np.uint8))
            return witness(operands)

        safe = next((value for value in _SAFE_INDICES if suspects and not shows_with(0, value)), None)
        if safe is None:
            return None
        culprit = bisect.bisect_left(range(starts[-1]), True, lo=1, key=lambda kept: shows_with(kept, safe)) - 1
        which = bisect.bisect_right(starts, culprit) - 1
        operand, flat = self._given[suspects[which]], culprit - starts[which]
        assert operand.buffer.argument is not None
        return BadIndex(operand.buffer.argument, _position(operand.buffer, flat), int(_integers(operand)[flat]))


def _holds_integers(operand: Operand) -> bool:
    dtype = operand.buffer.dtype or ""
    is_whole = operand.values.size % element_bytes(operand.buffer) == 0
    return "int" in dtype and dtypes.is_native(dtype) and not operand.outputs and operand.values.size > 0 and is_whole


def _integers(operand: Operand) -> Array:
    return operand.values.view(dtypes.numpy_dtype(operand.buffer.dtype or ""))


def _differing(buffer: Buffer, first: Array, second: Array) -> Array:
    """For each element, whether any of its bytes differ."""
    size = element_bytes(buffer)
    unequal: Array = (first != second)[: first.size // size * size]
    return np.asarray(unequal.reshape(-1, size).any(axis=1))


def _affected(plain: Outcome, others: Sequence[Outcome]) -> dict[Buffer, Array]:
    """For each result, the elements that are otherwise in any of the other trials."""
    return {
        buffer: np.logical_or.reduce([_differing(buffer, values, each.results.get(buffer, values)) for each in others])
        for buffer, values in plain.results.items()
    }


def _about_elements(finding: Finding, mask: Array) -> Finding:
    assert finding.buffer
    first = _position(finding.buffer, int(mask.argmax())) if mask.any() else None
    return replace(finding, elements=int(mask.sum()), first=first)


def _position(buffer: Buffer, flat: int) -> tuple[int, ...]:
    shape = buffer.shape or ()
    return tuple(map(int, np.unravel_index(flat, shape))) if flat < math.prod(shape) else (flat,)
