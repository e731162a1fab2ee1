"""`onnx.reference`, for the nodes that ONNX Runtime lacks. Importing this needs the onnx package."""

import math
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from debugexec._base import Array

_erf = np.vectorize(math.erf, otypes=[np.float64])


class Erf(OpRun):  # type: ignore[misc]
    """The stock one rounds to float32, whatever the dtype."""

    def _run(self, x: Array) -> tuple[Array]:
        return (_erf(x.astype(np.float64)).astype(x.dtype),)


class Gelu(OpRun):  # type: ignore[misc]
    """The stock one has float32 constants."""

    def _run(self, x: Array, approximate: str = "none") -> tuple[Array]:
        wide = x.astype(np.float64)
        if approximate == "tanh":
            gate = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
        else:
            gate = _erf(wide / math.sqrt(2))
        return (np.asarray(wide * (1 + gate) / 2).astype(x.dtype),)


class StandIn(ReferenceEvaluator):  # type: ignore[misc]
    """It makes an evaluator of its own class for each function and branch, so those get the exact operators too."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"new_ops": [Erf, Gelu]})
