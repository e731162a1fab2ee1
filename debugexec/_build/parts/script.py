"""A Relax module as a Python file that makes it again. TVM's own ways of saving a constant can crash."""

import io
import re
from collections.abc import Mapping

import numpy as np
from tvm import relax

from debugexec._base import Array
from debugexec._build.foreign import Expr, IRModule, RelaxFunction, Var
from debugexec._build.signature import entry_name, relax_functions
from debugexec._runtime import tensors

_OPENING = '''"""`module` is the model, for debugexec.build or tvm.compile."""

from pathlib import Path

import numpy as np
import tvm
from tvm import relax
'''
_BINDING = """
with np.load(Path(__file__).with_name("constants.npz")) as stored:
    constants = {{name: relax.const(stored[name].view(dtype), dtype) for name, dtype in {dtypes!r}.items()}}
module = relax.transform.BindParams({entry!r}, constants)(Module)
"""


def script_files(module: IRModule) -> dict[str, bytes]:
    """The contents of `model.py`, and of the `constants.npz` that it reads if it has constants."""
    entry = entry_name(module)
    if any(_lifted(each)[1] for name, each in relax_functions(module).items() if name != entry):
        module = relax.transform.InlinePrivateFunctions()(module)  # only the entry's parameters can be bound
    function, arrays = _lifted(module[entry])
    if not arrays:
        return {"model.py": _text(module, "\nmodule = Module\n")}
    module = module.clone()
    module[entry] = function
    ending = _BINDING.format(entry=entry, dtypes={name: array.dtype.name for name, array in arrays.items()})
    return {"model.py": _text(module, ending), "constants.npz": _archive(arrays)}


def _lifted(function: RelaxFunction) -> tuple[RelaxFunction, dict[str, Array]]:
    """The function with a parameter in the place of each constant that TVMScript cannot print, and their values."""
    parameters: list[Var] = []
    arrays: dict[str, Array] = {}

    def lift(_: object, constant: Expr) -> Expr:
        if not isinstance(constant.ty, relax.TensorType) or "metadata[" not in constant.script():
            return constant
        parameters.append(relax.Var(name := f"stored_constant_{len(arrays)}", constant.ty))
        arrays[name] = constant_value(constant)
        return parameters[-1]

    visits = {"visit_constant_": lift, "visit_generic_const_": lift}  # as TVM 0.26 and 0.27 call it
    changed = relax.expr_functor.mutator(type("Lifter", (relax.PyExprMutator,), visits))().visit_expr(function)
    lifted = relax.Function(
        [*changed.params, *parameters], changed.body, changed.ret_ty, changed.is_pure, changed.attrs
    )
    return lifted, arrays


def constant_value(constant: Expr) -> Array:
    return tensors.read(constant.data if hasattr(constant, "data") else constant.value)


def _text(module: IRModule, ending: str) -> bytes:
    script = re.sub(r"^# (from \S+ import )", r"\1", module.script(), flags=re.MULTILINE)
    return f"{_OPENING}{script}\n\n{ending}".encode()


def _archive(arrays: Mapping[str, Array]) -> bytes:
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()
