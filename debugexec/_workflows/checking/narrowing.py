"""From a wrong tensor to the one source node at fault, by compiling pieces of the model."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._analysis.closeness import Array
from debugexec._analysis.divergence import Cause
from debugexec._frontends.build import build
from debugexec._frontends.reference.framework import Framework, Operation, Values
from debugexec._frontends.reference.run import Reference, operands
from debugexec._model.messages import listing
from debugexec._runtime import compat, logs, tensors
from debugexec._runtime.loading import load_program
from debugexec._runtime.program import Observer
from debugexec._workflows.checking.rounding import Judge
from debugexec.errors import DumpError

# Shrinking costs a build for each operation.
_MOST_TO_SHRINK = 16


@dataclass(frozen=True)
class Recipe:
    """How to compile a piece as the model was compiled."""

    options: dict[str, Any]
    device: Any
    is_exact: bool
    """False where the build had passes of the user's, which are not at hand."""


@dataclass(frozen=True)
class Piece:
    """Some operations, compiled on their own and run on the reference's values."""

    operations: Sequence[Operation]
    model: Any
    inputs: Values
    actual: Values
    expected: Values

    def save(self, framework: Framework, folder: Path) -> Path:
        path = folder / f"model{framework.suffix}"
        try:
            folder.mkdir()
            framework.save(self.model, path)
            for name in ("inputs", "expected", "actual"):
                _save_arrays(folder / f"{name}.npz", getattr(self, name))
        except OSError as error:
            raise DumpError(f"Cannot write the reproducer in {folder}: {error.strerror}.") from None
        return path


def _save_arrays(path: Path, arrays: Values) -> None:
    """np.savez would take a tensor called "file" for its own argument."""
    import zipfile

    with zipfile.ZipFile(path, "x") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


@dataclass(frozen=True)
class Fault:
    cause: Cause
    explanation: str
    culprit: Operation | None = None
    piece: Piece | None = None
    suspects: Sequence[Operation] = field(default_factory=list)


class Narrower:
    """`trusted` names the tensors that held the reference's values when the wrong ones were computed."""

    def __init__(self, reference: Reference, judge: Judge, recipe: Recipe, trusted: Container[str]) -> None:
        self._reference = reference
        self._framework = reference.framework
        self._judge = judge
        self._recipe = recipe
        self._trusted = trusted

    def narrow(self, name: str, wrong: Array, is_fused: bool) -> Fault | None:
        """None where every operation is right, and one of them only magnified another's rounding."""
        region = self._reference.region(name, self._trusted)
        unconfirmed, right_when_apart = None, False
        for operations, piece in self._opened_up(name, region):
            culprit = self._first_wrong(operations, piece)
            found = piece.actual[name]
            if self._judge.measure(found, wrong).agrees:
                if culprit:
                    return self._blame(culprit, piece)
                if self._judge.tolerance.is_default and found.shape == piece.expected[name].shape:
                    return None
            if culprit and not unconfirmed:
                unconfirmed = culprit, piece
            right_when_apart |= self._is_right(piece, name, region)
        if unconfirmed:
            return self._blame(*unconfirmed)
        alone = (self._shown_by([operation]) for operation in region if not right_when_apart)
        if piece_alone := next(filter(None, alone), None) if len(region) <= _MOST_TO_SHRINK else None:
            return self._blame(piece_alone.operations[0], piece_alone)
        return self._of_no_single_operation(region, right_when_apart, is_fused)

    def _opened_up(self, name: str, region: list[Operation]) -> Iterator[tuple[list[Operation], Piece]]:
        """Ever larger builds that hold the region. Each of its tensors is an output, so none is fused away."""
        wider = self._reference.region(name, self._trusted, constants=True)
        for operations in [region, wider] if wider != region else [region]:
            if operations and (piece := self._compile(operations, self._tensors(operations))):
                yield operations, piece
        # A pass may treat a node by its place in the model, and symbolic shapes are only found there.
        if self._recipe.is_exact and region:
            read = [each for each in operands(region) if self._reference.has_tensor(each)]
            read = [each for each in read if not self._reference.is_constant(each)]
            if piece := self._compile_whole(read + self._tensors(region)):
                yield region, piece

    def _tensors(self, operations: Sequence[Operation]) -> list[str]:
        return [name for operation in operations for name in operation.outputs if self._reference.has_tensor(name)]

    def _first_wrong(self, operations: Sequence[Operation], piece: Piece) -> Operation | None:
        """Each operation is judged on the inputs that TVM gave it."""
        given = dict(piece.actual)
        for operation in operations:
            own = {name: given[name] for name in operation.inputs if name in given}
            own = {name: _typed_like(value, piece.expected.get(name)) for name, value in own.items()}
            try:
                expected = self._reference.evaluate([operation], own)
            except Exception:  # its inputs were wrong already
                return None
            for name in operation.outputs:
                if name not in piece.actual:
                    given[name] = expected[name]
                elif _misshapen(given[name], expected[name]) or not self._judge.is_right(
                    given[name], expected[name], name, [operation], own
                ):
                    return operation
        return None

    def _blame(self, culprit: Operation, context: Piece) -> Fault:
        if piece := self._shown_by([culprit]):
            text = "It is wrong even when compiled alone and given the reference's inputs, so this is not rounding."
            return Fault("operator", text, culprit, piece)
        text = "It is wrong for the inputs that it gets in the model, but a model of it alone does not show that."
        return Fault("context", text, culprit, context)

    def _of_no_single_operation(self, region: list[Operation], right_when_apart: bool, is_fused: bool) -> Fault:
        computing = [operation for operation in region if not operation.is_view]
        only = computing[0] if len(computing) == 1 else None
        wrong = "It is wrong even on the reference's inputs, so this is not rounding."
        if right_when_apart and len(region) > 1 and (piece := self._smallest_fused(region)):
            names = listing(operation.layer for operation in piece.operations)
            text = f"The fault shows only when fused: {names} are right apart, and wrong once the last joins the rest."
            return Fault("fusion", f"{wrong} {text}", piece.operations[-1], piece, region)
        if not self._recipe.is_exact:
            text = (
                f"TVM's own pipeline {'gets these layers right' if right_when_apart else 'cannot show it'}, so look at "
                "this build's own passes. To narrow it further, give them to debugexec.check as pipeline or schedule."
            )
            return Fault("build", f"{wrong} {text}", only, None, region)
        if right_when_apart and is_fused:
            text = "The fault shows only when fused, and only in the whole model: compiled apart, each layer is right."
            return Fault("fusion", f"{wrong} {text}", only, None, region)
        return Fault("unknown", f"{wrong} No smaller model shows the fault.", only, None, region)

    def _smallest_fused(self, region: list[Operation]) -> Piece | None:
        ends = range(2, len(region) + 1) if len(region) <= _MOST_TO_SHRINK else [len(region)]
        pieces = (self._shown_by(_leading_to_last(region[:end])) for end in ends)
        piece = next(filter(None, pieces), None)
        while piece and 2 < len(piece.operations) <= _MOST_TO_SHRINK:
            if not (smaller := self._shown_by(piece.operations[1:])):
                break
            piece = smaller
        return piece

    def _shown_by(self, operations: Sequence[Operation]) -> Piece | None:
        """The piece, if the last operation's results are wrong in it."""
        piece = self._compile(operations, self._tensors(operations[-1:]))
        return piece if piece and not all(self._is_right(piece, name, operations) for name in piece.actual) else None

    def _is_right(self, piece: Piece, name: str, operations: Sequence[Operation]) -> bool:
        actual, expected = piece.actual[name], piece.expected[name]
        return not _misshapen(actual, expected) and self._judge.is_right(actual, expected, name, operations)

    def _compile(self, operations: Sequence[Operation], outputs: list[str]) -> Piece | None:
        reference = self._reference
        given, expected = reference.values(operands(operations)), reference.values(outputs)
        inputs = {
            name: given.pop(name)
            for name in list(given)
            if reference.has_tensor(name) and not reference.is_constant(name)
        }
        options = {key: value for key, value in self._recipe.options.items() if key != "input_shapes"}
        try:
            model = self._framework.part(operations, inputs, given, expected)
            return Piece(operations, model, inputs, self._run(model, options, inputs, outputs), expected)
        except Exception:  # TVM, or a pass written for the whole model, cannot take this piece
            return None

    def _compile_whole(self, outputs: list[str]) -> Piece | None:
        framework = self._framework
        inputs, expected = self._reference.values(framework.inputs), self._reference.values(outputs)
        added = {name: value for name, value in expected.items() if name not in framework.outputs}
        if (model := framework.exposing(added)) is None:
            return self._compile(framework.operations, [*framework.outputs, *added])
        try:
            actual = self._run(model, self._recipe.options, inputs, [*framework.outputs, *added])
        except Exception:  # as for a piece
            return None
        return Piece(framework.operations, model, inputs, {name: actual[name] for name in expected}, expected)

    def _run(self, model: Any, options: dict[str, Any], inputs: Values, outputs: list[str]) -> dict[str, Array]:
        with logs.quiet():
            program = load_program(*build(model, **options), self._recipe.device)
        program.inputs.set(dict(enumerate(inputs.values())))
        return dict(zip(outputs, map(as_array, program.walk(Observer()).outputs), strict=True))


def as_array(output: Any) -> Array:
    """A model may also return a shape or a number."""
    if compat.is_tensor(output):
        return tensors.read(output)
    return np.array(tuple(output), np.int64) if isinstance(output, compat.Shape) else np.asarray(output)


def _misshapen(actual: Array, expected: Array) -> bool:
    """TVM's importer turns a scalar integer into a shape of one dimension, and back."""
    return actual.shape != expected.shape and not actual.size == expected.size == 1


def _typed_like(value: Any, example: Any) -> Any:
    return value if example is None else value.astype(example.dtype).reshape(example.shape)


def _leading_to_last(operations: Sequence[Operation]) -> list[Operation]:
    kept, needed = [], set(operations[-1].outputs)
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            kept.append(operation)
            needed.update(operation.inputs)
    return kept[::-1]
