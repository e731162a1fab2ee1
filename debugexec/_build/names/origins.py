"""Which source layer each call of a freshly imported module came from."""

from collections.abc import Container, Sequence

from tvm import relax

from debugexec._build.foreign import Expr, identity
from debugexec._build.importers.source import Imported, Layer
from debugexec._build.names import align, modules
from debugexec._build.names.dataflow import Flow, Output, Step, Value, leaves, model_functions, read_flow
from debugexec._build.names.weights import parameter_values

_RESHAPES = {"relax.reshape", "relax.flatten", "relax.squeeze", "relax.expand_dims"}


def trace_source(
    imported: Imported, layers: list[tuple[str, str]], only: Container[str] | None = None
) -> dict[str, Flow]:
    """The module's flows with their origins. The name and operator of each layer are appended to `layers`."""
    module = imported.module if imported.emitted is None else imported.emitted
    flows = {}
    for name, function in model_functions(module).items():
        if only is not None and name not in only:
            continue
        if imported.layers is not None:
            flows[name] = flow = read_flow(function)
            _assign_layers(flow, imported.layers, len(layers))
            align.name_internals(flow)
            _name_reshaped(flow)
            continue
        parameters = parameter_values(module, function, imported.weight_names)
        flows[name] = flow = read_flow(function, args=parameters)
        scopes = imported.scopes.get(name)
        if scopes is None and not modules.has_weights(parameters):
            _name_by_bindings(name, flow, layers)
            continue
        for step, paths in zip(flow.steps, modules.paths_of_calls(flow, scopes), strict=True):
            step.layers = frozenset(range(len(layers), len(layers) + len(paths or [name])))
            layers += [(path, modules.operator_label(step.callee)) for path in paths or [name]]
            _name_tensors(name, step)
    layers += [(layer.name, layer.op) for layer in imported.layers or ()]
    return flows


def _name_by_bindings(function_name: str, flow: Flow, layers: list[tuple[str, str]]) -> None:
    for step in flow.steps:
        step.layers = frozenset([len(layers)])
        layers.append((_name_tensors(function_name, step), step.callee.removeprefix("relax.")))


def _name_tensors(function_name: str, step: Step) -> str:
    """Names a call's tensors after its binding, and returns that name."""
    name = step.name if function_name == "main" else f"{function_name}/{step.name}"
    step.values = {0: name} if step.outputs == 1 else {i: f"{name}:{i}" for i in range(step.outputs)}
    return name


def _assign_layers(flow: Flow, layers: list[Layer], first_position: int) -> None:
    # An importer may return a call that is bound only when the next layer reads it.
    bound: dict[int, list[Value]] = {}
    for binding in flow.bindings:
        bound.setdefault(identity(binding.node.var), []).append(binding.value)
        if isinstance(binding.node.value, (relax.Call, relax.TupleGetItem)):
            bound.setdefault(identity(binding.node.value), []).append(binding.value)
    for position, layer in enumerate(layers, first_position):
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
