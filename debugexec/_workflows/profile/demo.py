"""A small CNN with seeded weights, for trying debugexec with no model at hand."""

from pathlib import Path
from typing import Any

import numpy as np

from debugexec._build.build import require_current_tvm
from debugexec._measure.plan import Selection, TimingPlan
from debugexec._session.model_source import ModelSource
from debugexec._types import Provenance, Settings

INPUT_SHAPE = (1, 3, 32, 32)


def demo_module() -> Any:
    """Each variable's name becomes a layer's."""
    from tvm import relax

    generator, builder, nn = np.random.default_rng(0), relax.BlockBuilder(), relax.op.nn

    def weight(*shape: int) -> Any:
        values = generator.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return relax.const(values.astype("float32"))

    def block(name: str, x: Any, channels: int, width: int) -> Any:
        x = builder.emit(nn.conv2d(x, weight(width, channels, 3, 3), padding=1), f"{name}/conv2d")
        x = builder.emit(relax.op.add(x, weight(1, width, 1, 1)), f"{name}/bias")
        x = builder.emit(nn.relu(x), f"{name}/relu")
        return builder.emit(nn.max_pool2d(x, pool_size=2, strides=2), f"{name}/pool")

    image = relax.Var("image", relax.TensorType(INPUT_SHAPE, "float32"))
    with builder.function("main", [image]):
        with builder.dataflow():
            x = block("stem", image, 3, 16)
            x = block("body", x, 16, 32)
            x = block("neck", x, 32, 64)
            x = builder.emit(relax.op.mean(x, axis=[2, 3]), "head/average")
            x = builder.emit(relax.op.matmul(x, weight(64, 10)), "head/matmul")
            scores = builder.emit_output(nn.softmax(x), "head/softmax")
        builder.emit_func_output(scores)
    return builder.get()


def profile_demo(root: Path) -> Path:
    require_current_tvm("The demo")
    from debugexec._session.session import Session

    session = Session.open(ModelSource.parse(demo_module()))
    session.provenance = Provenance(generated_inputs=("image",))
    session.set_inputs({"image": np.random.default_rng(1).random(INPUT_SHAPE, dtype="float32")})
    return session.profile(root, Selection(), TimingPlan(Settings(number=20, repeat=10)))
