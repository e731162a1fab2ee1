"""Time and peak memory of each command as the model grows tenfold. It needs about 13 GB of free disk.

python scripts/benchmarks/scale.py
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from models import chain
from tabulate import tabulate

# Nodes, float32 values in each tensor, and whether the length is symbolic.
CASES = {
    "1,000 nodes": (1000, 16, False),
    "10,000 nodes": (10_000, 16, False),
    "0.4 GB": (50, 2_000_000, False),
    "4 GB": (500, 2_000_000, False),
    "0.4 GB, dynamic": (50, 2_000_000, True),
    "4 GB, dynamic": (500, 2_000_000, True),
}
RUNS = """
import sys, numpy, debugexec
module = debugexec.graph_executor.create(None, "model.so", None, "runs", number=1, tensors=sys.argv[1])
module.set_input("x", numpy.load("x.npy"))
for _ in range(int(sys.argv[2])):
    module.run()
    module.exit()
"""
# A child's peak starts from its parent's, so each command gets a small parent.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(f"{time.perf_counter() - started:.1f} s, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")
"""


def measured(folder, *words):
    """Wall time, and the peak resident memory of the largest process."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stderr}")
    return done.stdout.strip()


def prepare(folder, nodes, size, dynamic):
    (folder / "model.onnx").write_bytes(chain(nodes, ("n" if dynamic else size,)).SerializeToString())
    np.save(folder / "x.npy", np.random.default_rng(0).random(size, "float32"))
    return measured(folder, "-m", "debugexec", "build", "model.onnx", "--no-fuse", "--out", "model.so")


def commands(folder):
    def command(line):
        return measured(folder, "-m", "debugexec", *line.split())

    profile = "profile model.so --inputs x.npy --number 2 --repeat 2 --out "
    command(profile + "a")
    row = [command(profile + "b"), command("report a"), command("diff a b")]
    for name in "ab":
        shutil.rmtree(folder / name)
    return [*row, command("check model.onnx --no-fuse --inputs x.npy")]


def main():
    rows = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, prepare(Path(folder), *case), *commands(Path(folder))])
    print(tabulate(rows, ["Model", "build", "profile", "report", "diff", "check"], tablefmt="github"), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), 100, 2_000_000, False)
        runs = (("none", "1"), ("all", "1"), ("all", "10"))
        rows = [[*run, measured(folder, "-c", RUNS, *run)] for run in runs]
    print(tabulate(rows, ["tensors (100 of 8 MB)", "Calls of run()", "Whole process"], tablefmt="github"))


if __name__ == "__main__":
    main()
