"""Finding the fewest layers that make the compiler fail as the whole model does, by compiling them alone."""

import contextlib
import time
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import tvm_ffi

from debugexec._base import reraised_as
from debugexec._build import pipelines
from debugexec._build.build import import_model, source_kind, target_of
from debugexec._build.failures.failure import CompileError, Failure, Finding, SourceLayer
from debugexec._build.failures.onnx_part import onnx_part
from debugexec._build.failures.running import Compilation
from debugexec._build.foreign import IRModule, Refusal, SourceModel
from debugexec._build.options import BuildOptions, OwnPass
from debugexec._build.parts.body import Body, Statement
from debugexec._build.parts.layers import Layers
from debugexec._build.parts.script import script_files
from debugexec._build.signature import entry_functions, relax_functions
from debugexec._process import logs, progress
from debugexec.errors import InputError

# Runs of this many statements overlap by half, so any that lie within half of it are tried together.
_RUN_LENGTH = 16
# A piece hangs if it takes as long as the model was given, within these limits.
_LEAST_PATIENCE_S, _MOST_PATIENCE_S = 3.0, 60.0

Outcomes = MutableMapping[str, Failure | None]
"""By the label of a trial. None is a success."""


class _Piece(NamedTuple):
    body: Body
    statements: Sequence[Statement]

    @property
    def label(self) -> str:
        return repr([self.body.function_name, *(each.name for each in self.statements)])

    def module(self) -> IRModule:
        """It returns whatever it makes and does not read. Without statements, it returns the function's inputs."""
        body = self.body
        read = dict.fromkeys(name for each in self.statements for name in each.inputs)
        made = dict.fromkeys(name for each in self.statements for name in each.outputs)
        given = [name for name in read if name not in made and name not in body.constants]
        outputs = [name for name in made if name not in read]
        if not self.statements:
            given = outputs = body.inputs
        with reraised_as(Refusal):
            return body.part(self.statements, {name: body.types[name] for name in given}, body.constants, outputs)


class Search:
    """A trial that crashes or hangs ends this process, so each is ordered after all that are likelier to succeed.

    A new search goes on from the `outcomes` of the last. `announce` is told of each trial before it starts.
    """

    def __init__(
        self,
        model: SourceModel,
        options: BuildOptions,
        failure: Failure,
        deadline: float,
        outcomes: Outcomes,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._model, self._options, self._failure = model, options, failure
        self._deadline, self._outcomes, self._announce = deadline, outcomes, announce
        self._target, self._is_complete = target_of(options), True
        self._imported = import_model(model, options.input_shapes)

    def run(self) -> Finding:
        module = self._imported.module
        entries = entry_functions(module)
        # A function's own statements are tried before the one that calls it.
        bodies = [Body(module, name) for name in sorted(relax_functions(module), key=entries.__contains__)]
        if self._fails(_Piece(bodies[-1], ())):
            return Finding(needs_no_layer=True)
        piece = next(filter(self._fails, _distinct_statements(bodies)), None)
        if piece is None and (run := next(filter(self._fails, _runs(bodies)), None)):
            piece = self._shrunk(run)
        if piece is None:
            return Finding(is_complete=self._is_complete, remedies=tuple(self._remedies(None)))
        layers = self._layers_of(piece)
        return Finding(layers, self._reproducer(piece, layers), remedies=tuple(self._remedies(piece)))

    def _shrunk(self, run: _Piece) -> _Piece:
        body, statements = run
        ends = (_Piece(body, _leading_to_last(statements[:end])) for end in range(2, len(statements) + 1))
        piece = next(filter(self._fails, ends), run)
        starts = (_Piece(body, piece.statements[start:]) for start in range(len(piece.statements) - 1, 0, -1))
        return next(filter(self._fails, starts), piece)

    def _layers_of(self, piece: _Piece) -> tuple[SourceLayer, ...]:
        layers = Layers(self._imported)
        found = [layer for each in piece.statements if (layer := layers.of(each))]
        found = found or [SourceLayer(each.name, each.op) for each in piece.statements]
        return tuple({layer.name: layer for layer in found}.values())

    def _reproducer(self, piece: _Piece, layers: Sequence[SourceLayer]) -> dict[str, bytes]:
        """The source model's own nodes if they fail likewise, and else the piece."""
        if source_kind(self._model) == "onnx":
            with contextlib.suppress(Refusal, InputError):
                nodes = onnx_part(self._model, self._imported, {layer.name for layer in layers})
                if self._outcome("ONNX nodes", lambda: import_model(nodes, {}).module) == self._failure:
                    return {"model.onnx": nodes.SerializeToString()}
        with contextlib.suppress(Refusal), reraised_as(Refusal):
            return script_files(piece.module())
        return {}

    def _remedies(self, piece: _Piece | None) -> Iterator[str]:
        options, step = self._options, self._failure.step
        names = [stage.name for stage in pipelines.stages(options, self._target)]
        if options.pipeline is None and options.fuse and step.stage > names.index("LegalizeOps"):
            unfused = replace(options, fuse=False)
            if not step.is_users and self._compiles("unfused", piece, unfused):
                yield "The model compiles unfused, with --no-fuse or fuse=False."
        own = [role for role in ("pipeline", "schedule") if isinstance(getattr(options, role), OwnPass)]
        stock = replace(options, **dict.fromkeys(own))  # type: ignore[arg-type]
        if own and not step.is_users and self._compiles("stock", piece, stock):
            yield f"The model compiles without your {' and '.join(own)}."

    def _compiles(self, label: str, piece: _Piece | None, options: BuildOptions) -> bool:
        """Whether the whole model compiles with these options. The piece is a quick way to learn that it does not."""
        with contextlib.suppress(Refusal):
            if piece and self._outcome(f"{label} piece", piece.module, options):
                return False
            return self._outcome(f"{label} model", lambda: self._imported.module, options, is_whole=True) is None
        return False

    def _fails(self, piece: _Piece) -> bool:
        if piece.label not in self._outcomes and time.monotonic() > self._deadline:
            self._is_complete = False
            return False
        with contextlib.suppress(Refusal):
            return self._outcome(piece.label, piece.module) == self._failure
        return False

    def _outcome(
        self, label: str, make: Callable[[], IRModule], options: BuildOptions | None = None, is_whole: bool = False
    ) -> Failure | None:
        """With the model's own options, it stops after the stage at which the model failed."""
        if label in self._outcomes:
            return self._outcomes[label]
        module, stages = make(), pipelines.stages(options or self._options, self._target)
        last = len(stages) if options else self._failure.step.stage
        activity, outcome = "looking for the layer that cannot be compiled", None
        self._announce(label)
        with progress.limiting_phases(_patience_s(is_whole)), progress.phase(activity), logs.quiet():
            compilation = Compilation(stages, self._target, activity, is_traced=True)
            try:
                lowered = compilation.lower(module, last=last)
                if last == len(stages):
                    compilation.generate(lowered)
            except CompileError as error:
                outcome = error.failure
            except InputError as error:  # a pass returned no module
                raise Refusal from error
        self._outcomes[label] = outcome
        return outcome


def _patience_s(is_whole: bool) -> float:
    given = progress.phase_limit_s() or _MOST_PATIENCE_S
    return given if is_whole else min(max(given, _LEAST_PATIENCE_S), _MOST_PATIENCE_S)


def _distinct_statements(bodies: Sequence[Body]) -> Iterator[_Piece]:
    """One of each kind, whatever its weights hold."""
    seen = set()
    for piece in (_Piece(body, [statement]) for body in bodies for statement in body.statements):
        try:
            kind = tvm_ffi.structural_hash(piece.module(), skip_tensor_content=True)
        except Refusal:
            continue
        if kind not in seen:
            seen.add(kind)
            yield piece


def _runs(bodies: Sequence[Body]) -> Iterator[_Piece]:
    stride = _RUN_LENGTH // 2
    for body in bodies:
        for start in range(0, max(len(body.statements) - stride, 1), stride):
            if statements := body.statements[start : start + _RUN_LENGTH]:
                yield _Piece(body, statements)


def _leading_to_last(statements: Sequence[Statement]) -> list[Statement]:
    kept, needed = [statements[-1]], set(statements[-1].inputs)
    for statement in reversed(statements[:-1]):
        if not needed.isdisjoint(statement.outputs):
            kept.append(statement)
            needed.update(statement.inputs)
    return kept[::-1]
