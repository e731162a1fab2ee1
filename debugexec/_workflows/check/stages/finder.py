"""Adding the stage to a divergence. The search runs in a copy of this process, so no failure of it loses anything."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from debugexec._analysis.numerics.closeness import Limits
from debugexec._analysis.numerics.divergence import Divergence
from debugexec._base import Array
from debugexec._process import progress
from debugexec._process.forking import Ask, ForkFailed, forked
from debugexec._runtime import compat
from debugexec._workflows.check.narrowing import Fault
from debugexec._workflows.check.outputs import Expected
from debugexec._workflows.check.pieces import Piece, PieceCompiler, Recipe, is_misshapen
from debugexec._workflows.check.references.framework import Operation
from debugexec._workflows.check.references.run import Reference, needed_for
from debugexec._workflows.check.rounding import Judge
from debugexec._workflows.check.stages.subject import Finding, Subject, Wanted, no_stage

_ACTIVITY = "finding the compiler's stage"
# A step may take this long, plus a multiple of what comparing and narrowing took.
_LEAST_LIMIT_S, _LIMIT_FACTOR = 60, 10


class StageFinder:
    def __init__(self, reference: Reference, judge: Judge, recipe: Recipe) -> None:
        self._reference, self._judge, self._recipe = reference, judge, recipe
        self._started_at = time.monotonic()

    def add_stage(
        self, first: Divergence, fault: Fault | None, outputs: Sequence[Expected], folder: Path | None
    ) -> Divergence:
        """`outputs` are the whole model's. The files go in a folder "stage" under `folder`."""
        progress.beat(_ACTIVITY, expected_s=None)
        with progress.working(_ACTIVITY):
            found = self._find(first, fault, outputs, folder and folder / "stage")
        explanation = f"{first.explanation} {found.evidence}".strip()
        if found.is_own and fault and fault.cause in ("operator", "precision"):
            cleared = f"So this is not rounding, and not a fault in TVM's own {first.op}."
            explanation = first.explanation.replace(fault.explanation, f"{found.evidence} {cleared}")
        return replace(
            first,
            explanation=explanation,
            stage=found.stage,
            stage_is_own=found.is_own,
            stage_verdict=found.verdict,
            stage_diff=found.diff,
            stage_script=found.script,
        )

    def _find(
        self, first: Divergence, fault: Fault | None, outputs: Sequence[Expected], folder: Path | None
    ) -> Finding:
        if not compat.is_local_cpu(self._recipe.device):
            return no_stage("it is searched for only on the local CPU")
        limit_s = _LEAST_LIMIT_S + _LIMIT_FACTOR * (time.monotonic() - self._started_at)
        for subject, operations in self._subjects(first, fault, outputs):
            try:
                if subject.wanted and (found := self._search(subject, operations, limit_s, folder)):
                    return found
            except ForkFailed as error:
                return no_stage(f"the search for it failed ({error})")
        if not self._recipe.is_exact:
            return no_stage("this build's own passes are not at hand")
        return no_stage("a second build does not show the fault")

    def _search(
        self, subject: Subject, operations: Sequence[Operation], limit_s: float, folder: Path | None
    ) -> Finding | None:
        def search(ask: Ask) -> Finding | None:
            from debugexec._workflows.check.stages.bisection import locate  # it needs a recent TVM

            return locate(subject, ask, limit_s, folder)

        # The search outlives any one of its trials, so that it can go on after one that hangs.
        return forked(search, 2 * limit_s, lambda results: self._are_right(subject, operations, results))

    def _subjects(
        self, first: Divergence, fault: Fault | None, outputs: Sequence[Expected]
    ) -> Iterator[tuple[Subject, Sequence[Operation]]]:
        """Ever larger models that may show the fault, each with its operations."""
        reference, framework = self._reference, self._reference.framework
        if fault and fault.piece:
            yield self._of_piece(fault.piece, fault.culprit), fault.piece.operations
        if not self._recipe.is_exact:
            return
        is_inner = fault and first.tensor not in framework.outputs
        if is_inner and (whole := PieceCompiler(reference, self._recipe).compile_whole([first.tensor or ""])):
            yield self._of_piece(whole, None), whole.operations
        wanted = [
            self._wanted(each.name, position, each.value)
            for position, each in enumerate(outputs)
            if each.value is not None and (each.name == first.tensor or first.tensor not in framework.outputs)
        ]
        inputs = list(reference.values(framework.inputs).values())
        subject = Subject(framework.model, self._recipe.options, inputs, len(outputs), wanted)
        has_built_up = not fault and first.cause in ("accumulation", "precision")
        yield replace(subject, same_dtypes=first.cause == "outputs", has_built_up=has_built_up), framework.operations

    def _of_piece(self, piece: Piece, culprit: Operation | None) -> Subject:
        names = [name for name in piece.expected if not culprit or name in culprit.outputs]
        wanted = [self._wanted(name, piece.outputs.index(name), piece.expected[name]) for name in names]
        return Subject(piece.model, piece.options, list(piece.inputs.values()), len(piece.outputs), wanted)

    def _wanted(self, name: str, position: int, expected: Array) -> Wanted:
        errors = self._judge.measure(expected, expected)
        return Wanted(name, position, expected, Limits(errors.rtol, errors.atol))

    def _are_right(self, subject: Subject, operations: Sequence[Operation], results: list[Array] | None) -> bool:
        if results is None or len(results) != subject.output_count:
            return False
        for name, position, expected, _ in subject.wanted:
            actual = results[position]
            if is_misshapen(actual, expected) or (subject.same_dtypes and actual.dtype != expected.dtype):
                return False
            if self._judge.measure(actual, expected).agrees:
                continue
            may_be_rounding = self._reference.has_tensor(name) and not subject.has_built_up
            if not (may_be_rounding and self._judge.is_right(actual, expected, name, needed_for([name], operations))):
                return False
        return True
