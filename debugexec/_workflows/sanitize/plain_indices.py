"""Telling from a kernel's text that its indices are in range. Most kernels are then spared TVM's slow parser."""

import ast
import functools

Size = int | str
"""A number, or the text of a symbolic size."""
_LOOPS = ("T.grid", "range", "T.serial", "T.parallel", "T.vectorized", "T.unroll")
_AXES = ("T.axis.spatial", "T.axis.reduce")
_ALLOCATIONS = ("T.alloc_buffer", "T.sblock_alloc_buffer")
_NO_ACCESS = ("T.reads", "T.writes")


@functools.cache
def has_plain_indices(tir: str) -> bool:
    """Whether each index is a constant inside its axis, or one variable that runs no further than that axis."""
    try:
        tree = ast.parse(tir)
    except (SyntaxError, RecursionError):  # a long kernel's text is cut short
        return False
    reader = _Reader()
    reader.visit(tree)
    return reader.is_plain and bool(reader.shapes)


def _callee(node: ast.expr | None) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, (ast.Tuple, ast.List)) else [node]


def _size(node: ast.expr) -> Size:
    if isinstance(node, ast.Call) and _callee(node) == "T.int64" and node.args:
        node = node.args[0]
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int) else ast.unparse(node)


class _Reader(ast.NodeVisitor):
    def __init__(self) -> None:
        self.is_plain = True
        self.shapes: dict[str, list[Size]] = {}
        self._extents: dict[str, Size | None] = {}

    def visit_arg(self, node: ast.arg) -> None:
        if isinstance(node.annotation, ast.Call) and _callee(node.annotation) == "T.Buffer":
            self.shapes[node.arg] = list(map(_size, _items(node.annotation.args[0])))

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._extents.pop(node.id, None)
            self.shapes.pop(node.id, None)

    def visit_For(self, node: ast.For) -> None:
        self.visit(node.iter)
        self.visit(node.target)
        names = list(map(ast.unparse, _items(node.target)))
        if isinstance(node.iter, ast.Call) and _callee(node.iter) in _LOOPS and len(node.iter.args) == len(names):
            self._extents.update(zip(names, map(_size, node.iter.args), strict=True))
        for statement in node.body:
            self.visit(statement)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        if not isinstance(node.value, ast.Call) or not node.value.args:
            return
        names, callee, args = list(map(ast.unparse, _items(node.targets[0]))), _callee(node.value), node.value.args
        if callee == "T.axis.remap":
            loops = (self._extents.get(ast.unparse(loop)) for loop in _items(args[1]))
            self._extents.update(zip(names, loops, strict=True))
        elif callee in _AXES:
            self._extents[names[0]] = _size(args[0])
        elif callee in _ALLOCATIONS:
            self.shapes[names[0]] = list(map(_size, _items(args[0])))

    def visit_Call(self, node: ast.Call) -> None:
        if _callee(node) not in _NO_ACCESS:
            self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        shape, indices = self.shapes.get(ast.unparse(node.value)), _items(node.slice)
        if shape is None or len(shape) != len(indices) or not all(map(self._fits, indices, shape)):
            self.is_plain = False

    def _fits(self, index: ast.expr, size: Size) -> bool:
        value = _size(index)
        extent = value + 1 if isinstance(value, int) else self._extents.get(value)
        return extent == size or (isinstance(extent, int) and isinstance(size, int) and 0 < extent <= size)
