"""A Relax function as a list of statements that read and write named values, any of which can become a module."""

import contextlib
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from debugexec._build.foreign import BlockBuilder, Expr, IRModule, RelaxFunction, RelaxType, Var, identity
from debugexec._build.names.dataflow import callee_name

CONSTANT = getattr(relax, "Constant", None) or tvm.ir.GenericConst  # TVM 0.27 moved it
Names = str | tuple["Names", ...]
"""The name of a value, or for a tuple the names of its items."""


@dataclass(frozen=True, eq=False)
class Statement:
    """A binding that computes something. One that only packs, unpacks or renames values is no statement."""

    name: str
    op: str
    expr: Expr
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    in_dataflow: bool
    cast_to: RelaxType = None
    """Set for a `match_cast`."""


class Body:
    """Values have the names that a build gives its tensors: `lv3`, or `lv3:1` for an item of a tuple."""

    def __init__(self, module: IRModule, function_name: str) -> None:
        self.module, self.function_name = module, function_name
        self.function = module[function_name]
        self.statements: list[Statement] = []
        self.types: dict[str, RelaxType] = {}
        self.constants: dict[str, Expr] = {}
        self._prefix = "" if function_name == "main" else f"{function_name}/"
        self._names: dict[int, Names] = {}
        self.inputs = [name for parameter in self.function.params for name in self._define_parameter(parameter)]
        for block in self.function.body.blocks:
            for binding in block.bindings:
                self._bind(binding, isinstance(block, relax.DataflowBlock))
        result = self.function.body.body
        if self._is_alias(result):
            self.outputs = list(_flat(self._resolve(result)))
        else:
            self.outputs = list(self._add(relax.Var("the result", result.ty), result, False).outputs)

    def _define_parameter(self, parameter: Var) -> list[str]:
        name = str(parameter.name)
        return self._define(parameter, (f"{name}[{i}]" for i in itertools.count()), name)

    def _define(self, variable: Var, items: Iterator[str], whole: str) -> list[str]:
        def name_of(kind: RelaxType) -> Names:
            if isinstance(kind, relax.TupleType):
                return tuple(map(name_of, kind.fields))
            name = next(items) if isinstance(variable.ty, relax.TupleType) else whole
            self.types[name] = kind
            return name

        self._names[identity(variable)] = names = name_of(variable.ty)
        return list(_flat(names))

    def _bind(self, binding: Any, in_dataflow: bool) -> None:
        if isinstance(binding, relax.MatchCast):
            self._add(binding.var, binding.value, in_dataflow, binding.var.ty)
        elif self._is_alias(binding.value):
            self._names[identity(binding.var)] = self._resolve(binding.value)
        else:
            self._add(binding.var, binding.value, in_dataflow)

    def _add(self, variable: Var, expr: Expr, in_dataflow: bool, cast_to: RelaxType = None) -> Statement:
        name = self._prefix + str(variable.name)
        inputs = tuple(dict.fromkeys(self._names_read(expr)))
        outputs = self._define(variable, (f"{name}:{i}" for i in itertools.count()), name)
        op = "match_cast" if self._is_alias(expr) else _operator(expr)
        self.statements.append(Statement(name, op, expr, inputs, tuple(outputs), in_dataflow, cast_to))
        return self.statements[-1]

    def _is_alias(self, expr: Expr) -> bool:
        if isinstance(expr, relax.Tuple):
            return all(map(self._is_alias, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            return self._is_alias(expr.tuple_value) and isinstance(self._resolve(expr.tuple_value), tuple)
        return _is_tensor_constant(expr) or identity(expr) in self._names

    def _resolve(self, expr: Expr) -> Names:
        if isinstance(expr, relax.Tuple):
            return tuple(map(self._resolve, expr.fields))
        if isinstance(expr, relax.TupleGetItem):
            return self._resolve(expr.tuple_value)[expr.index]
        if identity(expr) not in self._names:
            self._names[identity(expr)] = name = f"constant#{len(self.constants)}"
            self.constants[name], self.types[name] = expr, expr.ty
        return self._names[identity(expr)]

    def _names_read(self, expr: Expr) -> Iterator[str]:
        if self._is_alias(expr):
            yield from _flat(self._resolve(expr))
        elif isinstance(expr, (relax.Call, relax.Tuple)):
            for operand in (expr.op, *expr.args) if isinstance(expr, relax.Call) else expr.fields:
                yield from self._names_read(operand)
        else:
            for variable in self._variables_in(expr):
                yield from _flat(self._resolve(variable))

    def _variables_in(self, expr: Expr) -> list[Var]:
        if not isinstance(expr, (relax.If, relax.Function, relax.TupleGetItem)):
            return []
        return [each for each in relax.analysis.free_vars(expr) if identity(each) in self._names]

    def part(
        self,
        statements: Sequence[Statement],
        parameters: Mapping[str, RelaxType],
        constants: Mapping[str, Expr],
        outputs: Sequence[str],
    ) -> IRModule:
        """A module of these statements alone, with the functions that they call.

        What they read and do not make is one of `parameters`, or else one of `constants`.
        """
        variables = {name: relax.Var(_identifier(name), kind) for name, kind in parameters.items()}
        function = self._function(statements, list(variables.values()), {**constants, **variables}, outputs)
        if symbols := list(relax.analysis.free_symbolic_vars(function)):  # as the `n` of a tensor of size `n * 4`
            sizes = relax.Var("sizes", relax.ShapeType(symbols))
            function = self._function(statements, [sizes, *variables.values()], {**constants, **variables}, outputs)
        return self._with_callees(function)

    def _function(
        self, statements: Sequence[Statement], parameters: list[Var], values: dict[str, Expr], outputs: Sequence[str]
    ) -> RelaxFunction:
        builder = relax.BlockBuilder()
        groups = [list(group) for _, group in itertools.groupby(statements, lambda each: each.in_dataflow)]
        with builder.function(self.function_name, parameters, pure=bool(self.function.is_pure)):
            for index, group in enumerate(groups):
                later = {*outputs, *(name for rest in groups[index + 1 :] for each in rest for name in each.inputs)}
                with builder.dataflow() if group[0].in_dataflow else contextlib.nullcontext():
                    for statement in group:
                        self._emit(builder, statement, values, later if statement.in_dataflow else ())
            results = [values[name] for name in outputs]
            builder.emit_func_output(results[0] if len(results) == 1 else relax.Tuple(results))
        return builder.get()[self.function_name]

    def _emit(
        self, builder: BlockBuilder, statement: Statement, values: dict[str, Expr], leaving: Container[str]
    ) -> None:
        """`leaving` are the values that are read outside the statement's dataflow block."""
        expr, hint = self._substituted(statement.expr, values), statement.name.removeprefix(self._prefix)
        if statement.cast_to is not None:
            expr = builder.match_cast(expr, statement.cast_to)
        emit = builder.emit_output if any(name in leaving for name in statement.outputs) else builder.emit
        items = _items(emit(expr, hint), emit)
        values.update(zip(statement.outputs, items, strict=True))

    def _substituted(self, expr: Expr, values: Mapping[str, Expr]) -> Expr:
        def assemble(names: Names) -> Expr:
            return values[names] if isinstance(names, str) else relax.Tuple(list(map(assemble, names)))

        if self._is_alias(expr):
            return assemble(self._resolve(expr))
        if isinstance(expr, relax.Tuple):
            return relax.Tuple([self._substituted(each, values) for each in expr.fields])
        if isinstance(expr, relax.Call):
            callee, *operands = (self._substituted(each, values) for each in (expr.op, *expr.args))
            return relax.Call(callee, operands, expr.attrs, expr.ty_args)
        if read := self._variables_in(expr):
            replacements = {variable: assemble(self._resolve(variable)) for variable in read}
            return relax.Function(read, expr, expr.ty, self.function.is_pure).bind_params(replacements).body
        return expr

    def exposing(self, outputs: Sequence[str]) -> IRModule:
        """The whole module, whose function returns these values."""
        kinds = {name: self.types[name] for name in self.inputs}
        parameters = [relax.Var(name, kind) for name, kind in kinds.items()]
        values = {**self.constants, **dict(zip(kinds, parameters, strict=True))}
        module = self.module.clone()
        function = self._function(self.statements, parameters, values, outputs)
        module[self.function_name] = function.with_attrs(dict(self.function.attrs or {}))
        return module

    def _with_callees(self, function: RelaxFunction) -> IRModule:
        functions, pending = {}, [function]
        while pending:
            for name in relax.analysis.all_global_vars(pending.pop()):
                if name not in functions and name.name_hint != self.function_name:
                    functions[name] = callee = self.module[name]
                    if isinstance(callee, relax.Function):
                        functions[name] = callee.without_attr("global_symbol")
                        pending.append(callee)
        part = tvm.IRModule(functions, dict(self.module.attrs or {}), self.module.global_infos)
        part[self.function_name] = function
        return part


def _is_tensor_constant(expr: Expr) -> bool:
    return isinstance(expr, CONSTANT) and isinstance(expr.ty, relax.TensorType)


def _flat(names: Names) -> Iterator[str]:
    if isinstance(names, str):
        yield names
    else:
        for each in names:
            yield from _flat(each)


def _items(variable: Var, emit: Any) -> Iterator[Var]:
    if not isinstance(variable.ty, relax.TupleType):
        yield variable
        return
    for index in range(len(variable.ty.fields)):
        yield from _items(emit(relax.TupleGetItem(variable, index), f"{variable.name}_{index}"), emit)


def _operator(expr: Expr) -> str:
    if not isinstance(expr, relax.Call):
        return type(expr).__name__
    name = callee_name(expr.op).removeprefix("relax.")
    return callee_name(expr.args[0]) if name.startswith("call_") and expr.args else name


def _identifier(name: str) -> str:
    return "".join(each if each.isalnum() else "_" for each in name.rpartition("/")[2])
