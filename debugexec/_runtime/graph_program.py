"""Classic graph JSON with a kernel library: the calls are read from the JSON."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from debugexec._model import dtypes
from debugexec._model.build_info import InputSpec
from debugexec._model.classic_graph import COPY, NOP, ClassicGraph, Entry, GraphNode
from debugexec._model.graph import Argument, Node, TensorInfo
from debugexec._model.messages import cause, listing
from debugexec._runtime import compat, interrupts, tensors, timers
from debugexec._runtime.compat import Device, Function, Module, Tensor
from debugexec._runtime.inputs import Inputs
from debugexec._runtime.program import Call, Observer, Program, Recording, WholeModel, restore, run_call
from debugexec.errors import DeviceError, InputError

_RELAY_WEIGHT = re.compile(r"p\d+")


class GraphProgram(Program):
    kind = "graph"

    def __init__(self, graph: ClassicGraph, module: Module, devices: Sequence[Device]) -> None:
        self.graph = graph
        self.module = module
        self.devices = list(devices)
        self.device = devices[0]
        self._functions = self._find_kernels()
        self._storages: dict[int, Tensor] = {}
        self._storage_bytes: dict[int, int] = {}
        for node in graph.nodes:
            for entry in node.outputs:
                needed = dtypes.device_bytes(entry.shape, entry.dtype)
                self._storage_bytes[entry.storage] = max(needed, self._storage_bytes.get(entry.storage, 1))
        self._input_entries = [graph.nodes[index].outputs[0] for index in graph.input_nodes]
        self._input_positions = {index: position for position, index in enumerate(graph.input_nodes)}
        specs = [
            InputSpec(name, entry.shape, entry.dtype, is_weight=bool(_RELAY_WEIGHT.fullmatch(name)))
            for entry in self._input_entries
            for name in [graph.nodes[entry.node].name]
        ]
        self.inputs = Inputs(specs, self.device, lambda position: self.tensor(self._input_entries[position]))

    def _find_kernels(self) -> dict[str, Function | None]:
        users = {node.kernel: node.name for node in reversed(self.graph.nodes) if node.kernel}
        found = {kernel: compat.find_function(self.module, kernel) for kernel in users if kernel not in (NOP, COPY)}
        if missing := [kernel for kernel in reversed(found) if found[kernel] is None]:
            raise InputError(
                f"The library has no kernel {listing(missing, 4)}, needed by node {users[missing[0]]!r}. "
                "Use the graph and the library from the same build."
            )
        local_copy = compat.COPY_FUNCTION and not compat.is_remote(self.device)
        return {
            **found,
            NOP: None,
            COPY: compat.global_function(compat.COPY_FUNCTION) if local_copy else _copy,
        }

    def _device_for(self, entry: Entry) -> Device:
        matching = (d for d in self.devices if compat.device_type(d) % compat.SESSION_MASK == entry.device_type)
        return next(matching, self.device)

    def tensor(self, entry: Entry, flatten: bool = False) -> Tensor:
        """The entry's place in the planned storage."""
        if entry.storage not in self._storages:
            nbytes = self._storage_bytes[entry.storage]
            try:
                self._storages[entry.storage] = compat.empty([nbytes], "uint8", self._device_for(entry))
            except Exception as error:
                raise DeviceError(f"Cannot allocate {nbytes:,} bytes for the graph: {cause(error)}") from None
        shape = [math.prod(entry.shape)] if flatten else entry.shape
        return compat.view(self._storages[entry.storage], shape, entry.dtype)

    def _source(self, entry: Entry, flatten: bool = False) -> Argument:
        shape = (math.prod(entry.shape),) if flatten else entry.shape
        if entry.node not in self._input_positions:
            return Argument("node", shape, entry.dtype, entry.node, entry.output)
        position = self._input_positions[entry.node]
        weight = self.inputs.specs[position].is_weight
        return Argument("weight" if weight else "input", shape, entry.dtype, name=self.inputs.label(position))

    def _describe(self, index: int, node: GraphNode) -> Node:
        args = [self._source(entry, node.flatten) for entry in node.inputs]
        args += [Argument("output", self._source(entry, node.flatten).shape, entry.dtype) for entry in node.outputs]
        outputs = tuple(TensorInfo(entry.shape, entry.dtype) for entry in node.outputs)
        shared = bool(node.outputs) and any(entry.storage == node.outputs[0].storage for entry in node.inputs)
        return Node(index, node.name, node.kernel or "", args=tuple(args), outputs=outputs, in_place=int(shared))

    def planned_nodes(self) -> list[Node]:
        return [self._describe(index, node) for index, node in enumerate(self.graph.nodes) if node.kernel]

    def _call(self, described: Node) -> Call:
        node = self.graph.nodes[described.index]
        outputs = [self.tensor(entry) for entry in node.outputs]
        function = self._functions[described.kernel]
        if function is None:
            return Call(described, None, (), outputs)
        args = [self.tensor(entry, node.flatten) for entry in node.inputs]
        args += [self.tensor(entry, flatten=True) for entry in node.outputs] if node.flatten else outputs
        written = {entry.storage for entry in node.outputs}
        overwritten = tuple(position for position, entry in enumerate(node.inputs) if entry.storage in written)
        return Call(described, function, args, outputs, overwritten)

    def walk(self, observer: Observer) -> Recording:
        values = self.inputs.arguments()
        kernels = [node for node in self.graph.nodes if node.kernel not in (None, NOP)]
        written = {entry.storage for node in kernels for entry in node.outputs}
        pairs = zip(values, self._input_entries, strict=True)
        originals = [(value, tensors.duplicate(value)) for value, entry in pairs if entry.storage in written]
        calls = []
        try:
            with interrupts.preserved():
                for node in self.planned_nodes():
                    call = self._call(node)
                    observer.before(call)
                    started = time.perf_counter()
                    run_call(call)
                    call.first_run_us = (time.perf_counter() - started) * 1e6
                    observer.after(call)
                    calls.append(replace(call, outputs=()))
            outputs = [tensors.duplicate(self.tensor(head)) for head in self.graph.heads]
        finally:
            restore(originals)
        sources = tuple(map(self._source, self.graph.heads))
        return Recording([call.node for call in calls], lambda: calls, outputs, sources, originals)

    def input_at_node(self, key: int | str) -> int | None:
        if not isinstance(key, str):
            return self._input_positions.get(key)
        is_operator = any(node.kernel and node.name == key for node in self.graph.nodes)
        return self.inputs.position(key) if key in self.inputs and not is_operator else None

    def output_count(self) -> int:
        return len(self.graph.heads)

    def timer(self, call: Call) -> timers.Timer | None:
        device = self._device_for(self.graph.nodes[call.node.index].outputs[0]) if call.node.outputs else self.device
        assert call.function is not None
        if not compat.is_remote(device):
            return timers.local_timer(call.function, call.args, device)
        if call.node.kernel != COPY:
            return timers.module_timer(self.module, call.node.kernel, call.args, device)
        if compat.COPY_FUNCTION is None:
            return None
        return timers.module_timer(device._rpc_sess._sess, compat.COPY_FUNCTION, call.args, device)

    def whole_model(self) -> WholeModel | None:
        if compat.is_remote(self.device):
            return None
        calls = [call for call in map(self._call, self.planned_nodes()) if call.function]
        bound = [compat.bind(call.function, call.args) for call in calls if call.function]

        def run() -> None:
            for call in bound:
                call()

        method = "the same calls back to back, as this TVM has no graph executor"
        return WholeModel(method, run, timers.local_timer(run, (), self.device))


def _copy(source: Tensor, destination: Tensor) -> None:
    source.copyto(destination)
