"""A Relax function reduced to its calls and the values between them, at one moment of compilation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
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
    variable: Var = None

    def producers(self) -> Iterator[Step]:
        return (leaf.step for leaf in leaves(self.args) if isinstance(leaf, Output))


@dataclass(frozen=True)
class Output:
    step: Step
    index: int


@dataclass(frozen=True)
class Weight:
    name: str
    """Its path in the model, as in `layers.3.mlp.down_proj.weight`."""


PARAMETER = "parameter"
# None stands for a constant or a shape.
Value = Union[Output, Weight, str, None, tuple["Value", ...]]  # noqa: UP007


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
    function: RelaxFunction = None
    fused: bool = False
    """Whether a fusion pass has run on it."""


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


def model_functions(module: IRModule) -> dict[str, RelaxFunction]:
    return {name: function for name, function in relax_functions(module).items() if not is_group(function)}


def read_flow(
    function: RelaxFunction, groups: Mapping[str, RelaxFunction] | None = None, args: Sequence[Value] | None = None
) -> Flow:
    """The bodies of `groups` are read too, where it calls them. `args` say what its parameters are."""
    return _Reader(groups or {}).function(function, args or [PARAMETER] * len(function.params))


class _Reader:
    def __init__(self, groups: Mapping[str, RelaxFunction]) -> None:
        self._groups = groups
        self._variables: dict[int, Value] = {}
        self._flow = Flow()

    def function(self, function: RelaxFunction, args: Sequence[Value]) -> Flow:
        self._variables.update(zip(map(identity, function.params), args, strict=True))
        self._flow.function = function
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
        step = Step(callee, str(variable.name), args, 0, constant, variable=variable)
        self._flow.steps.append(step)
        return step, _outputs(step, variable.ty)


def _outputs(step: Step, kind: RelaxType) -> Value:
    if isinstance(kind, relax.TupleType):
        return tuple(_outputs(step, item) for item in kind.fields)
    step.outputs += 1
    return Output(step, step.outputs - 1)
