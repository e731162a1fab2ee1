"""Profiles 20 iterations of a matrix product: on a CUDA GPU if there is one (untested), else on the CPU."""

import argparse
from pathlib import Path

import numpy as np
import tvm
from tvm import relax

import debugexec
from debugexec import graph_executor


def make_matmul(size: int):
    builder = relax.BlockBuilder()
    a, b = (relax.Var(name, relax.TensorType((size, size), "float32")) for name in "ab")
    with builder.function("main", [a, b]):
        builder.emit_func_output(builder.emit(relax.op.matmul(a, b), "product"))
    return builder.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("profile_matmul_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="smaller matrices, for a quick run")
    args = parser.parse_args()
    size = 64 if args.small else 512

    if tvm.cuda().exist:
        device, options = tvm.cuda(), {"target": tvm.target.Target.from_device(tvm.cuda())}
    else:
        device, options = tvm.cpu(), {"target": "native", "schedule": "reorder"}
    graph, lib = debugexec.build(make_matmul(size), **options)
    module = graph_executor.create(graph, lib, device, dump_root=args.out)
    a, b = np.random.default_rng(0).random((2, size, size), dtype="float32")

    # A GPU returns before it has finished, so there the device's own timer is used.
    report = module.profile(number=20, repeat=1, min_repeat_ms=0, a=a, b=b)
    np.testing.assert_allclose(module.get_output(0).numpy(), a @ b, rtol=1e-3)
    print(report.table())
    print(f"\n{2 * size**3 / report.total_us / 1e3:.1f} GFLOP/s, and the result agrees with NumPy's.")
    trace = args.out / "trace.json"
    trace.write_text(report.trace())
    print(f"Wrote {report.dump.path} and {trace}, which opens in Perfetto.")


if __name__ == "__main__":
    main()
