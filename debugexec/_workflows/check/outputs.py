"""The build's outputs beside those of one plain run of the source model: their count, order, dtype, shape, values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from debugexec._analysis.numerics.closeness import Errors, is_scaled
from debugexec._analysis.numerics.divergence import Divergence, OutputResult, Status
from debugexec._base import Array, counted, listing
from debugexec._build.foreign import Refusal
from debugexec._runtime import compat
from debugexec._runtime.program import Recording
from debugexec._types import Argument
from debugexec._workflows.check.pieces import as_array
from debugexec._workflows.check.references.framework import Value, Values
from debugexec._workflows.check.references.run import Reference
from debugexec._workflows.check.rounding import Judge

_NAMED = 3


@dataclass(frozen=True)
class Expected:
    name: str
    tensor: str
    """The source model's tensor: `name`, unless this is an item of a sequence."""
    value: Array | None


@dataclass(frozen=True)
class Returned:
    position: int
    source: Argument
    value: Array
    is_tensor: bool
    """A shape or a number has no dtype or rank of its own."""


@dataclass(eq=False)
class Output:
    name: str
    tensor: str
    returned: Returned
    expected: Array
    errors: Errors
    status: Status
    flaw: str | None
    """What is wrong with it other than its values, as words that follow its name."""

    @property
    def is_cast(self) -> bool:
        return self.returned.is_tensor and self.returned.value.dtype != self.expected.dtype

    def divergence(self, reference: Reference, finding: str, explanation: str = "") -> Divergence:
        """A divergence that blames no node."""
        where, maker = f"the model's output {self.name!r}", reference.producer(self.tensor)
        headline, layers = f"Diverges at {where}: {finding}.", (maker.layer,) if maker and self.flaw else ()
        errors = None if self.errors.agrees else self.errors
        return Divergence(None, where, layers, self.name, errors, explanation, cause="outputs", headline=headline)


class Outputs:
    def __init__(self, recording: Recording, reference: Reference, judge: Judge) -> None:
        self._reference, self._judge = reference, judge
        self.notes: list[str] = []
        self._returned = [
            Returned(position, source, as_array(value), compat.is_tensor(value))
            for position, (value, source) in enumerate(zip(recording.outputs, recording.output_sources, strict=True))
        ]
        self.expected = self._expect()
        self._places = self._place()
        self.paired: list[Output] = []
        """The outputs that have values on both sides; none where some are lost, extra or out of order."""
        if not self._is_misplaced():
            self.paired = list(filter(None, map(self._compare, self.expected, self._returned)))

    def _expect(self) -> list[Expected]:
        reference, framework = self._reference, self._reference.framework
        values = reference.values(filter(reference.has_value, [*framework.updates, *framework.outputs]))
        if not reference.failure:
            try:
                plain = framework.run_whole(reference.values(framework.inputs))
            except Refusal as error:
                self.notes.append(f"The reference ran a layer at a time only, as it refuses the whole model: {error}")
            else:
                values.update(zip(framework.outputs, plain, strict=True))
        expected = list(flattened(framework.outputs, values))
        if framework.updates and len(self._returned) == len(framework.updates) + len(expected):
            return [*flattened(framework.updates, values), *expected]  # as some versions of TVM return them
        if framework.updates:
            self.notes.append(
                f"The program changes {listing(framework.updates.values())} in place, which the build does not "
                "return. Only the outputs of a first call were compared."
            )
        return expected

    def _compare(self, expected: Expected, returned: Returned) -> Output | None:
        actual, wanted = returned.value, expected.value
        if wanted is None or actual.dtype.hasobject:
            return None
        errors = self._judge.measure(actual, wanted, same_shape=returned.is_tensor or actual.size != 1)
        output = Output(expected.name, expected.tensor, returned, wanted, errors, "match", None)
        if errors.shapes:
            output.flaw = f"has shape {list(actual.shape)}, and should have {list(wanted.shape)}"
        elif output.is_cast:
            output.flaw = f"is {actual.dtype.name}, and should be {wanted.dtype.name}"
        elif errors.agrees and self._judge.tolerance.is_default and is_scaled(errors):
            output.flaw = "is a multiple of the expected values, which is a bias and not rounding"
        elif not errors.agrees and returned.source.node is None:
            if returned.source.role == "input":
                output.flaw = f"is the build's input {returned.source.name!r}"
            elif not self._reference.is_constant(expected.tensor):
                output.flaw = "is computed by no kernel, though it depends on the inputs"
        if output.flaw or not errors.agrees:
            output.status = "diverged"
        return output

    def _place(self) -> dict[int, int]:
        """For each expected output that the build has somewhere, the index of the returned one that is it."""

        def is_same(wanted: int, found: int) -> bool:
            output = self._compare(self.expected[wanted], self._returned[found])
            return output is not None and output.status == "match"

        places = {i: i for i in range(min(len(self.expected), len(self._returned))) if is_same(i, i)}
        free = [i for i in range(len(self._returned)) if i not in places]
        for wanted in (i for i in range(len(self.expected)) if i not in places):
            if (found := next((i for i in free if i != wanted and is_same(wanted, i)), None)) is not None:
                places[wanted] = found
                free.remove(found)
        return places

    def _is_misplaced(self) -> bool:
        """One output in another's place may be a layer that was skipped, but two are a change of order."""
        if len(self.expected) != len(self._returned):
            return not self._reference.failure
        return sum(wanted != found for wanted, found in self._places.items()) > 1

    def misplacement(self) -> Divergence | None:
        """The divergence of a build whose outputs are too few, too many or in another order."""
        if not self._is_misplaced():
            return None
        if len(self.expected) == len(self._returned):
            finding = "they are in another order"
        else:
            finding = f"the build returns {len(self._returned)}, and the model has {len(self.expected)}"
        wrong = [result for result in self.results() if result.status == "diverged"]
        details = ", ".join(f"{result.name!r} {result.reason}" for result in wrong[:_NAMED])
        details += f", and {len(wrong) - _NAMED:,} more" if len(wrong) > _NAMED else ""
        where = "the model's outputs"
        explanation = "Look at the passes that rewrite what the main function returns."
        headline = f"Diverges at {where}: {finding}; {details}."
        return Divergence(None, where, (), wrong[0].name, None, explanation, cause="outputs", headline=headline)

    def results(self) -> tuple[OutputResult, ...]:
        if self._is_misplaced():
            return tuple(self._misplaced_results())
        by_name = {each.name: OutputResult(each.name, each.status, each.errors, each.flaw) for each in self.paired}
        return tuple(
            by_name.get(each.name, OutputResult(each.name, "not_compared", reason="no reference value"))
            for each in self.expected
        )

    def _misplaced_results(self) -> Iterator[OutputResult]:
        is_reordered = len(self.expected) == len(self._returned)
        for wanted, expected in enumerate(self.expected):
            if (found := self._places.get(wanted)) is None:
                yield OutputResult(expected.name, "diverged", reason="is not among the build's outputs")
            elif is_reordered and found != wanted:
                yield OutputResult(expected.name, "diverged", reason=f"is output {found} and should be {wanted}")
            else:
                output = self._compare(expected, self._returned[found])
                yield OutputResult(expected.name, "match", output.errors if output else None)
        if len(self._returned) > len(self.expected):
            for found in sorted(set(range(len(self._returned))) - set(self._places.values())):
                yield OutputResult(f"output {found}", "diverged", reason="is not among the model's outputs")

    def rounding_caveat(self) -> str | None:
        if names := [output.name for output in self.paired if output.status == "rounding"]:
            return f"Beyond tolerance by rounding alone: {counted(len(names), 'output')}, {listing(names, 4)}."
        return None


def flattened(names: Sequence[str] | Values, values: Values) -> Iterator[Expected]:
    """The outputs as TVM returns them, with each item of a sequence on its own."""
    for name in names:
        if isinstance(value := values.get(name), (list, tuple)):
            yield from (Expected(f"{name}[{i}]", name, _numbers(item)) for i, item in enumerate(value))
        else:
            yield Expected(name, name, _numbers(value))


def _numbers(value: Value) -> Array | None:
    array = np.asarray(value)
    return None if array.dtype.kind in "OSU" else array
