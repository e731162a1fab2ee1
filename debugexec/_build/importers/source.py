"""What an importer hands to the compiler."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from debugexec._base.messages import listing
from debugexec._build.foreign_types import Expr, IRModule
from debugexec.errors import InputError


@dataclass(frozen=True)
class Layer:
    """A node of the source model, and what the importer made of it."""

    name: str
    op: str
    result: Expr | list[Expr]
    values: tuple[str | None, ...] = ()
    """The source model's name for each tensor of the result."""


@dataclass(frozen=True)
class Imported:
    module: IRModule
    layers: list[Layer] | None = None
    """In topological order. None where the module is itself the source, and its bindings are the layers."""
    emitted: IRModule | None = None
    """The module that holds the layers' results, where the importer rewrote that afterwards."""
    source_names: dict[str, str] = field(default_factory=dict)
    """The source model's name for each parameter of `main`."""
    names_note: str | None = None


def hook_missing(hook: str) -> str:
    return f"This version of TVM lacks {hook}, from which debugexec learns the layer names."


def unsupported(operators: Sequence[str], layers: Sequence[str]) -> InputError:
    return InputError(
        f"TVM cannot import the operator {listing(dict.fromkeys(operators))}, "
        f"used by node {listing(layers, 4)}. Export the model without it."
    )
