"""Models that cannot be compiled, and passes that fail on a tanh, which a child process can import."""

import ctypes
import os
import re
import signal
from pathlib import Path

import numpy as np
import tvm
from onnx import TensorProto, helper, numpy_helper


def _on_tanh(name, fail):
    def transform(module, _):
        if "R.tanh" in module.script():
            fail()
        return module

    return tvm.transform.Sequential([tvm.relax.transform.Normalize(), tvm.transform.module_pass(transform, 0, name)])


def raises(module):
    return _on_tanh("Raises", lambda: {}["tanh"])(module)


def segfaults(module):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # TVM's handler takes seconds to print a stack
    return _on_tanh("Segfaults", lambda: os.kill(os.getpid(), signal.SIGSEGV))(module)


def hangs(module):
    return _on_tanh("Hangs", lambda: ctypes.PyDLL(None).sleep(600))(module)


def chain(*nodes):
    """Each node is (operator, further inputs, attributes), and is called /<position>/<operator>."""
    made = [
        helper.make_node(op, [f"t{i}", *more], [f"t{i + 1}"], name=f"/{i}/{op}", **attributes)
        for i, (op, more, attributes) in enumerate(nodes)
    ]
    x, y = (helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, [3, 4]) for i in (0, len(nodes)))
    graph = helper.make_graph(made, "g", [x], [y], [numpy_helper.from_array(np.full(4, 2, "int32"), "two")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def plain(*ops):
    return chain(*((op, (), {}) for op in ops))


def integer_power():
    to_int, to_float = (("Cast", (), {"to": kind}) for kind in (TensorProto.INT32, TensorProto.FLOAT))
    return chain(("Relu", (), {}), to_int, ("Pow", ["two"], {}), to_float)


def reproducer_in(message):
    return Path(re.search(r"Reproducer: (\S+)", message)[1])
