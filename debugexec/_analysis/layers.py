"""Layer names as paths in the source model's module hierarchy."""

import re

from debugexec._types import Node
from debugexec._types.build_info import MODULE_MARK

# "layer.0" is one level, and "attn.c_attn" is two.
_SEPARATOR = re.compile(r"/|\.(?!\d)")
_BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_HEAVY_OP = re.compile(r"conv(?!ert)|matmul|gemm|linear|dense|einsum|attention|(^|\.|add|b)mm($|\.)", re.IGNORECASE)
_MAX_DEPTH = 64

UNKNOWN = "(layer unknown)"


def is_heavy(operator: str) -> bool:
    return bool(_HEAVY_OP.search(operator))


def main_layer(node: Node) -> str | None:
    """The layer that a fused node's time is charged to: its matmul or convolution, else its first or innermost."""
    named = list(zip(node.layers, node.ops, strict=False))
    for layer, op in named:
        if is_heavy(op):
            return layer
    if named and all(op.endswith(MODULE_MARK) for _, op in named):
        # An outer module adds only glue, such as a residual sum, to the work of an inner one.
        return max(node.layers, key=lambda layer: layer.count("."))
    return node.layers[0] if node.layers else None


def node_identity(node: Node | None) -> dict[str, object]:
    """The fields by which a JSON report names a node."""
    return {"index": node.index, "name": node.name, "layers": list(node.layers)} if node else {}


def module_path(node: Node, fold: bool = False) -> tuple[str, ...]:
    """The modules around the node's main layer, outermost first. `fold` turns "layer.3" into "layer.*"."""
    layer = main_layer(node)
    if layer is None:
        return (UNKNOWN,)
    parts = [part for part in _SEPARATOR.split(layer, _MAX_DEPTH) if part] or [layer]
    is_module = any(name == layer and op.endswith(MODULE_MARK) for name, op in zip(node.layers, node.ops, strict=False))
    modules = parts if is_module else parts[:-1] or parts
    return tuple(_BLOCK_NUMBER.sub("*", part) for part in modules) if fold else tuple(modules)
