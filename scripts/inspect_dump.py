"""Reads a dump offline: its slowest nodes, their samples and tensors, and any NaN. That needs no TVM."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

import debugexec
from debugexec import report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path, nargs="?", help="without it, `debugexec demo` makes one, which needs TVM")
    parser.add_argument("--out", type=Path, default=Path("inspect_dump_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="look at one node only")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.dump is None:
        demo = [sys.executable, "-m", "debugexec", "demo", "--out", args.out]
        subprocess.run(demo, check=True, stdout=subprocess.DEVNULL)

    dump = debugexec.open_dump(args.dump or args.out)
    print(f"{dump!r}, from TVM {dump.conditions.tvm_version} on {dump.conditions.device}")
    for row in report.summarize(dump, sort="time", top=1 if args.small else 3).records():
        node = dump.node(row["index"])
        print(f"\nNode {node.index} {node.name}, from layers {list(node.layers)}")
        if row["samples"]:
            samples = dump.samples(node.index)
            print(f"  median {np.median(samples):.1f} us over {len(samples)} samples")
        for position, output in enumerate(node.outputs):
            if output.file:  # the values were stored
                values = dump.tensor(node.index, position)
                print(f"  output {position}: {values.dtype}{list(values.shape)}, starting {values.ravel()[:3]}")

    if any(row["nan"] is not None for row in dump.records()):  # the dump has tensor statistics
        print(f"\nFirst NaN or Inf: {debugexec.first_nonfinite(dump)}")
    table = args.out / "nodes.csv"
    table.write_bytes(report.summarize(dump).csv().encode())
    print(f"Wrote {table}")


if __name__ == "__main__":
    main()
