"""Measures the CPU tips of docs/reference/speed-tips.md, as a Markdown table. Run it on an idle machine.

Each figure is a ratio of two builds that take turns on the stock VM, so a slow spell hits both alike.
"""

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import tvm
from tvm import relax, tirx

import debugexec
from debugexec import graph_executor

FAST = {"target": "native", "schedule": "reorder"}
WIDTH = 512


def random(*shape, dtype="float32"):
    return np.random.default_rng(0).normal(0, 0.05, shape).astype(dtype)


def three_times(layer, shape, dtype="float32"):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, dtype))
    with builder.function("main", [x]):
        with builder.dataflow():
            for _ in range(3):
                x = builder.emit(layer(x))
            result = builder.emit_output(x)
        builder.emit_func_output(result)
    return builder.get()


def dense(rows=32, dtype="float32", symbolic=False):
    """A model and its input, as each of these returns."""

    def layer(x):
        return relax.op.nn.relu(relax.op.matmul(x, relax.const(random(WIDTH, WIDTH, dtype=dtype))))

    shape = (tirx.Var("rows", "int64") if symbolic else rows, WIDTH)
    return three_times(layer, shape, dtype), random(rows, WIDTH, dtype=dtype)


def convolutions(channels_last):
    shape, kernel = ((1, 28, 28, 64), (3, 3, 64, 64)) if channels_last else ((1, 64, 28, 28), (64, 64, 3, 3))
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"} if channels_last else {}

    def layer(x):
        return relax.op.nn.relu(relax.op.nn.conv2d(x, relax.const(random(*kernel)), padding=1, **layouts))

    return three_times(layer, shape), random(*shape)


def elementwise():
    def layer(x):
        return relax.op.nn.relu(x * relax.const(0.5, "float32") + relax.const(1, "float32"))

    return three_times(layer, (1024, 1024)), random(1024, 1024)


def timer(model, **options):
    """Each call gives the mean seconds for one row of the input."""
    source, x = model
    module = graph_executor.create(*debugexec.build(source, **options))
    module.set_input(x=x)
    return lambda: module.benchmark(number=1, repeat=1, min_repeat_ms=50).mean / len(x)


def first_and_later_calls():
    source, x = elementwise()
    _, lib = debugexec.build(source, target="native")
    run, argument = relax.VirtualMachine(lib, tvm.cpu())["main"], tvm.runtime.tensor(x)
    ticks = [time.perf_counter()]
    for _ in range(10):
        run(argument)
        ticks.append(time.perf_counter())
    calls = np.diff(ticks)
    return calls[0], np.median(calls[1:])


def warm_up_times(rounds):
    """In a new process each time, as TVM's memory pool outlives a VM."""
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times = process.submit(first_and_later_calls).result()
        yield times


def conditions():
    source, x = elementwise()
    with tempfile.TemporaryDirectory() as folder:
        module = graph_executor.create(*debugexec.build(source), dump_root=folder, tensors="none")
        return module.profile(number=1, x=x).dump.conditions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    # TVM's default is half the cores. It reads this when it first needs a thread.
    os.environ.setdefault("TVM_NUM_THREADS", str(os.cpu_count()))

    def turns(before, after):
        return ((before(), after()) for _ in range(rounds))

    machine, fast = conditions(), timer(dense(), **FAST)
    reordered = timer(dense(), schedule="reorder")
    native = functools.partial(timer, target="native")
    unfused = native(elementwise(), fuse=False)
    channels_first, channels_last = (timer(convolutions(last), **FAST) for last in (False, True))
    tips = [
        ("Warm-up", "Elementwise", "first call → later calls", warm_up_times(rounds)),
        ("Fusion", "Elementwise", "`fuse=False` → fused", turns(unfused, native(elementwise()))),
        ("Schedule", "Dense", 'default → `schedule="reorder"`', turns(timer(dense()), reordered)),
        ("Processor", "Dense", '`target="llvm"` → `"native"`, both reordered', turns(reordered, fast)),
        ("Threads", "Dense", f"1 → {machine.threads}", turns(fast, native(dense(), schedule="parallel"))),
        ("Batch size", "Dense", "1 → 32, time a row", turns(timer(dense(rows=1), **FAST), fast)),
        ("Fixed shapes", "Dense", "symbolic batch → fixed", turns(timer(dense(symbolic=True), **FAST), fast)),
        ("Layout", "Convolutions", "NCHW → NHWC", turns(channels_first, channels_last)),
        ("Precision", "Dense", "float32 → float16", turns(fast, timer(dense(dtype="float16"), **FAST))),
    ]
    print("| Tip | Model | Change | Speed-up | Middle half |\n|---|---|---|--:|--:|")
    for tip, model, change, pairs in tips:
        low, median, high = np.percentile([before / after for before, after in pairs], [25, 50, 75])
        print(f"| {tip} | {model} | {change} | {median:.2f}× | {low:.2f}–{high:.2f} |", flush=True)
    print(f"\n{machine.processor}, {machine.cores} cores, TVM {machine.tvm_version}. Medians of {rounds} ratios.")


if __name__ == "__main__":
    main()
