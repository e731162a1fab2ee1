"""Dumps with chosen tensors and times, written by the real writer. It needs no TVM."""

import numpy as np

from debugexec._dump.writer import RunWriter
from debugexec._types.nodes import Argument, Node, TensorInfo
from debugexec._types.run import Conditions, Run
from debugexec._types.timing import NodeTiming, Settings, Timing


def write_dump(root, nodes, *, repeat=1, end_to_end=(), inputs=None, mode="graph", **conditions):
    """Each node is a dict of `samples`, `value` and `Node` fields; it reads the node before it."""
    writer = RunWriter(root, Run(Conditions(**conditions)))

    def store(file, array, name=None):
        return writer.store_tensor(file, array, TensorInfo(array.shape, array.dtype.name, name))

    stored = tuple(store(f"inputs/{i}.npy", array, name) for i, (name, array) in enumerate((inputs or {}).items()))
    source, timings = [Argument("input", name=info.name) for info in stored], {}
    for index, spec in enumerate(nodes):
        fields = {"name": f"node{index}", "kernel": f"kernel{index}", **spec}
        value, samples = fields.pop("value", np.ones(2, "float32")), fields.pop("samples", [1.0] * repeat)
        writer.add_node(Node(index, args=tuple(source), outputs=(store(f"tensors/{index}_0.npy", value),), **fields))
        source = [Argument("node", value.shape, value.dtype.name, index)]
        calls = np.array(samples, dtype=float)
        timings[index] = NodeTiming(len(calls) // repeat, calls.reshape(repeat, -1).mean(axis=1), calls)
    writer.write_timing(Timing(mode, Settings(repeat=repeat), timings, tuple(end_to_end), "the stock VM"))
    writer.finish(timed=True, inputs=stored, outputs=tuple(source))
    return writer.folder
