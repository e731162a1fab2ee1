"""`run(number=10, repeat=3)` beside the original debugger, on one build. Run it under TVM 0.19, on an idle machine."""

import contextlib
import io
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tvm
from tabulate import tabulate
from tvm import relay
from tvm.contrib.debugger import debug_executor as original
from tvm.relay import testing

from debugexec import debug_executor as ours

ROUNDS = 5


def chain(length, size):
    result = data = relay.var("data", shape=(size,))
    for _ in range(length):
        result = relay.annotation.stop_fusion(result + relay.const(1.0))
    return tvm.IRModule.from_expr(relay.Function([data], result)), {}


MODELS = {
    "ResNet-18": lambda: testing.resnet.get_workload(num_layers=18),
    "MobileNet": testing.mobilenet.get_workload,
    "50 tensors of 8 MB": lambda: chain(50, 2_000_000),
}


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def one_run(is_ours, folder, shape):
    """The seconds of run(), and the peak memory that creating and running the debugger adds."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the original logs every repeat of every node
    factory, data = tvm.runtime.load_module(str(folder / "model.so")), np.ones(shape, "float32")
    graph, before = factory["get_graph_json"](), mebibytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    with contextlib.redirect_stdout(io.StringIO()):
        if is_ours:
            module = ours.create(graph, factory, tvm.cpu(), dump_root=str(folder / "dumps"))
        else:
            raw = factory["debug_create"]("default", tvm.cpu())
            module = original.GraphModuleDebug(raw, [tvm.cpu()], graph, str(folder / "dumps"))
        module.set_input("data", data)
        started = time.perf_counter()
        module.run(number=10, repeat=3)
        seconds = time.perf_counter() - started
    module.exit()
    return seconds, mebibytes("VmHWM") - before


def in_new_process(*args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(one_run, *args).result()


def row(name):
    module, params = MODELS[name]()
    shape = [int(size) for size in module["main"].params[0].type_annotation.shape]
    with tempfile.TemporaryDirectory() as folder, tvm.transform.PassContext(opt_level=3):
        target = f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}"
        relay.build(module, target, params=params).export_library(f"{folder}/model.so")
        rounds = np.array(
            [[in_new_process(side, Path(folder), shape) for side in (True, False)] for _ in range(ROUNDS)]
        )
    times, memory = rounds[:, 0, 0] / rounds[:, 1, 0], np.median(rounds[:, :, 1], axis=0)
    spread = f"{statistics.median(times):.2f} ({times.min():.2f} to {times.max():.2f})"
    return name, spread, f"{memory[0] / memory[1]:.2f} ({memory[0]:.0f} against {memory[1]:,.0f} MiB)"


if __name__ == "__main__":
    os.environ["TOPHUB_LOCATION"] = "NONE"
    headers = ["Model", "Time ÷ the original's", "Extra memory ÷ the original's"]
    print(tabulate([row(name) for name in MODELS], headers, tablefmt="github"))
