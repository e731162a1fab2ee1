"""From what the user names to a function of Relax expressions."""

import inspect
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from debugexec._base import cause, suggestion
from debugexec._build.foreign import Expr
from debugexec.errors import InputError
from debugexec.opperf._cases import catalogue
from debugexec.opperf._cases.input_dicts import InputDict

_NAMESPACES = ("", "nn.", "image.", "vision.")


@dataclass(frozen=True)
class Operator:
    name: str
    function: Any
    """A Python function of Relax expressions, or a TIR function."""
    entry: catalogue.Entry | None = None

    @property
    def category(self) -> str | None:
        return self.entry.category if self.entry else None

    @property
    def is_tir(self) -> bool:
        return isinstance(self.function, tvm.tirx.PrimFunc)

    @property
    def default_inputs(self) -> tuple[InputDict, ...]:
        return self.entry.inputs if self.entry else ({},)


def resolve(op: Any) -> Operator:
    if isinstance(op, str):
        return _named(op)
    if isinstance(op, tvm.IRModule) and len(op.functions) == 1:
        op = next(iter(op.functions.values()))
    if isinstance(op, tvm.tirx.PrimFunc):
        return Operator(str((op.attrs or {}).get("global_symbol", "tir")), op)
    if not callable(op) or isinstance(op, (tvm.IRModule, relax.Expr)):
        raise InputError(
            f"Cannot benchmark a {type(op).__name__}. Give an operator's name, a relax.op function, a Python "
            "function that calls some, or a TIR function. For a whole model, use `debugexec profile`."
        )
    name = getattr(getattr(op, "func", op), "__name__", type(op).__name__).strip("<>")
    entry = catalogue.find(name)
    is_listed = entry is not None and _relax_functions().get(entry.path) is getattr(op, "func", op)
    return Operator(name, op, entry if is_listed else None)


def from_file(spec: str) -> Operator:
    """`spec` is "FILE.py:NAME"."""
    path, _, name = spec.rpartition(":")
    try:
        found = runpy.run_path(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} raised {type(error).__name__}: {cause(error)}") from error
    if name not in found:
        raise InputError(f"{path} defines no {name!r}.{suggestion(name, found)}")
    return Operator(name, resolve(found[name]).function)


def _named(name: str) -> Operator:
    functions, entry, path = _relax_functions(), catalogue.find(name), catalogue.relax_path(name)
    for candidate in [entry.path] if entry else [namespace + path for namespace in _NAMESPACES]:
        if candidate in functions:
            return Operator(name, functions[candidate], entry)
    if entry:
        raise InputError(f"TVM {tvm.__version__} has no operator {entry.path}. Upgrade TVM, or leave it out.")
    close = suggestion(path.lower(), {each.rpartition(".")[2] for each in functions})
    raise InputError(f"Relax has no operator {name!r}.{close} `debugexec opperf --list` shows the catalogue.")


def _relax_functions() -> dict[str, Callable[..., Expr]]:
    return {
        namespace + name: function
        for namespace in _NAMESPACES
        for name, function in vars(getattr(relax.op, namespace[:-1], relax.op)).items()
        if inspect.isfunction(function) and not name.startswith("_")
    }
