"""A Relax function reduced to its calls and the values between them, at one moment of compilation."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Union

import tvm
from tvm import relax

from debugexec._build.foreign import Expr, IRModule, RelaxFunction, RelaxType, Var, VarBinding, identity
from debugexec._build.signature import relax_functions

IF = "<if>"
_CALL_KINDS = ("tir", "tir_inplace", "tir_with_grad", "dps_packed", "pure_packed", "inplace_packed")
_CALLS_FIRST_ARGUMENT = {f"relax.call_{kind}" for kind in _CALL_KINDS}


@dataclass(eq=False)
class Step:
    """A call or an `If`, with what is known of its origin."""

    callee: str
    name: str
    """Of the variable that it is bound to."""
    args: tuple[Value, ...]
    outputs: int
    constant: bool
    """Whether it depends on no parameter, so that a pass may fold it away."""
    in_place: tuple[int, ...] = ()
    inner: list[Step] = field(default_factory=list)
    """For the call of a newly fused function: its body. Consumers then refer to those steps."""
    exports: tuple[Value, ...] = ()
    """With `inner`: which value each output is."""
    layers: frozenset[int] = frozenset()
    """Positions in the source's list of layers."""
    values: dict[int, str] = field(default_factory=dict)

    def producers(self) -> Iterator[Step]:
        return (leaf.step for leaf in leaves(self.args) if isinstance(leaf, Output))


@dataclass(frozen=True)
class Output:
    step: Step
    index: int


PARAMETER = "parameter"
# None stands for a constant or a shape.
Value = Union[Output, str, None, tuple["Value", ...]]  # noqa: UP007


class Binding(NamedTuple):
    name: str
    value: Value
    node: VarBinding


@dataclass
class Flow:
    steps: list[Step] = field(default_factory=list)
    """In order of execution, with both branches before their `If`."""
    bindings: list[Binding] = field(default_factory=list)
    result: Value = None


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def is_group(function: RelaxFunction) -> bool:
    """Whether a fusion pass made it, as one future kernel."""
    return bool(function.attrs) and any(key in function.attrs for key in ("Primitive", "Codegen"))


def callee_name(target: Expr) -> str:
    if isinstance(target, tvm.ir.GlobalVar):
        return str(target.name_hint)
    if isinstance(target, relax.ExternFunc):
        return str(target.global_symbol)
    return str(target.name) if isinstance(target, tvm.ir.Op) else "<closure>"


def read_flows(module: IRModule, known: Container[str] | None = None) -> dict[str, Flow]:
    """With `known`, the bodies of the groups that are not in it are read too."""
    functions = relax_functions(module)
    groups = {name: function for name, function in functions.items() if is_group(function)}
    fresh = {name: group for name, group in groups.items() if known is not None and name not in known}
    return {
        name: _Reader(fresh).function(function, [PARAMETER] * len(function.params))
        for name, function in functions.items()
        if name not in groups
    }


class _Reader:
    def __init__(self, groups: dict[str, RelaxFunction]) -> None:
        self._groups = groups
        self._variables: dict[int, Value] = {}
        self._flow = Flow()

    def function(self, function: RelaxFunction, args: Sequence[Value]) -> Flow:
        self._variables.update(zip(map(identity, function.params), args, strict=True))
        self._flow.result = self._sequence(function.body)
        return self._flow

    def _sequence(self, body: Expr) -> Value:
        for block in body.blocks:
            for binding in block.bindings:
                variable = binding.var
                value = self._bound(binding.value, variable)
                self._variables[identity(variable)] = value
                self._flow.bindings.append(Binding(str(variable.name), value, binding))
        return self._operand(body.body)

    def _operand(self, expr: Expr) -> Value:
        if isinstance(expr, relax.Tuple):
            return tuple(map(self._operand, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            whole = self._operand(expr.tuple_value)
            return whole[expr.index] if isinstance(whole, tuple) else whole and PARAMETER
        return self._variables.get(identity(expr)) if isinstance(expr, relax.Var) else None

    def _bound(self, expr: Expr, variable: Var) -> Value:
        if isinstance(expr, relax.If):
            args = (self._operand(expr.cond), self._sequence(expr.true_branch), self._sequence(expr.false_branch))
            return self._add(IF, args, variable)[1]
        if not isinstance(expr, relax.Call):
            return self._operand(expr)
        callee, operands = callee_name(expr.op), list(expr.args)
        in_place: tuple[int, ...] = ()
        if callee in _CALLS_FIRST_ARGUMENT:
            if "inplace" in callee:
                in_place = tuple(int(index) for index in expr.attrs.inplace_indices if int(index) >= 0)
            callee = callee_name(operands.pop(0))
        step, value = self._add(callee, tuple(map(self._operand, operands)), variable)
        step.in_place = in_place
        if callee in self._groups:
            body = _Reader({}).function(self._groups[callee], step.args)
            step.inner, step.exports = body.steps, tuple(leaves(body.result))
            return body.result
        return value

    def _add(self, callee: str, args: tuple[Value, ...], variable: Var) -> tuple[Step, Value]:
        constant = all(leaf is None or (isinstance(leaf, Output) and leaf.step.constant) for leaf in leaves(args))
        step = Step(callee, str(variable.name), args, 0, constant)
        self._flow.steps.append(step)
        return step, _outputs(step, variable.ty)


def _outputs(step: Step, kind: RelaxType) -> Value:
    if isinstance(kind, relax.TupleType):
        return tuple(_outputs(step, item) for item in kind.fields)
    step.outputs += 1
    return Output(step, step.outputs - 1)
