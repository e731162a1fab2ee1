"""An operator's backward pass as a function of its own.

`relax.transform.Gradient` gives one function that runs the forward pass, reduces it to a scalar and then
runs backward. It is cut in two here, so that nothing but the gradient's own work is timed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tvm
from tvm import relax, topi

from debugexec._base import cause, dtypes, reraised_as
from debugexec._build.foreign import BlockBuilder, Expr, IRModule, Refusal, RelaxFunction, RelaxType, Var, VarBinding
from debugexec.opperf._cases.values import Operand

SAVED = "saved"


class NoGradient(Refusal):
    """Its message completes "No gradient: ..."."""


@dataclass(frozen=True)
class Backward:
    module: IRModule
    """`main` takes the operator's inputs, the seeds and the saved values, and returns the gradient of each float
    input. The function SAVED, where any value is, computes those from the operator's inputs."""
    seeds: list[Operand]
    """The gradient of each float output."""
    saves_values: bool


def differentiate(forward: IRModule) -> Backward:
    with reraised_as(Refusal):
        module = relax.transform.DecomposeOpsForTraining()(forward.clone())
    inputs = list(module["main"].params)
    variables = [parameter for parameter in inputs if _is_float(parameter)]
    if not variables:
        raise NoGradient("it has no float input")
    module["main"], seeds = _with_loss(module["main"])
    try:
        adjoint = relax.transform.Gradient("main", variables)(module)["main_adjoint"]
    except Exception as error:
        if lacking := re.search(r"FPrimalGradient has not been registered for (\S+)", str(error)):
            raise NoGradient(f"TVM has none for {lacking[1]}") from None
        if "call_tir" in str(error):
            raise NoGradient("TVM has none for a TIR function") from None
        raise Refusal(cause(error)) from error
    for variable, gradient in zip(variables, adjoint.body.body.fields[1].fields, strict=True):
        if _shape(gradient) != _shape(variable):  # as for `where`, when it broadcasts
            raise Refusal(f"TVM gives {variable.name!r} a gradient of the wrong shape, {_shape(gradient)}")
    functions = _split_off_backward(adjoint, len(inputs))
    kernels = {name: function for name, function in module.functions_items() if name.name_hint != "main"}
    result = tvm.IRModule(kernels)
    result.update(functions)
    shapes = [Operand(_shape(seed), str(seed.ty.dtype)) for seed in seeds]
    return Backward(result, shapes, any(name.name_hint == SAVED for name in result.get_global_vars()))


def _shape(expression: Expr) -> tuple[int, ...]:
    return tuple(map(int, expression.ty.shape))


def _is_float(expression: Expr) -> bool:
    return isinstance(expression.ty, relax.TensorType) and dtypes.is_float(str(expression.ty.dtype))


def _leaves(builder: BlockBuilder, value: Expr) -> Iterator[Expr]:
    if isinstance(value.ty, relax.TupleType):
        for position in range(len(value.ty.fields)):
            yield from _leaves(builder, builder.emit(relax.TupleGetItem(value, position)))
    else:
        yield value


def _with_loss(function: RelaxFunction) -> tuple[RelaxFunction, list[Var]]:
    """The sum of each output times its seed, so that the seed is that output's gradient."""
    *bindings, last = function.body.blocks[0].bindings
    builder = relax.BlockBuilder()
    with builder.function("main"):
        with builder.dataflow():
            for binding in bindings:
                builder.emit_normalized(binding)
            outputs = list(filter(_is_float, _leaves(builder, builder.emit(last.value))))
            if not outputs:
                raise NoGradient("it has no float output")
            if not all(isinstance(output.ty.shape, relax.ShapeExpr) for output in outputs):
                raise NoGradient("its output's shape depends on the values")
            seeds = [relax.Var(f"seed{position}", output.ty) for position, output in enumerate(outputs)]
            first, *rest = (relax.op.sum(relax.op.multiply(*pair)) for pair in zip(outputs, seeds, strict=True))
            loss = builder.emit_output(sum(rest, first))
        builder.emit_func_output(loss, params=[*function.params, *seeds])
    return builder.get()["main"], seeds


def _split_off_backward(adjoint: RelaxFunction, input_count: int) -> IRModule:
    inputs, seeds = list(adjoint.params)[:input_count], list(adjoint.params)[input_count:]
    loss, gradients = adjoint.body.body.fields
    bindings = list(adjoint.body.blocks[0].bindings)
    cut = 1 + next(position for position, binding in enumerate(bindings) if binding.var.same_as(loss))
    backward = _needed([_without_loss_factor(binding, seeds) for binding in bindings[cut:]], gradients.fields)
    read = {variable for binding in backward for variable in relax.analysis.free_vars(binding.value)}
    saved = [binding.var for binding in bindings[:cut] if binding.var in read]

    builder = relax.BlockBuilder()
    with builder.function("main"):
        parameters = [*inputs, *seeds]
        with builder.dataflow():
            for variable in saved:
                builder.emit_normalized(
                    relax.VarBinding(variable, builder.normalize(_as_parameters(variable.ty, parameters)))
                )
            outputs = _emit_gradients(builder, backward, gradients.fields, parameters)
        builder.emit_func_output(outputs, params=parameters)
    if saved:
        with builder.function(SAVED, inputs):
            with builder.dataflow():
                for binding in _needed(bindings[:cut], saved):
                    builder.emit_normalized(binding)
                values = builder.emit_output([leaf for variable in saved for leaf in _leaves(builder, variable)])
            builder.emit_func_output(values)
    module = builder.get()
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):  # no variable may belong to two functions
            module[name] = relax.utils.copy_with_new_vars(function)
    return relax.transform.CanonicalizeBindings()(module)


def _without_loss_factor(binding: VarBinding, seeds: Sequence[Var]) -> VarBinding:
    """Drops the product of a seed and ones, which belongs to the loss's backward pass and not the operator's."""
    used = relax.analysis.free_vars(binding.value)
    seed = next((seed for seed in seeds if any(seed.same_as(variable) for variable in used)), None)
    return binding if seed is None else relax.VarBinding(binding.var, seed)


def _needed(bindings: Sequence[VarBinding], results: Sequence[Var]) -> list[VarBinding]:
    wanted, kept = set(results), []
    for binding in reversed(bindings):
        if binding.var in wanted:
            kept.append(binding)
            wanted.update(relax.analysis.free_vars(binding.value))
    return kept[::-1]


def _as_parameters(kind: RelaxType, parameters: list[Var]) -> Expr:
    """A value of this type, made of new variables that are added to `parameters`."""
    if isinstance(kind, relax.TupleType):
        return relax.Tuple([_as_parameters(field, parameters) for field in kind.fields])
    parameters.append(relax.Var(f"saved{len(parameters)}", kind))
    return parameters[-1]


def _emit_gradients(
    builder: BlockBuilder, bindings: Sequence[VarBinding], gradients: Sequence[Var], parameters: Sequence[Var]
) -> list[Var]:
    """Each gradient gets a tensor of its own, so one that only passes its seed on, as `add`'s do, is a copy."""
    definitions = {binding.var: binding.value for binding in bindings}
    for binding in bindings:
        builder.emit_normalized(binding)
    taken, outputs = set(parameters), []
    for gradient in gradients:
        source = _origin(gradient, definitions)
        outputs.append(builder.emit_output(builder.call_te(topi.identity, source)) if source in taken else gradient)
        taken.add(source)
    return outputs


def _origin(value: Expr, definitions: dict[Var, Expr]) -> Var:
    """The variable that first held this value, through renaming and tuples."""
    definition = definitions.get(value)
    if isinstance(definition, relax.TupleGetItem):
        packed = definitions.get(_origin(definition.tuple_value, definitions))
        definition = packed.fields[definition.index] if isinstance(packed, relax.Tuple) else None
    return _origin(definition, definitions) if isinstance(definition, relax.Var) else value
