"""Profiles a series of tensor operations, together with the copies to and from the device."""

import argparse
from pathlib import Path

import numpy as np
from tvm import relax

import debugexec
from debugexec import graph_executor


def make_series(size: int):
    builder, op = relax.BlockBuilder(), relax.op
    a, b = (relax.Var(name, relax.TensorType((size, size), "float32")) for name in "ab")
    with builder.function("main", [a, b]):
        x = builder.emit(op.add(a, b), "elementwise/add")
        x = builder.emit(op.multiply(x, a), "elementwise/multiply")
        x = builder.emit(op.exp(x), "elementwise/exp")
        x = builder.emit(op.permute_dims(x), "layout/transpose")
        x = builder.emit(op.concat([x, b], axis=1), "layout/concat")
        builder.emit_func_output(builder.emit(op.sum(x, axis=1), "reduction/sum"))
    return builder.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("profile_ndarray_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="smaller tensors, for a quick run")
    args = parser.parse_args()
    size, random = 32 if args.small else 1024, np.random.default_rng(0)

    # Unfused, so that each operation has a row of its own.
    module = graph_executor.create(*debugexec.build(make_series(size), fuse=False))
    timeline = debugexec.Timeline()
    for _ in range(10):
        with timeline.span("make arrays"):
            a, b = random.random((2, size, size), dtype="float32")
        with timeline.span("copy in"):
            module.set_input(a=a, b=b)
        (sums,) = timeline.run(module)
        with timeline.span("copy out"):
            result = sums.numpy()
    np.testing.assert_allclose(result, np.exp((a + b) * a).sum(axis=0) + b.sum(axis=1), rtol=1e-3)

    print(timeline.table())
    dump, trace = timeline.save(args.out), args.out / "trace.json"
    trace.write_text(timeline.trace())
    print(f"\nThe result agrees with NumPy's.\nWrote {dump.path} and {trace}, which opens in Perfetto.")


if __name__ == "__main__":
    main()
