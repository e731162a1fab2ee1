"""A source model as a list of operations that its framework can run one at a time."""

import abc
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from debugexec._build.foreign import FxNode, NodeProto, SourceModel

Value = Any  # an array, or whatever else flows through a model, such as a sequence
Values = Mapping[str, Value]  # by the source model's tensor names


@dataclass(frozen=True, eq=False)
class Operation:
    position: int
    layer: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    node: NodeProto | FxNode
    reads_only_shapes: bool = False
    is_view: bool = False
    """Whether it only renames or reshapes its operand."""


class Framework(abc.ABC):
    """Its methods raise `Refusal` for what the framework cannot do."""

    label: str
    suffix: str
    """Of a saved model."""
    model: SourceModel
    operations: list[Operation]
    inputs: list[str]
    outputs: list[str]
    weights: Collection[str]

    @abc.abstractmethod
    def weight(self, name: str) -> Value: ...

    @abc.abstractmethod
    def evaluate(self, operation: Operation, values: Values) -> list[Value]:
        """The operation's outputs, in order."""

    @abc.abstractmethod
    def part(self, operations: Sequence[Operation], inputs: Values, constants: Values, outputs: Values) -> SourceModel:
        """A model of these operations alone. `inputs` and `outputs` give its signature by example."""

    def exposing(self, outputs: Values) -> SourceModel | None:
        """The whole model, unchanged but for these further outputs; None where the format cannot do that."""
        return None

    @abc.abstractmethod
    def save(self, model: SourceModel, path: Path) -> None: ...
