"""A Relax module as a Python file that makes it again. TVM's own ways of saving a constant can crash."""

import io
import re
from collections.abc import Mapping

import numpy as np
from tvm import relax

from debugexec._base import Array
from debugexec._build.foreign import IRModule
from debugexec._build.parts.body import Body
from debugexec._build.signature import entry_name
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
    body = Body(module, entry)
    constants = {name: each for name, each in body.constants.items() if each.ty.ndim}
    if not constants:
        return {"model.py": _text(module, "\nmodule = Module\n")}
    parameters = {name: body.types[name] for name in (*body.inputs, *constants)}
    lifted = body.part(body.statements, parameters, body.constants, body.outputs)
    names = [str(parameter.name) for parameter in lifted[entry].params[-len(constants) :]]
    arrays = dict(zip(names, map(constant_value, constants.values()), strict=True))
    ending = _BINDING.format(entry=entry, dtypes={name: array.dtype.name for name, array in arrays.items()})
    return {"model.py": _text(lifted, ending), "constants.npz": _archive(arrays)}


def constant_value(constant: relax.Expr) -> Array:
    return tensors.read(constant.data if hasattr(constant, "data") else constant.value)


def _text(module: IRModule, ending: str) -> bytes:
    script = re.sub(r"^# (from \S+ import )", r"\1", module.script(), flags=re.MULTILINE)
    return f"{_OPENING}{script}\n\n{ending}".encode()


def _archive(arrays: Mapping[str, Array]) -> bytes:
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()
