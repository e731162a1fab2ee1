"""Decodes image files, batches them and feeds a model, to show whether loading or inference is the bottleneck.

It needs Pillow: pip install pillow
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from tvm import relax

import debugexec
from debugexec import graph_executor

BATCH = 4
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")


def make_images(folder: Path, count: int, size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16, 3), dtype="uint8")
        if not (path := folder / f"{number:03}.jpg").exists():
            Image.fromarray(pixels).resize((size, size)).save(path)


def make_model(size: int):
    builder = relax.BlockBuilder()
    images = relax.Var("images", relax.TensorType((BATCH, 3, size, size), "float32"))
    weight = relax.const(np.random.default_rng(0).normal(0, 0.1, (32, 3, 5, 5)), "float32")
    with builder.function("main", [images]):
        x = builder.emit(relax.op.nn.conv2d(images, weight, strides=2), "stem/conv")
        x = builder.emit(relax.op.nn.relu(x), "stem/relu")
        builder.emit_func_output(builder.emit(relax.op.mean(x, axis=[2, 3]), "head/average"))
    return builder.get()


def load_batch(paths: list[Path], size: int, timeline: debugexec.Timeline) -> np.ndarray:
    batch = np.zeros((BATCH, 3, size, size), "float32")  # a short last batch is padded
    for row, path in enumerate(paths):
        try:
            with timeline.span("decode"), Image.open(path) as file:
                image = file.convert("RGB")
        except OSError as error:
            print(f"Skipped {path}: {error}")
            continue
        with timeline.span("resize"):
            image = image.resize((size, size))
        with timeline.span("normalise"):
            batch[row] = np.asarray(image).transpose(2, 0, 1) / np.float32(255)
    return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="your images; without it, some are made")
    parser.add_argument("--out", type=Path, default=Path("profile_imageiter_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="fewer and smaller images, for a quick run")
    args = parser.parse_args()
    size, count = (32, 8) if args.small else (224, 48)
    folder = args.folder or args.out / "images"
    if args.folder is None:
        make_images(folder, count, 4 * size)
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        parser.error(f"{folder} holds no image ({', '.join(SUFFIXES)})")

    module = graph_executor.create(*debugexec.build(make_model(size), target="native", schedule="reorder"))
    timeline = debugexec.Timeline()
    for start in range(0, len(paths), BATCH):
        with timeline.span("loading"):
            batch = load_batch(paths[start : start + BATCH], size, timeline)
        with timeline.span("inference"):
            timeline.run(module, images=batch)
    print(timeline.table())

    # Medians, as the first batch pays for cold caches.
    medians = {row["name"]: row["p50_us"] / 1e3 for row in timeline.records() if row["depth"] == 0}
    print(f"\nThe bottleneck is {max(medians, key=medians.get)}: ", end="")
    print(f"a batch takes {medians['loading']:.2f} ms to load and {medians['inference']:.2f} ms to infer.")
    dump, trace = timeline.save(args.out), args.out / "trace.json"
    trace.write_text(timeline.trace())
    print(f"Wrote {dump.path} and {trace}, which opens in Perfetto.")


if __name__ == "__main__":
    main()
