"""What a dump knows of the values that its model returned."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from debugexec._base import Array, dtypes
from debugexec._dump.classic.graph import NOP
from debugexec._dump.dump import Dump, contents
from debugexec._types import Argument, TensorInfo


@dataclass(frozen=True)
class ModelOutput:
    name: str
    source: Argument
    stored: TensorInfo | None
    """A tensor with the same elements, perhaps in another shape. None where the dump has no such tensor."""

    @property
    def kind(self) -> Literal["tensor", "shape", "scalar", "object"]:
        if self.source.dtype is not None:
            return "tensor"
        return "scalar" if self.source.role == "scalar" else "object" if self.source.shape is None else "shape"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape or ()

    @property
    def dtype(self) -> str:
        """Of a tensor, or of a scalar; a text's is "str"."""
        return self.source.dtype or (self.scalar.dtype.name if self.scalar.dtype.kind in "bif" else "str")

    @property
    def scalar(self) -> Array:
        value = self.source.value
        return np.array(float(value) if value in ("nan", "inf", "-inf") else value)

    def describe(self) -> str:
        return {
            "tensor": dtypes.describe(self.shape, self.source.dtype),
            "shape": f"the shape {list(self.shape)}",
            "scalar": f"the scalar {self.source.value!r}",
            "object": "an opaque object",
        }[self.kind]


def model_outputs(dump: Dump) -> list[ModelOutput] | None:
    """None for a run that did not record them, as one that crashed."""
    run = contents(dump).run
    if run.output_tensors is None and not run.outputs:
        return None
    stored = run.output_tensors or [_tensor_behind(dump, source) for source in run.outputs]
    return [
        ModelOutput(f"output {position}", source, info if info and _is_all_of(source, info) else None)
        for position, (source, info) in enumerate(zip(run.outputs, stored, strict=True))
    ]


def _is_all_of(source: Argument, info: TensorInfo) -> bool:
    return source.dtype == info.dtype and math.prod(source.shape or ()) == math.prod(info.shape)


def _tensor_behind(dump: Dump, source: Argument) -> TensorInfo | None:
    """For an older or a classic dump: the tensor that an output comes from, unless a kernel may have changed it."""
    origin = replace(source, shape=None, dtype=None)
    for node in dump.nodes:
        if node.in_place and node.kernel != NOP:
            written = {(info.shape, info.dtype) for info in node.outputs[: node.in_place]}
            for arg in node.args:
                if (arg.shape, arg.dtype) in written and replace(arg, shape=None, dtype=None) == origin:
                    return None
    if source.node is not None:
        return dump.node(source.node).outputs[source.output]
    return next((info for info in contents(dump).inputs_and_weights if info.name == source.name), None)
