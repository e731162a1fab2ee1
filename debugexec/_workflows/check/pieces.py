"""Compiling some operations of a model on their own, and running them on the reference's values."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from debugexec._base import Array, reraised_as
from debugexec._build.build import compile_model
from debugexec._build.foreign import Refusal, SourceModel
from debugexec._build.options import BuildOptions
from debugexec._process import logs
from debugexec._runtime import compat, tensors
from debugexec._runtime.loading import load_program
from debugexec._runtime.program import Observer
from debugexec._workflows.check.references.framework import Framework, Operation, Value, Values
from debugexec._workflows.check.references.precise import converted
from debugexec._workflows.check.references.run import Reference, operands
from debugexec.errors import DumpError, InputError, KernelError


@dataclass(frozen=True)
class Recipe:
    """How to compile a piece as the model was compiled."""

    options: BuildOptions
    device: compat.Device
    is_exact: bool
    """False where the build had passes of the user's, which are not at hand."""
    find_stage: bool = True


@dataclass(frozen=True)
class Piece:
    """Some operations, compiled on their own and run on the reference's values."""

    operations: Sequence[Operation]
    model: SourceModel
    inputs: Values
    actual: Values
    expected: Values
    options: BuildOptions
    outputs: Sequence[str]
    """All that the model returns, in order."""

    def save(self, framework: Framework, folder: Path) -> Path:
        path = folder / f"model{framework.suffix}"
        with reraised_as(DumpError, f"Cannot write the reproducer in {folder}: ", ".", OSError):
            folder.mkdir()
            framework.save(self.model, path)
            for name in ("inputs", "expected", "actual"):
                _save_arrays(folder / f"{name}.npz", getattr(self, name))
        return path


def _save_arrays(path: Path, arrays: Values) -> None:
    """np.savez would take a tensor called "file" for its own argument."""
    with zipfile.ZipFile(path, "x") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


class PieceCompiler:
    """Its methods return None where TVM, or a pass that was written for the whole model, cannot take the piece."""

    def __init__(self, reference: Reference, recipe: Recipe) -> None:
        self._reference = reference
        self._recipe = recipe

    def compile(self, operations: Sequence[Operation], outputs: list[str]) -> Piece | None:
        return self._compile(operations, self._reference.values(operands(operations)), self._reference.values(outputs))

    def compile_in_float32(self, operation: Operation, outputs: list[str]) -> Piece | None:
        given = {name: converted(self._reference.value(name), "float32") for name in operation.inputs}
        try:
            results = self._reference.evaluate([operation], given)
        except Refusal:
            return None
        return self._compile([operation], given, {name: results[name] for name in outputs})

    def _compile(self, operations: Sequence[Operation], given: dict[str, Value], expected: Values) -> Piece | None:
        reference, outputs = self._reference, list(expected)
        inputs = {name: given.pop(name) for name in list(given) if reference.is_varying_tensor(name)}
        try:
            model = reference.framework.part(operations, inputs, given, expected)
        except Refusal:
            return None
        options = replace(self._recipe.options, input_shapes={})
        actual = self._run(model, options, inputs, outputs)
        return None if actual is None else Piece(operations, model, inputs, actual, expected, options, outputs)

    def compile_whole(self, outputs: list[str]) -> Piece | None:
        """Compiles the whole model, with these tensors among its outputs."""
        framework = self._reference.framework
        inputs, expected = self._reference.values(framework.inputs), self._reference.values(outputs)
        added = {name: value for name, value in expected.items() if name not in framework.outputs}
        options, returned = self._recipe.options, [*framework.outputs, *added]
        if (model := framework.exposing(added)) is None:
            return self.compile(framework.operations, returned)
        if (results := self._run(model, options, inputs, returned)) is None:
            return None
        actual = {name: results[name] for name in expected}
        return Piece(framework.operations, model, inputs, actual, expected, options, returned)

    def _run(self, model: SourceModel, options: BuildOptions, inputs: Values, outputs: list[str]) -> Values | None:
        try:
            with logs.quiet():
                program = load_program(*compile_model(model, options), self._recipe.device)
            program.inputs.set(dict(enumerate(inputs.values())))
            results = program.walk(Observer()).outputs
        except (InputError, KernelError):
            return None
        return dict(zip(outputs, map(as_array, results), strict=True)) if len(results) == len(outputs) else None


def is_misshapen(actual: Array, expected: Array) -> bool:
    """TVM's importer turns a scalar integer into a shape of one dimension, and back."""
    return actual.shape != expected.shape and not actual.size == expected.size == 1


def as_array(output: compat.Tensor | Sequence[int] | float) -> Array:
    """A model may also return a shape or a number."""
    if compat.is_tensor(output):
        return tensors.read(output)
    return np.array(tuple(output), np.int64) if isinstance(output, compat.Shape) else np.asarray(output)
