"""What live timing costs, and how true it is. Each time is a ratio within one process, from interleaved rounds.

    python scripts/benchmarks/live.py MINILM.onnx [--llama FOLDER --library FILE] [--vm-profile PYTHON] [--quick]

MINILM.onnx is as for cost.py. FOLDER and FILE are those of llama.py, such as HuggingFaceTB/SmolLM2-135M-Instruct
and its library. PYTHON is an interpreter with TVM 0.21. Run it on an idle machine.
"""

import argparse
import contextlib
import gc
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import llama
import numpy as np
import onnx
import tvm
from cost import peer, print_table
from models import MINILM_SHAPES, chain, inputs_for
from peers import TINY
from tvm import relax

import debugexec
from debugexec._dump.live import open_live

CONTEXT = 32
WAYS = {"plain": None, "plain again": None, "live": {}, "watch": {"watch": True}}


def onnx_pass(model, shapes=None, **options):
    """A model here is an executable, and a function that gives one call of it on a new VM."""
    arguments = [tvm.runtime.tensor(array) for array in inputs_for(model, shapes).values()]

    def prepare(vm):
        main = vm["main"]
        return lambda: main(*arguments)

    return debugexec.build(model, input_shapes=shapes, **options)[1], prepare


def decode_step(folder, library):
    """The same token is decoded over and over, so that every step does the same work."""
    _, weights = llama.load(folder, library)

    def prepare(vm):
        chat = llama.Chat(vm, weights, 2 * CONTEXT)
        chat.step("prefill", list(range(CONTEXT)))
        decode, hidden = vm["decode"], vm["embed"](tvm.runtime.tensor(np.array([1], "int32")), weights)
        chat.begin(chat.cache, llama.Shape([0]), llama.Shape([1]))
        return lambda: decode(hidden, chat.cache, weights)

    return tvm.runtime.load_module(str(library.resolve())), prepare


def seconds(call, count):
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count


def compare(model, label, rounds, turns, count, root):
    """The ways take turns of `count` calls. VMs differ by where their memory lies, so each round has new ones."""
    executable, prepare = model
    ratios, shares = {way: [] for way in WAYS}, []
    for number in range(rounds):
        with contextlib.ExitStack() as stack:
            calls, folders = {}, {}
            for way in random.Random(number).sample(list(WAYS), len(WAYS)):
                vm = relax.VirtualMachine(executable, tvm.cpu())
                if WAYS[way] is not None:
                    folders[way] = stack.enter_context(debugexec.attach(vm, root, **WAYS[way]))
                calls[way] = prepare(vm)
            times = {way: [seconds(call, 1)] for way, call in calls.items()}
            for turn in range(turns):
                for way in random.Random(turn).sample(list(WAYS), len(WAYS)):
                    times[way].append(seconds(calls[way], count))
        for way in WAYS:
            ratios[way].append(statistics.median(np.divide(times[way], times["plain"])[1:]))
        run = open_live(folders["live"])
        entry = run.entry("decode" if label.endswith("decode step") else "main")
        assert entry.calls == 1 + turns * count
        dump = run.dump(entry.routes[0])
        node_sum = sum(dump.samples(node.index)[1:].mean() for node in dump.nodes) / 1e6
        shares.append(node_sum / statistics.mean(times["live"][1:]))
        shutil.rmtree(root)
    return {
        f"One more pass, {label}": spread(ratios["live"]),
        f"One more pass with watch, {label}": spread(ratios["watch"]),
        f"A second plain VM, {label}": spread(ratios["plain again"]),
        f"Node sum, {label}": spread(shares),
    }


def spread(ratios):
    return f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"


def own_memory_mb():
    """Not the resident size, which falls when Linux drops a library's pages, and would hide a leak."""
    gc.collect()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(status[field].split()[0]) for field in ("RssAnon", "RssShmem", "VmSwap")) * 1024 / 1e6


def memory_over_calls(model, few, many, root):
    executable, prepare = model
    vm = relax.VirtualMachine(executable, tvm.cpu())
    with debugexec.attach(vm, root) as folder:
        call = prepare(vm)
        seconds(call, few)
        before = own_memory_mb()
        seconds(call, many - few)
        growth = own_memory_mb() - before
    assert open_live(folder).entry("decode").calls == many
    return {f"Memory after {many:,} decode steps, less that after {few:,}": f"{growth:.2f} MB"}


def memory_over_cycles(model, cycles, root):
    executable, prepare = model
    vm, sizes = relax.VirtualMachine(executable, tvm.cpu()), []
    for count in (20, cycles):
        for _ in range(count):
            with debugexec.attach(vm, root):
                call = prepare(vm)
                call()
            shutil.rmtree(root)
        sizes.append((own_memory_mb(), len(list(Path("/proc/self/fd").iterdir()))))
    megabytes, files = np.subtract(sizes[1], sizes[0])
    return {f"Left behind by attaching {cycles:,} times": f"{megabytes:.2f} MB, {files:.0f} open files"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("minilm")
    parser.add_argument("--llama", metavar="FOLDER", type=Path)
    parser.add_argument("--library", metavar="FILE", type=Path, help="built if it does not exist")
    parser.add_argument("--vm-profile", metavar="PYTHON")
    parser.add_argument("--quick", action="store_true", help="a tenth of the calls and cycles, and fewer rounds")
    args = parser.parse_args()
    rounds, scale = (5, 10) if args.quick else (15, 1)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "dumps")
        small = decode_step(None, Path(scratch, "tiny.so"))
        ours = compare(onnx_pass(chain(1000, (4,)), fuse=False), TINY, rounds, 100, 20, root)
        ours |= compare(onnx_pass(onnx.load(args.minilm), MINILM_SHAPES), "MiniLM", 3, 6, 1, root)
        ours |= compare(small, "tiny decode step", rounds, 100, 20, root)
        if args.llama:
            large = decode_step(args.llama, args.library or Path(scratch, "large.so"))
            ours |= compare(large, f"{args.llama.name} decode step", 3, 15, 1, root)
        ours |= memory_over_calls(small, 100_000 // scale, 1_000_000 // scale, root)
        ours |= memory_over_cycles(small, 1000 // scale, root)
    columns = {
        "debugexec": ours,
        "TVM 0.21's vm.profile": peer(args.vm_profile, "vm-profile", args.minilm),
        "ONNX Runtime": peer(sys.executable, "onnxruntime", args.minilm),
    }
    print(f"TVM {tvm.__version__}; the median of the rounds, and their range\n")
    print_table(ours, columns)


if __name__ == "__main__":
    main()
