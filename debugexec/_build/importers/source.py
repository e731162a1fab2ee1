"""What an importer hands to the compiler."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any

from debugexec.errors import InputError


@dataclass(frozen=True)
class Layer:
    """A node of the source model, and what the importer made of it."""

    name: str
    op: str
    result: Any
    """A Relax expression, or a list of them."""
    values: tuple[str | None, ...] = ()
    """The source model's name for each tensor of the result."""


@dataclass(frozen=True)
class Imported:
    module: Any
    layers: list[Layer] | None = None
    """In topological order. None where the module is itself the source, and its bindings are the layers."""
    emitted: Any = None
    """The module that holds the layers' results, where the importer rewrote that afterwards."""
    source_names: dict[str, str] = field(default_factory=dict)
    """The source model's name for each parameter of `main`."""
    names_note: str | None = None


def require(package: str, extra: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f'This model needs the {package} package. In the debugexec folder, run: pip install ".[{extra}]"'
        ) from None


def hook_missing(hook: str) -> str:
    return f"This version of TVM lacks {hook}, from which debugexec learns the layer names."
