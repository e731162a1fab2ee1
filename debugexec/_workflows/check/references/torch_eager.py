"""Eager torch as the reference: each node of the decomposed program is one ATen call."""

import operator
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from debugexec._base import dtypes, reraised_as
from debugexec._build.foreign import ExportedProgram, FxNode, Refusal, SourceModel, require
from debugexec._build.importers.torch_program import layer_name, load_program, operator_name, value_names
from debugexec._workflows.check.references.framework import Framework, Operation, Value, Values

_VIEWS = {"view", "reshape", "squeeze", "unsqueeze", "alias", "clone", "getitem"}


class TorchEager(Framework):
    suffix = ".pt2"

    def __init__(self, model: SourceModel) -> None:
        self._torch = require("torch", "torch")
        self.label = f"eager torch {self._torch.__version__}"
        self.model = program = load_program(model)
        stored = {**program.state_dict, **program.constants}
        self.inputs = []
        self.weights: dict[str, Value] = {}
        for spec in program.graph_signature.input_specs:
            if spec.target is not None:
                self.weights[spec.arg.name] = stored[spec.target]
            elif hasattr(spec.arg, "value"):  # a Python value, fixed by the export
                self.weights[spec.arg.name] = spec.arg.value
            else:
                self.inputs.append(spec.arg.name)
        self.operations = []
        for node in program.graph.nodes:
            if node.op == "get_attr":
                self.weights[node.name] = operator.attrgetter(node.target)(program.graph_module)
            elif node.op == "call_function":
                self.operations.append(_operation(len(self.operations), node))
            elif node.op == "output":
                self.outputs = [result.name for result in node.args[0] if hasattr(result, "name")]

    def weight(self, name: str) -> Value:
        return self._to_numpy(self.weights[name])

    def evaluate(self, operation: Operation, values: Values) -> list[Value]:
        if operation.op.startswith("_assert"):
            return [None] * len(operation.outputs)
        if _is_item(operation.node):
            return [values[operation.inputs[0]]]
        args, kwargs = self._arguments(operation, {name: self._to_torch(values[name]) for name in operation.inputs})
        with self._torch.no_grad(), reraised_as(Refusal):
            result = operation.node.target(*args, **kwargs)
        return list(map(self._to_numpy, result if _is_tuple(operation.node) else [result]))

    def _arguments(self, operation: Operation, values: Values) -> tuple[tuple[Value, ...], Values]:
        def look_up(node: FxNode) -> Value:
            return [values[name] for name in value_names(node)] if _is_tuple(node) else values[node.name]

        return self._torch.fx.node.map_arg((operation.node.args, operation.node.kwargs), look_up)

    @reraised_as(Refusal)
    def _to_numpy(self, value: Value) -> Value:
        if not isinstance(value, self._torch.Tensor):
            return value
        tensor, dtype = value.detach().cpu(), str(value.dtype).removeprefix("torch.")
        if dtypes.is_native(dtype):
            return tensor.numpy()
        bits = getattr(self._torch, f"int{8 * tensor.element_size()}")
        return tensor.view(bits).numpy().view(dtypes.numpy_dtype(dtype))

    @reraised_as(Refusal)
    def _to_torch(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        array = np.require(value, requirements=["C", "W"])
        if dtypes.is_native(array.dtype.name):
            return self._torch.from_numpy(array)
        return self._torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(self._torch, array.dtype.name))

    def part(
        self, operations: Sequence[Operation], inputs: Values, constants: Values, outputs: Values
    ) -> ExportedProgram:
        torch = self._torch
        root, graph = torch.nn.Module(), torch.fx.Graph()
        nodes = {name: graph.placeholder(name.replace(":", "_")) for name in inputs}
        for name, value in constants.items():
            nodes[name], attribute = self._to_torch(value), f"constant_{len(nodes)}"
            if isinstance(nodes[name], (torch.Tensor, torch.nn.Module)):
                (root.register_buffer if isinstance(value, np.ndarray) else root.add_module)(attribute, nodes[name])
                nodes[name] = graph.get_attr(attribute)
        for operation in operations:
            node = operation.node
            if _is_item(node):
                call = nodes[operation.inputs[0]]
            else:
                call = graph.call_function(node.target, *self._arguments(operation, nodes))
            for index, name in enumerate(operation.outputs):
                nodes[name] = graph.call_function(operator.getitem, (call, index)) if _is_tuple(node) else call
        graph.output(tuple(nodes[name] for name in outputs))
        with warnings.catch_warnings(), reraised_as(Refusal):
            warnings.simplefilter("ignore")
            return torch.export.export(torch.fx.GraphModule(root, graph), tuple(map(self._to_torch, inputs.values())))

    def save(self, model: ExportedProgram, path: Path) -> None:
        self._torch.export.save(model, path)


def _is_tuple(node: FxNode) -> bool:
    return isinstance(node.meta.get("val"), (list, tuple))


def _is_item(node: FxNode) -> bool:
    return node.target is operator.getitem and _is_tuple(node.args[0])


def _operation(position: int, node: FxNode) -> Operation:
    inputs = tuple(name for operand in node.all_input_nodes for name in value_names(operand))
    if _is_item(node):
        inputs = (inputs[node.args[1]],)
    op = operator_name(node)
    is_view = op.partition(".")[0] in _VIEWS
    return Operation(position, layer_name(node), op, inputs, value_names(node), node, op.startswith("sym_"), is_view)
