"""A source model as a list of operations that its framework can run one at a time."""

import abc
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Values = Mapping[str, Any]
"""By the source model's tensor names: arrays, or whatever else flows through it, such as a sequence."""


@dataclass(frozen=True, eq=False)
class Operation:
    position: int
    layer: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    node: Any
    reads_only_shapes: bool = False
    is_view: bool = False
    """Whether it only renames or reshapes its operand."""


class Framework(abc.ABC):
    label: str
    suffix: str
    """Of a saved model."""
    model: Any
    """What `build` takes."""
    operations: list[Operation]
    inputs: list[str]
    outputs: list[str]
    weights: Collection[str]

    @abc.abstractmethod
    def weight(self, name: str) -> Any: ...

    @abc.abstractmethod
    def evaluate(self, operation: Operation, values: Values) -> list[Any]:
        """The operation's outputs, in order."""

    @abc.abstractmethod
    def part(self, operations: Sequence[Operation], inputs: Values, constants: Values, outputs: Values) -> Any:
        """A model of these operations alone. `inputs` and `outputs` give its signature by example."""

    def exposing(self, outputs: Values) -> Any | None:
        """The whole model, unchanged but for these further outputs; None where the format cannot do that."""
        return None

    @abc.abstractmethod
    def save(self, model: Any, path: Path) -> None: ...
