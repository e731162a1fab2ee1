"""From a wrong tensor to the one source node at fault, by compiling pieces of the model."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from debugexec._analysis.numerics.divergence import Cause
from debugexec._base import Array, listing
from debugexec._build.foreign import Refusal
from debugexec._workflows.check.pieces import Piece, PieceCompiler, Recipe, is_misshapen
from debugexec._workflows.check.references.framework import Operation
from debugexec._workflows.check.references.run import Reference, needed_for, operands
from debugexec._workflows.check.rounding import Judge

# Shrinking costs a build for each operation.
_MOST_TO_SHRINK = 16
_WRONG_ALONE = "It is wrong even when compiled alone and given the reference's inputs, so this is not rounding."


@dataclass(frozen=True)
class Fault:
    cause: Cause
    explanation: str
    culprit: Operation | None = None
    piece: Piece | None = None
    suspects: Sequence[Operation] = ()


class Narrower:
    """`trusted` names the tensors that held the reference's values when the wrong ones were computed."""

    def __init__(self, reference: Reference, judge: Judge, recipe: Recipe, trusted: Container[str]) -> None:
        self._reference = reference
        self._compiler = PieceCompiler(reference, recipe)
        self._judge = judge
        self._recipe = recipe
        self._trusted = trusted

    def narrow(self, name: str, wrong: Array, is_fused: bool) -> Fault | None:
        """Finds why the tensor `name` is wrong; None where one operation only magnified another's rounding."""
        region = self._reference.region(name, self._trusted)
        unconfirmed, right_when_apart = None, False
        for operations, piece in self._unfused_pieces(name, region):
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
        if not right_when_apart:  # no build of the whole region worked, but one of a single operation may
            for operation in region[-_MOST_TO_SHRINK:]:
                if alone := self._wrong_piece([operation]):
                    return self._wrong_alone(operation, alone)
        return self._explain_without_culprit(region, right_when_apart, is_fused)

    def _unfused_pieces(self, name: str, region: list[Operation]) -> Iterator[tuple[list[Operation], Piece]]:
        """Ever larger builds that hold the region. Each of its tensors is an output, so none is fused away."""
        wider = self._reference.region(name, self._trusted, constants=True)
        for operations in [region, wider] if wider != region else [region]:
            if operations and (piece := self._compiler.compile(operations, self._output_tensors(operations))):
                yield operations, piece
        # A pass may treat a node by its place in the model, and symbolic shapes are only found there.
        if self._recipe.is_exact and region:
            read = list(filter(self._reference.is_varying_tensor, operands(region)))
            if piece := self._compiler.compile_whole(read + self._output_tensors(region)):
                yield region, piece

    def _output_tensors(self, operations: Sequence[Operation]) -> list[str]:
        return [name for operation in operations for name in operation.outputs if self._reference.has_tensor(name)]

    def _first_wrong(self, operations: Sequence[Operation], piece: Piece) -> Operation | None:
        """The first operation that is wrong for the inputs that TVM gave it; None too where those are unusable."""
        given = dict(piece.actual)
        for operation in operations:
            own = {name: given[name] for name in operation.inputs if name in given}
            for name in own.keys() & piece.expected.keys():
                example = piece.expected[name]
                if own[name].size != example.size:
                    return None
                own[name] = own[name].astype(example.dtype).reshape(example.shape)
            try:
                expected = self._reference.evaluate([operation], own)
            except Refusal:
                return None
            for name in operation.outputs:
                if name not in piece.actual:
                    given[name] = expected[name]
                elif is_misshapen(given[name], expected[name]) or not self._judge.is_right(
                    given[name], expected[name], name, [operation], own
                ):
                    return operation
        return None

    def _blame(self, culprit: Operation, context: Piece) -> Fault:
        if piece := self._wrong_piece([culprit]):
            return self._wrong_alone(culprit, piece)
        text = "It is wrong for the inputs that it gets in the model, but a model of it alone does not show that."
        return Fault("context", text, culprit, context)

    def _wrong_alone(self, culprit: Operation, piece: Piece) -> Fault:
        narrow = {self._reference.dtype(name) for name in culprit.outputs} & {"float16", "bfloat16"}
        wide = self._compiler.compile_in_float32(culprit, list(piece.actual)) if narrow else None
        if wide and all(self._judge.measure(wide.actual[name], each).agrees for name, each in wide.expected.items()):
            text = (
                f"It is wrong when compiled alone in {narrow.pop()}, and right in float32. So precision is the likely "
                "cause, as in a long sum or an overflow inside the kernel: compute this layer in float32."
            )
            return Fault("precision", text, culprit, piece)
        return Fault("operator", _WRONG_ALONE, culprit, piece)

    def _explain_without_culprit(self, region: list[Operation], right_when_apart: bool, is_fused: bool) -> Fault:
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
        pieces = (self._wrong_piece(needed_for(region[end - 1].outputs, region[:end])) for end in ends)
        piece = next(filter(None, pieces), None)
        while piece and 2 < len(piece.operations) <= _MOST_TO_SHRINK:
            if not (smaller := self._wrong_piece(piece.operations[1:])):
                break
            piece = smaller
        return piece

    def _wrong_piece(self, operations: Sequence[Operation]) -> Piece | None:
        """Compiles the operations alone, and returns the piece if the last one's results are wrong in it."""
        piece = self._compiler.compile(operations, self._output_tensors(operations[-1:]))
        return piece if piece and not all(self._is_right(piece, name, operations) for name in piece.actual) else None

    def _is_right(self, piece: Piece, name: str, operations: Sequence[Operation]) -> bool:
        actual, expected = piece.actual[name], piece.expected[name]
        return not is_misshapen(actual, expected) and self._judge.is_right(actual, expected, name, operations)
