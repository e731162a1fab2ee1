"""Which source layer each call of a freshly imported module came from."""

from collections.abc import Sequence

from tvm import relax

from debugexec._build.foreign import Expr, IRModule, RelaxType, Var, identity
from debugexec._build.importers.source import Imported, Layer
from debugexec._build.names import align
from debugexec._build.names.dataflow import Flow, Output, Value, is_group, leaves, read_flows

_RESHAPES = {"relax.reshape", "relax.flatten", "relax.squeeze", "relax.expand_dims"}


def tag_bindings(module: IRModule) -> tuple[IRModule, set[str]]:
    """A copy in which every binding has a name that no pass will give to a new one, and those names."""
    tags: set[str] = set()

    def tagged(variable: Var) -> str:
        tags.add(name := f"{variable.name}_at{len(tags)}")
        return name

    @relax.expr_functor.mutator
    class Tagger(relax.PyExprMutator):
        parameters: set[int]

        def visit_var_def_(self, variable: Var) -> Var:
            if identity(variable) in self.parameters:
                return variable
            return relax.Var(tagged(variable), self._type_of(variable))

        def visit_dataflow_var_def_(self, variable: Var) -> Var:
            return relax.DataflowVar(tagged(variable), self._type_of(variable))

        def _type_of(self, variable: Var) -> RelaxType:
            kind = variable.ty
            if isinstance(kind, relax.TensorType) and isinstance(kind.shape, relax.Var):
                return relax.TensorType(self.visit_expr(kind.shape), kind.dtype, kind.vdevice)
            return kind

    result, tagger = module.clone(), Tagger(module)
    for name, function in module.functions_items():
        if isinstance(function, relax.Function) and not is_group(function):
            tagger.parameters = set(map(identity, function.params))
            result[name] = tagger.visit_expr(function)
    return result, tags


def trace_source(imported: Imported) -> tuple[dict[str, Flow], list[tuple[str, str]]]:
    """The module's flows with their origins, and the name and operator of each layer."""
    flows = read_flows(imported.emitted or imported.module)
    if imported.layers is None:
        return flows, _bindings_as_layers(flows)
    for flow in flows.values():
        _assign_layers(flow, imported.layers)
        align.name_internals(flow)
        _name_reshaped(flow)
    return flows, [(layer.name, layer.op) for layer in imported.layers]


def _bindings_as_layers(flows: dict[str, Flow]) -> list[tuple[str, str]]:
    layers: list[tuple[str, str]] = []
    for function_name, flow in flows.items():
        for step in flow.steps:
            name = step.name if function_name == "main" else f"{function_name}/{step.name}"
            step.layers = frozenset([len(layers)])
            step.values = {0: name} if step.outputs == 1 else {i: f"{name}:{i}" for i in range(step.outputs)}
            layers.append((name, step.callee.removeprefix("relax.")))
    return layers


def _assign_layers(flow: Flow, layers: list[Layer]) -> None:
    # An importer may return a call that is bound only when the next layer reads it.
    bound: dict[int, list[Value]] = {}
    for binding in flow.bindings:
        bound.setdefault(identity(binding.node.var), []).append(binding.value)
        if isinstance(binding.node.value, (relax.Call, relax.TupleGetItem)):
            bound.setdefault(identity(binding.node.value), []).append(binding.value)
    for position, layer in enumerate(layers):
        parts = _parts(layer.result)
        for offset, part in enumerate(parts):
            for value in bound.get(identity(part), ()) if isinstance(part, relax.Expr) else ():
                tensors = list(leaves(value))
                # A tuple under one name is a sequence, and none of its tensors equals it.
                names = layer.values[offset:] if len(parts) == 1 or len(tensors) == 1 else ()
                if layer.op.startswith(("Sequence", "SplitToSequence")):
                    names = ()
                for index, tensor in enumerate(tensors):
                    if isinstance(tensor, Output):
                        # A layer that returns its operand, such as Identity, made no call.
                        tensor.step.layers = tensor.step.layers or frozenset([position])
                        if index < len(names) and (name := names[index]):
                            tensor.step.values.setdefault(tensor.index, name)


def _parts(result: Expr | list[Expr]) -> Sequence[Expr]:
    if isinstance(result, relax.Tuple):
        return list(result.fields)
    return result if isinstance(result, (list, tuple)) else [result]


def _name_reshaped(flow: Flow) -> None:
    """Gives each reshape's tensor name to its operand: a reshape becomes a view, with no kernel to show its value."""
    for step in reversed(flow.steps):
        if step.callee in _RESHAPES and 0 in step.values and isinstance(operand := step.args[0], Output):
            operand.step.values.setdefault(operand.index, step.values[0])
