"""debugexec's figures against a second way to get each, and what `check` costs. Run it on an idle machine.

    python scripts/benchmarks/accuracy.py MINILM.onnx

TVM_NUM_THREADS sets the threads, of NumPy's BLAS too. It starts an RPC server on 127.0.0.1.
"""

import os
import sys
import tempfile

os.environ["OPENBLAS_NUM_THREADS"] = os.environ.setdefault("TVM_NUM_THREADS", "1")  # read when NumPy is imported

import numpy as np
import onnx
import onnxruntime
import tvm
from cost import seconds, spread
from models import LIGHT_MODELS, MINILM_SHAPES, inputs_for
from tabulate import tabulate
from tvm import relax, rpc

import debugexec
from debugexec import graph_executor
from debugexec.opperf import run_performance_test

FAST = {"target": "native", "schedule": "reorder" if os.environ["TVM_NUM_THREADS"] == "1" else "parallel"}


def check_cost(path, inputs):
    def compile_and_run():
        _, lib = debugexec.build(path, input_shapes=MINILM_SHAPES)
        relax.VirtualMachine(lib, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs.values()))
        onnxruntime.InferenceSession(path).run(None, inputs)

    return seconds(debugexec.check, path, inputs, input_shapes=MINILM_SHAPES) / seconds(compile_and_run)


def remote_over_local(library, inputs, root):
    server = rpc.Server(host="127.0.0.1", silent=True)
    try:
        devices = rpc.connect("127.0.0.1", server.port).cpu(), tvm.cpu()
        options = {"number": 5, "repeat": 3, "min_repeat_ms": 0, "timing": "isolated", "tensors": "none"}
        remote, local = (graph_executor.create(None, library, device, root, **options) for device in devices)
        return spread(lambda: remote.profile(**inputs).total_us / local.profile(**inputs).total_us)
    finally:
        server.terminate()


def peak_over_blas(peak):
    matrix = np.ones((2048, 2048), "float32")
    return peak.gflops / (2 * 2048**3 / min(seconds(np.matmul, matrix, matrix) for _ in range(5)) / 1e9)


def host_over_device_timer():
    def median(profiler):
        shapes = [{"lhs": (128, 128), "rhs": (128, 128)}]
        (result,) = run_performance_test("matmul", shapes, profiler=profiler, runs=100, quiet=True)
        return result["matmul"][0]["p50_time_matmul"]

    return median("python") / median("native")


def main(minilm):
    inputs = inputs_for(onnx.load(minilm), MINILM_SHAPES)
    with tempfile.TemporaryDirectory() as root:
        builds = [(debugexec.build(minilm, input_shapes=MINILM_SHAPES, **FAST), inputs)]
        builds += [(debugexec.build(path, **FAST), inputs_for(onnx.load(path))) for path in LIGHT_MODELS.values()]
        reports = [graph_executor.create(*build, tvm.cpu(), root).profile(**given) for build, given in builds]
        highest = max(row.get("percent_of_peak") or 0 for report in reports for row in report.records())
        builds[0][0][1].export_library(library := f"{root}/bare.so")
        rows = {
            "Measured peak ÷ NumPy's BLAS": spread(peak_over_blas, reports[0].dump.conditions.peak),
            "Best node of the three models ÷ its roof": f"{highest / 100:.2f}",
            "opperf: host's timer ÷ device's, matmul": spread(host_over_device_timer),
            "check ÷ a build and a run on each side, MiniLM": spread(check_cost, minilm, inputs),
            "Node sum over RPC ÷ local, MiniLM": remote_over_local(library, inputs, root),
        }
    print(tabulate(rows.items(), ["Measure", "Ratio"], tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
