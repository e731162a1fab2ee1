"""How often `debugexec compare` cries wolf, and how often it catches one slow kernel. Run it on an idle machine.

    python scripts/benchmarks/compare.py [--trials 20] [--only copy busy slowed]

It exits 1 unless at most one trial in 20 raises a false alarm, and at least 18 in 20 catch the slow kernel.
"""

import argparse
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import debugexec

LAYERS, ROWS, WIDTH = 40, 16, 64
PROBE = "/probe/MatMul"
PROBE_ROWS = 64
# It ends by itself, should this script be killed.
SPIN = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


def model(probe_rows: int) -> onnx.ModelProto:
    """An MLP with one more matmul on the side, which is all that depends on `probe_rows`."""
    rng = np.random.default_rng(0)
    shapes = {f"w{i}": (WIDTH, WIDTH) for i in range(LAYERS)} | {"p": (probe_rows, ROWS)}
    weights = [numpy_helper.from_array(rng.standard_normal(s).astype("f4") / 8, name) for name, s in shapes.items()]
    nodes = [helper.make_node("MatMul", ["p", "h0"], ["probe"], PROBE)]
    for i in range(LAYERS):
        nodes.append(helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"m{i}"], f"/layer.{i}/MatMul"))
        nodes.append(helper.make_node("Tanh", [f"m{i}"], [f"h{i + 1}"], f"/layer.{i}/Tanh"))

    def value(name: str, rows: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (rows, WIDTH))

    outputs = [value(f"h{LAYERS}", ROWS), value("probe", probe_rows)]
    graph = helper.make_graph(nodes, "mlp", [value("h0", ROWS)], outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", SPIN]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def experiment(name: str, a: Path, b: Path, trials: int) -> bool:
    inputs = {"h0": np.random.default_rng(1).standard_normal((ROWS, WIDTH)).astype("f4")}
    verdicts: Counter[str] = Counter()
    ratios, pairs, caught, wrong, started = [], [], 0, 0, time.monotonic()
    for trial in range(trials):
        result = debugexec.compare(a, b, inputs=inputs)
        flagged = [row["layers"] == [PROBE] and name == "slowed" for row in result.regressions]
        caught, wrong = caught + any(flagged), wrong + (not all(flagged))
        verdicts[result.verdict] += 1
        ratios.append(next(row["ratio"] for row in result.records() if row["layers"] == [PROBE]))
        pairs.append(result.to_dict()["pairs"])
        print(f"{name} {trial + 1}: {result.verdict}, probe {ratios[-1]:.3f}, {pairs[-1]} pairs", file=sys.stderr)
    print(
        f"{name}: {wrong} of {trials} trials with a false alarm"
        + (f", caught in {caught}" if name == "slowed" else "")
        + f"; verdicts {dict(verdicts)}; the probe's median ratio {statistics.median(ratios):.3f}; "
        f"{statistics.mean(pairs):.1f} pairs and {(time.monotonic() - started) / trials:.1f} s a trial",
        flush=True,
    )
    return wrong <= trials / 20 and (name != "slowed" or caught >= 0.9 * trials)


def main() -> int:
    names = ("copy", "busy", "slowed")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base, copy, slowed = (Path(scratch, name, "model.so") for name in ("base", "copy", "slowed"))
        debugexec.save(*debugexec.build(model(PROBE_ROWS)), base)
        debugexec.save(*debugexec.build(model(PROBE_ROWS * 3 // 2)), slowed)
        shutil.copytree(base.parent, copy.parent)
        held = []
        for name in args.only:
            with busy_core() if name == "busy" else contextlib.nullcontext():
                held.append(experiment(name, base, slowed if name == "slowed" else copy, args.trials))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
