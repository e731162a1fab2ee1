"""Profiles a whole network over five iterations, and writes a page to look at."""

import argparse
from pathlib import Path

import numpy as np
from tvm import relax

import debugexec
from debugexec import graph_executor


def make_network(size: int, random: np.random.Generator):
    """Three convolution blocks and a classifier. The name given to `emit` becomes the layer's."""
    builder, nn = relax.BlockBuilder(), relax.op.nn
    image = relax.Var("image", relax.TensorType((1, 3, size, size), "float32"))
    with builder.function("main", [image]):
        with builder.dataflow():
            x = image
            for block, (before, after) in enumerate([(3, 16), (16, 32), (32, 64)]):
                weight = relax.const(random.normal(0, 0.1, (after, before, 3, 3)), "float32")
                x = builder.emit(nn.conv2d(x, weight, padding=1), f"block{block}/conv")
                x = builder.emit(nn.relu(x), f"block{block}/relu")
                x = builder.emit(nn.max_pool2d(x, pool_size=2, strides=2), f"block{block}/pool")
            x = builder.emit(relax.op.mean(x, axis=[2, 3]), "head/average")
            weight = relax.const(random.normal(0, 0.1, (64, 10)), "float32")
            scores = builder.emit_output(relax.op.matmul(x, weight), "head/matmul")
        builder.emit_func_output(scores)
    return builder.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("profile_executor_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="a smaller image, for a quick run")
    args = parser.parse_args()
    size, random = 16 if args.small else 128, np.random.default_rng(0)

    # For a network of your own: debugexec.build("model.onnx").
    graph, lib = debugexec.build(make_network(size, random), target="llvm")
    module = graph_executor.create(graph, lib, dump_root=args.out)
    module.set_input(image=random.random((1, 3, size, size), dtype="float32"))

    # Warm-up comes on top of the five. min_repeat_ms=0 keeps a fast model from getting more.
    report = module.profile(number=5, repeat=1, min_repeat_ms=0)
    print(report.table())
    page = args.out / "report.html"
    page.write_text(report.html(), encoding="utf-8")
    print(f"\nWrote {report.dump.path} and {page}")


if __name__ == "__main__":
    main()
