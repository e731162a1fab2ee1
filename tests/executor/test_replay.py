"""A replay sees the data of a real run, in no more memory than the VM uses."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tvm
from support.graphs import HOOK, Graph, kernels, set_hook, values
from support.relax_models import chain, module, unfused, var
from tvm import relax, tirx

from debugexec import graph_executor
from debugexec._runtime import compat
from debugexec._runtime.loading import load_program
from debugexec._runtime.program import Observer
from debugexec.errors import InputError, KernelError


def test_a_dynamic_recording_does_not_hold_every_intermediate():
    program = load_program(None, unfused(chain(40, (tirx.Var("n", "int64"),))))
    program.inputs.set({"x": values(1000)})
    calls = program.walk(Observer()).calls
    assert len(calls) == 40
    assert len({compat.address(call.args[-1]) for call in calls}) <= 3


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_profiling_does_not_pin_the_process_to_a_core(tmp_path):
    unfused(chain(2, (4,))).export_library(str(tmp_path / "model.so"))
    script = (
        "import os, numpy, debugexec; before = os.sched_getaffinity(0);"
        "debugexec.graph_executor.create(None, 'model.so', None, 'dumps').run(x=numpy.ones(4, 'float32'));"
        "assert os.sched_getaffinity(0) == before"
    )
    environment = {**os.environ, "TVM_BIND_THREADS": "1", "TVM_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True, capture_output=True)


def hooked_relax():
    def body(builder, x):
        negated = builder.emit(relax.op.negative(x))
        copied = builder.emit(relax.op.call_dps_packed(HOOK, (negated,), relax.TensorType((2, 3), "float32")))
        return builder.emit(relax.op.abs(builder.emit(relax.op.exp(copied))))

    return unfused(module([var("x", (2, 3))], body))


@pytest.mark.parametrize("timing", ["isolated", "graph"])
@pytest.mark.parametrize("kind", ["relax", "graph"])
def test_a_timed_kernel_gets_its_real_arguments(tmp_path, timing, kind):
    seen, x = [], values(2, 3)
    set_hook(seen.append, with_input=True)
    graph = Graph(2, 3)
    doubled = graph.call("twice", graph.call("add_one", graph.input("x"), storage=0), storage=0)
    graph.call("add_one", graph.call("hooked", doubled, storage=1), storage=0)
    model, expected = ((None, hooked_relax()), -x) if kind == "relax" else ((graph.json(), kernels(2, 3)), (x + 1) * 2)
    m = graph_executor.create(*model, tvm.cpu(), tmp_path, min_repeat_ms=0, timing=timing)
    m.run(x=x)
    for index in (3, 1, 3, 2):
        m.run_individual_node(index)
        m.debug_get_output(1)
    assert len(seen) > 10
    for tensor in seen:
        np.testing.assert_array_equal(tensor, expected)


def test_errors_and_ctrl_c_come_out_of_the_vm_as_themselves(tmp_path):
    set_hook(lambda: 1 / 0)
    with pytest.raises(KernelError, match=f"node 1 '{HOOK}'.*division by zero"):
        graph_executor.create(None, hooked_relax(), tvm.cpu(), tmp_path).run(x=values(2, 3))
    set_hook(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        graph_executor.create(None, hooked_relax(), tvm.cpu(), tmp_path).run(x=values(2, 3))


def test_a_function_missing_from_a_relax_library_is_named():
    kind = relax.TensorType((2,), "float32")
    lib = unfused(module([var("x", (2,))], lambda b, x: b.emit(relax.op.call_dps_packed("vendor.gemm", (x,), kind))))
    with pytest.raises(InputError, match="no kernel 'vendor.gemm'"):
        graph_executor.create(None, lib, tvm.cpu())


def test_symbolic_lengths_that_disagree(tmp_path):
    n = tirx.Var("n", "int64")
    lib = unfused(module([var("a", (n,)), var("b", (n,))], lambda builder, a, b: builder.emit(relax.op.add(a, b))))
    with pytest.raises(InputError, match="do not fit the model.*param=b"):
        graph_executor.create(None, lib, tvm.cpu(), tmp_path).run(a=values(3), b=values(4))
