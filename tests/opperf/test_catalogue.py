"""Every operator of the catalogue, on its default inputs, against NumPy or ONNX Runtime."""

import inspect

import numpy as np
import pytest
from support.operator_references import REFERENCES
from support.operator_runs import observe

from debugexec.opperf._cases import input_dicts
from debugexec.opperf._cases.catalogue import CATALOGUE
from debugexec.opperf._modules import lookup

CASES = [
    pytest.param(name, given, id=f"{name}-{position}")
    for name, entry in CATALOGUE.items()
    for position, given in enumerate(entry.inputs)
]
VIEWS = {"reshape", "flatten", "batch_flatten", "squeeze", "expand_dims"}


def arguments_of(name, given, arrays):
    """`given` with the arrays, which come in the order of the operator's parameters, in place of its shapes."""
    arrays, arguments = iter(arrays), dict(given)
    for key in inspect.signature(lookup.resolve(name).function).parameters:
        if key not in input_dicts.ATTRIBUTE_NAMES and isinstance(given.get(key), (tuple, list)):
            arguments[key] = next(arrays) if isinstance(given[key], tuple) else [next(arrays) for _ in given[key]]
    assert next(arrays, None) is None
    return arguments


def test_the_catalogue_has_120_distinct_operators_in_twelve_categories():
    assert len({lookup.resolve(name).function for name in CATALOGUE}) == len(CATALOGUE) >= 120
    categories = "elementwise broadcast reduction matmul convolution pooling normalisation activation attention"
    assert {entry.category for entry in CATALOGUE.values()} == {*categories.split(), "indexing", "layout", "sorting"}
    assert set(REFERENCES) == set(CATALOGUE)


@pytest.mark.parametrize(("name", "given"), CASES)
def test_an_operator_is_timed_and_gives_the_right_values(name, given):
    result, forward = observe(name, given)
    assert result[f"avg_time_{name}"] > 0
    assert (not forward.kernels) == (name in VIEWS) == any("view" in note for note in result["notes"])
    expected = REFERENCES[name](**arguments_of(name, given, forward.inputs))
    expected = expected if isinstance(expected, (tuple, list)) else [expected]
    for found, wanted in zip(forward.outputs, expected, strict=True):
        assert found.shape == np.shape(wanted)
        assert np.isfinite(found).all()
        if found.dtype.kind == "f":
            # A resize rounds its coordinates, which reach 640, to float32.
            floor = (1e-4 if name == "resize2d" else 1e-5) * abs(wanted).max()
            assert (abs(found - wanted) <= 1e-4 * abs(wanted) + floor).all()
        else:
            assert np.array_equal(found, wanted)
