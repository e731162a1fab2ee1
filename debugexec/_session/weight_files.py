"""A model's weights from a .params file."""

from pathlib import Path

from debugexec._base import dtypes, reraised_as
from debugexec._runtime.inputs import Inputs
from debugexec.errors import InputError


def load_weights(inputs: Inputs, path: Path) -> None:
    """Sets the weights. A file whose shapes do not fit is named as another model's."""
    what = f"The weights in {path}"
    with reraised_as(InputError, f"Cannot read {path}: ", ".", OSError), path.open("rb") as file:
        for param in inputs.wanted_params(file, what):
            spec = inputs.specs[inputs.position(param.name)]
            if spec.shape is not None and not _fits(param.shape, spec.shape):
                found, wanted = dtypes.describe(param.shape, param.dtype), dtypes.describe(spec.shape, spec.dtype or "")
                raise InputError(
                    f"{what} are another model's: {param.name!r} is {found} there, and this model needs "
                    f"{wanted}. Give the .params file that was saved with this build."
                )
        inputs.load_params(file, what)


def _fits(shape: tuple[int, ...], wanted: tuple[int | str, ...]) -> bool:
    return len(shape) == len(wanted) and all(isinstance(w, str) or w == s for s, w in zip(shape, wanted, strict=True))
