"""Small Relay builds for the classic lane, each compiled once."""

import functools

import numpy as np
import tvm
from tvm import relay
from tvm.contrib import graph_executor

QUICK = {"number": 1, "min_repeat_ms": 0}
GRAPH, TRACE, TENSORS = "_tvmdbg_graph_dump.json", "_tvmdbg_execution_trace.json", "output_tensors.params"
FOLDER = "_tvmdbg_device_CPU_0"


def build(inputs, body, params=None):
    module = tvm.IRModule.from_expr(relay.Function(inputs, body))
    with tvm.transform.PassContext(opt_level=3):  # LLVM's own optimiser would take most of the lane's time
        return relay.build(module, "llvm -opt-level=0", params=params)


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def source_weights():
    return {"kernel": tvm.nd.array(values(6, 4, seed=7)), "offset": tvm.nd.array(values(6, seed=8))}


@functools.cache
def forked():
    """Weights, a node with two outputs, two reshapes of one name, and a bool among three outputs."""
    data, kernel, offset = (relay.var(n, shape=s) for n, s in (("data", (2, 4)), ("kernel", (6, 4)), ("offset", (6,))))
    halves = relay.split(relay.nn.dense(data, kernel) + offset, 2, axis=1)
    left, right = (relay.sort(halves[i]) for i in range(2))
    outputs = [relay.reshape(left, (6,)), relay.reshape(right, (3, 2)), left > right]
    return build([data, kernel, offset], relay.Tuple(outputs), source_weights())


def forked_reference(data):
    weights = {name: tensor.numpy() for name, tensor in source_weights().items()}
    left, right = (np.sort(half) for half in np.split(data @ weights["kernel"].T + weights["offset"], 2, axis=1))
    return [left.reshape(6), right.reshape(3, 2), left > right]


@functools.cache
def chain(length, size, name="data"):
    """Node i holds the input plus i."""
    result = data = relay.var(name, shape=(size,))
    for _ in range(length):
        result = relay.annotation.stop_fusion(result + relay.const(1.0))
    return build([data], result)


@functools.cache
def network(name):
    from tvm.relay import testing

    if name == "resnet":
        module, params = testing.resnet.get_workload(num_layers=8, num_classes=10, image_shape=(3, 28, 28))
    else:
        net = testing.mobilenet.mobile_net(num_classes=10, data_shape=(1, 3, 32, 32), alpha=0.25, is_shallow=True)
        module, params = testing.create_workload(net)
    return build(module["main"].params, module["main"].body, params)


def stock(lib, **inputs):
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    module.run(**inputs)
    return module


def outputs(module):
    return [module.get_output(index).numpy() for index in range(module.get_num_outputs())]


def loaded(folder):
    """By TVM's own loader."""
    tensors = relay.load_param_dict((folder / TENSORS).read_bytes())
    return {str(key): tensor.numpy() for key, tensor in tensors.items()}


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert sorted(found) == sorted(expected)
        found, expected = [found[key] for key in expected], list(expected.values())
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
