"""Streaming a walk's tensors into a dump, one at a time."""

import hashlib

import numpy as np

from debugexec._build.costs.cost import with_cost
from debugexec._dump.writer import RunWriter
from debugexec._measure.plan import Selection
from debugexec._process import progress
from debugexec._runtime import compat, tensors
from debugexec._runtime.program import Call, Observer, Program
from debugexec._types import TensorInfo


class Announcer(Observer):
    """Tells a supervisor which node is running, and nothing more."""

    def before(self, call: Call) -> None:
        progress.beat("running", call.node)


class TensorCapture(Announcer):
    def __init__(self, program: Program, writer: RunWriter, selection: Selection) -> None:
        self.stored_count = 0
        self.weights: dict[str, TensorInfo] = {}
        self._has_nan: dict[int, bool] = {}
        """For each node that gave a NaN or an Inf."""
        self._program = program
        self._writer = writer
        self._selection = selection
        self._kernels = program.info.kernels if program.info else {}
        # Statistics for what a glob leaves out are nearly free, except where they cost a transfer.
        self._measures_all = selection.tensors == "stats" or (selection.is_glob and not program.is_remote)
        self.bar = progress.bar("running", len(program.planned_nodes()) or None, "node")

    def store_inputs(self) -> tuple[tuple[TensorInfo, ...], dict[str, str]]:
        """The inputs as stored, and a hash of each."""
        inputs, stored, hashes = self._program.inputs, [], {}
        for position, value in enumerate(inputs.arguments()):
            for name, tensor in tensors.named_leaves(inputs.label(position), value):
                if inputs.specs[position].is_weight:
                    self._store_weight(name, tensor)
                    continue
                array, info = tensors.read(tensor, borrow=True), tensors.info_of(tensor, name)
                hashes[name] = hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()
                stored.append(self._writer.store_tensor(f"inputs/{len(hashes) - 1}.npy", array, info))
        return tuple(stored), hashes

    def _store_weight(self, name: str, tensor: compat.Tensor) -> None:
        if self._selection.weights and name not in self.weights:
            file, array = f"weights/{len(self.weights)}.npy", tensors.read(tensor, borrow=True)
            self.weights[name] = self._writer.store_tensor(file, array, tensors.info_of(tensor, name))

    def _examine_weights(self, call: Call, outputs: tuple[TensorInfo, ...]) -> None:
        """Looks for NaN and Inf in the weights of the node where they first show, so as not to blame its kernel."""
        has_nan = self._has_nan[call.node.index] = any(info.stats and info.stats.nan for info in outputs)
        if any(self._has_nan.get(index) in (True, has_nan) for index in call.node.producers):
            return
        for name, tensor in _weights_of(call):
            if name not in self.weights:
                info = self._writer.store_tensor(None, tensors.read(tensor, borrow=True), tensors.info_of(tensor, name))
                if info.stats and (info.stats.nan or info.stats.inf):
                    self.weights[name] = info

    def before(self, call: Call) -> None:
        if self._selection.weights:
            for name, tensor in _weights_of(call):
                self._store_weight(name, tensor)
        super().before(call)

    def after(self, call: Call) -> None:
        node, outputs = call.node, call.node.outputs
        stores = self._selection.stores(node)
        if stores or self._measures_all:
            progress.beat("storing tensors", expected_s=sum(info.nbytes for info in outputs) / 1e7)
            self.stored_count += stores
            outputs = tuple(
                self._writer.store_tensor(
                    f"tensors/{node.index}_{position}.npy" if stores else None, tensors.read(tensor, borrow=True), info
                )
                for position, (tensor, info) in enumerate(zip(call.outputs, outputs, strict=True))
            )
            if any(info.stats and (info.stats.nan or info.stats.inf) for info in outputs):
                self._examine_weights(call, outputs)
        self._writer.add_node(with_cost(node, self._kernels, outputs=outputs))
        self.bar.update()


def _weights_of(call: Call) -> list[tuple[str, compat.Tensor]]:
    pairs = zip(call.args, call.node.args, strict=False)
    return [(arg.name, value) for value, arg in pairs if arg.role == "weight" and arg.name]
