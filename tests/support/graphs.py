"""Classic graph JSON over real compiled kernels, on today's TVM."""

import functools
import json

import numpy as np
import tvm
from tvm import te, tirx

HOOK = "debugexec_tests.hook"


def _elementwise(name, arity, body, shape):
    args = [te.placeholder(shape, "float32", name=f"x{i}") for i in range(arity)]
    result = te.compute(shape, lambda *index: body(*(arg[index] for arg in args)), name=name)
    return [*args, result]


def _halves(shape):
    x = te.placeholder(shape, "float32")
    return [x, te.compute(shape, lambda *i: x[i] * 0.5), te.compute(shape, lambda *i: x[i] - 3.0)]


def _hooked(shape):
    """Copies its input, by way of a Python function that a test registers as HOOK."""
    x = te.placeholder(shape, "float32")
    return [x, te.extern(shape, [x], lambda ins, outs: tirx.call_packed(HOOK, ins[0], outs[0]), dtype="float32")]


NUMPY = {
    "add_one": lambda x: [x + np.float32(1)],
    "twice": lambda x: [x * np.float32(2)],
    "add": lambda x, y: [x + y],
    "multiply": lambda x, y: [x * y],
    "two_results": lambda x: [x * np.float32(0.5), x - np.float32(3)],
}


@functools.cache
def kernels(*shape):
    """The kernels of NUMPY, `hooked`, and `flat_add`, which takes its arguments flattened."""
    tensors = {
        "add_one": _elementwise("add_one", 1, lambda x: x + 1.0, shape),
        "twice": _elementwise("twice", 1, lambda x: x * 2.0, shape),
        "add": _elementwise("add", 2, lambda x, y: x + y, shape),
        "multiply": _elementwise("multiply", 2, lambda x, y: x * y, shape),
        "flat_add": _elementwise("flat_add", 2, lambda x, y: x + y, (int(np.prod(shape)),)),
        "two_results": _halves(shape),
        "hooked": _hooked(shape),
    }
    functions = {
        name: te.create_prim_func(args).with_attr("global_symbol", name).without_attr("tirx.noalias")
        for name, args in tensors.items()
    }
    return tvm.compile(tvm.IRModule(functions), "llvm")


class Graph:
    """Writes graph JSON. A reference is `(node, output)`; a tensor gets storage of its own unless told."""

    def __init__(self, *shape):
        self.shape = shape
        self.nodes, self.shapes, self.storages, self.starts = [], [], [], [0]

    def _add(self, node, storages, shape):
        self.nodes.append(node)
        for storage in storages:
            self.shapes.append(list(shape or self.shape))
            self.storages.append(1000 + len(self.storages) if storage is None else storage)
        self.starts.append(len(self.storages))
        return len(self.nodes) - 1, 0

    def input(self, name, storage=None):
        return self._add({"op": "null", "name": name, "inputs": []}, [storage], None)

    def call(self, kernel, *inputs, name=None, storage=None, shape=None):
        count = 2 if kernel == "two_results" else 1
        attrs = {
            "func_name": kernel,
            "num_inputs": str(len(inputs)),
            "num_outputs": str(count),
            "flatten_data": str(int(kernel == "flat_add")),
        }
        references = [[*reference, 0] for reference in inputs]
        node = {"op": "tvm_op", "name": name or f"{kernel}_{len(self.nodes)}", "attrs": attrs, "inputs": references}
        return self._add(node, storage if isinstance(storage, list) else [storage] * count, shape)

    def document(self, *heads):
        return {
            "nodes": self.nodes,
            "arg_nodes": [index for index, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": [[*head, 0] for head in heads or [(len(self.nodes) - 1, 0)]],
            "node_row_ptr": self.starts,
            "attrs": {
                "shape": ["list_shape", self.shapes],
                "dltype": ["list_str", ["float32"] * len(self.shapes)],
                "storage_id": ["list_int", self.storages],
            },
        }

    def json(self, *heads):
        return json.dumps(self.document(*heads))


def chain(length, *shape, name="x"):
    """`add_one` over and over, between two buffers."""
    graph = Graph(*shape)
    last = graph.input(name)
    for step in range(length):
        last = graph.call("add_one", last, storage=step % 2)
    return graph


_actions = []


def set_hook(action, with_input=False):
    """Makes `hooked` call `action()`, or `action(its input)`, each time it runs."""
    _actions[:] = [action if with_input else lambda _: action()]


# Registered once, as a compiled kernel keeps the first function that it finds.
@tvm.register_global_func(HOOK, override=True)
def _hook(source, destination):
    copy = tvm.get_global_func("runtime.TVMTensorCopyFromTo")
    copy(source, destination)
    readable = tvm.runtime.empty(source.shape, source.dtype)
    copy(source, readable)
    _actions[0](readable.numpy())


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")
