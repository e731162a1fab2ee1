"""A TIR kernel reduced to its stores, each with the loops and axes around it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from debugexec._build.foreign import Buffer, Expr, PrimFunc, Stmt, Var, identity

REDUCTION_AXIS = 2
_SERIAL, _PARALLEL, _THREAD_BINDING = 0, 1, 4
_OPERANDS = ("a", "b", "condition", "true_value", "false_value", "value", "body", "base")


@dataclass(frozen=True)
class Scope:
    axes: dict[int, Expr] = field(default_factory=dict)
    """The extent of each enclosing block axis. Unlike loops, these don't change with the schedule."""
    loops: dict[int, Expr] = field(default_factory=dict)
    """The extent of each loop inside the innermost block."""
    reduces: bool = False

    @property
    def extents(self) -> dict[int, Expr]:
        return self.axes | self.loops


@dataclass
class Nests:
    stores: list[tuple[Stmt, Scope]] = field(default_factory=list)
    scheduled: bool = False
    parallel: bool = False
    opaque: bool = False
    """Whether it also does work that its stores don't show: external calls, `while` loops."""


def kind_of(node: Expr | Stmt) -> str:
    """The name of a TIR node's class, as TVM's versions move the classes between modules and rename some."""
    name = type(node).__name__
    return "BufferLoad" if name == "TensorLoad" else name


def buffer_of(access: Expr | Stmt) -> Buffer:
    return access.buffer if hasattr(access, "buffer") else access.source


def parameters(function: PrimFunc) -> list[Buffer | Var]:
    """A buffer for each tensor, and a variable for each scalar. Up to TVM 0.26, `params` holds only handles."""
    return [getattr(function, "buffer_map", {}).get(each, each) for each in function.params]


def operands(expr: Expr) -> list[Expr]:
    kind = kind_of(expr)
    if kind in ("Var", "SizeVar", "IntImm", "FloatImm", "StringImm"):
        return []
    if kind == "BufferLoad":
        return list(expr.indices)
    if kind == "Call":
        return list(expr.args)
    return [getattr(expr, name) for name in _OPERANDS if hasattr(expr, name)]


def _subexpressions(expr: Expr) -> Iterator[Expr]:
    """Each node once, as expressions share operands."""
    pending, seen = [expr], {}
    while pending:
        node = pending.pop()
        if hasattr(node, "__chandle__") and identity(node) not in seen:
            seen[identity(node)] = node
            yield node
            pending.extend(operands(node))


def loads(expr: Expr) -> list[Expr]:
    return [node for node in _subexpressions(expr) if kind_of(node) == "BufferLoad"]


def identities(*exprs: Expr) -> set[int]:
    """Of all that the expressions are made of, such as their variables."""
    return {identity(node) for expr in exprs for node in _subexpressions(expr)}


def is_product_sum(store: Stmt) -> bool:
    """Whether it reads `total = total + a * b`, of two tensors: a sum of squares is a plain reduction."""
    if kind_of(store) != "BufferStore" or kind_of(store.value) != "Add":
        return False
    term = store.value.b
    while kind_of(term) == "Cast":
        term = term.value
    if kind_of(term) != "Mul":
        return False
    left, right = (
        {(identity(buffer_of(load)), *map(identity, load.indices)) for load in loads(side)} for side in (term.a, term.b)
    )
    return bool(left and right) and left != right


def read_nests(function: PrimFunc) -> Nests:
    nests = Nests()
    _visit(function.body, Scope(), nests)
    return nests


def _visit(statement: Stmt, scope: Scope, nests: Nests) -> None:
    kind = kind_of(statement)
    if kind == "BufferStore":
        nests.stores.append((statement, scope))
    elif kind == "SeqStmt":
        for part in statement.seq:
            _visit(part, scope, nests)
    elif kind == "For":
        nests.scheduled |= int(statement.kind) != _SERIAL
        nests.parallel |= int(statement.kind) in (_PARALLEL, _THREAD_BINDING)
        loops = scope.loops | {identity(statement.loop_var): statement.extent}
        _visit(statement.body, dataclasses.replace(scope, loops=loops), nests)
    elif kind == "SBlockRealize":
        nests.scheduled |= not _in_lowering_order(statement, scope)
        _visit(statement.block.body, _inside(statement, scope), nests)
    else:
        nests.opaque |= kind in ("While", "IfThenElse") or (kind == "Evaluate" and kind_of(statement.value) == "Call")
        for name in ("body", "then_case", "else_case"):
            if (part := getattr(statement, name, None)) is not None:
                _visit(part, scope, nests)


def _inside(realize: Stmt, outer: Scope) -> Scope:
    block_axes = list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
    if not block_axes:
        return outer
    axes = dict(outer.axes)
    for axis, value in block_axes:
        # An inner block may take over an axis of the outer one.
        axes[identity(axis.var)] = axes.pop(identity(value), axis.dom.extent)
    reduces = outer.reduces or any(int(axis.iter_type) == REDUCTION_AXIS for axis, _ in block_axes)
    return Scope(axes, {}, reduces)


def _in_lowering_order(realize: Stmt, scope: Scope) -> bool:
    """Whether the block's loops are as lowering leaves them: one for each axis, in the axes' order."""
    values = [value for value in realize.iter_values if kind_of(value) != "IntImm"]
    own = [identity(value) for value in values if identity(value) not in scope.axes]
    return own == [loop for loop in scope.loops if loop in own]
