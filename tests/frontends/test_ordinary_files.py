"""ONNX files as hubs and exporters really write them."""

import numpy as np
import onnx
import pytest
from support import onnx_models as models
from support.onnx_models import make_model, node, out
from support.site_runs import info_of, run_plain

from debugexec._build.build import build
from debugexec._build.dimensions import made_up_sizes
from debugexec._build.importers.onnx_model import load_onnx, model_sha256
from debugexec.errors import InputError

X = np.ones((4, 4), "float32")


@pytest.fixture
def snapshot(tmp_path):
    """A model in a Hugging Face cache: links, under their real names, to files that are named by hashes."""
    blobs, folder = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    folder.mkdir(parents=True)
    model = models.mlp(layers=1, width=4)
    onnx.save(model, blobs / "1f", save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    (blobs / "model.onnx_data").rename(blobs / "2e")
    (folder / "model.onnx").symlink_to("../../blobs/1f")
    (folder / "model.onnx_data").symlink_to("../../blobs/2e")
    return folder / "model.onnx"


def test_linked_weights_are_read_and_hashed(snapshot, tmp_path):
    graph, lib = build(snapshot)
    expected = models.reference_values(models.mlp(layers=1, width=4), {"x": X})[out("/layer.0/Tanh")]
    np.testing.assert_allclose(run_plain(lib, X)[0], expected, atol=1e-5)
    assert info_of(graph).source_sha256 == model_sha256(snapshot)
    weights = tmp_path / "blobs" / "2e"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert info_of(graph).source_sha256 != model_sha256(snapshot)


@pytest.mark.parametrize("location", ["../../blobs/2e", "sub/../../../blobs/2e", "{root}/blobs/2e"])
def test_weights_outside_the_models_folder_are_refused(snapshot, tmp_path, location):
    model = onnx.load(snapshot, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location.format(root=tmp_path)
    snapshot.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        load_onnx(snapshot)


def masked(past, new, total):
    """The mask comes first, before the inputs whose dimensions its own is made of."""
    nodes = [node("Concat", ["past", "new"], "join", axis=1), node("Mul", [out("join"), "mask"], "mask")]
    return make_model(nodes, {"mask": (1, total), "past": (1, past), "new": (1, new)}, [out("mask")])


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (("past", "seq", "past + seq"), {}, ["past + seq", "past", "seq"]),
        (("past len", "in.1", "past len+in.1"), {}, ["past_len + in_1", "past_len", "in_1"]),
        (("past", "seq", "past + seq"), {"past": "1x3", "new": "1x2"}, [5, 3, 2]),
        (("past", "seq", "past + seq"), {"mask": "1x5", "new": "1x2"}, [5, 3, 2]),
        (("past", "seq", "past + seq"), {"new": "1x2"}, ["past + 2", "past", 2]),
        (("past", "seq", "past + seq"), {"mask": "1x5"}, ["past + seq", "past", "seq"]),
    ],
)
def test_a_dimension_may_be_a_sum_of_others(names, given, expected):
    graph, lib = build(masked(*names), input_shapes=given)
    assert [spec.shape[1] for spec in info_of(graph).inputs["main"]] == expected
    mask, past, new = (np.arange(1, size + 1, dtype="float32")[None] for size in (5, 3, 2))
    np.testing.assert_array_equal(run_plain(lib, mask, past, new)[0], np.hstack([past, new]) * mask)


@pytest.mark.parametrize(
    ("formula", "size"),
    [("2*a", 10), ("(a + 1)//2", 3), ("1 + a*2", 11), ("2*n", 7), ("seq-len", 7), ("floor(a/2 + 1/2)", 3), ("in", 7)],
)
def test_any_text_of_a_dimension_runs_with_the_size_that_it_means(formula, size):
    nodes = [node("Neg", ["x"], "first"), node("Neg", ["y"], "second")]
    _, lib = build(make_model(nodes, {"x": ("a",), "y": (formula,)}, [out("first"), out("second")]))
    assert run_plain(lib, np.ones(5, "float32"), np.ones(size, "float32"))[1].tolist() == [-1] * size


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (32, 32, 64)),
        ({"seq": 1}, (32, 1, 33)),
        ({"past + seq": 9, "seq": 2}, (7, 2, 9)),
        ({"past + seq": 9}, (8, 1, 9)),
    ],
)
def test_made_up_sizes_agree_with_a_formula(given, expected):
    sizes = made_up_sizes([(1, "past + seq"), (1, "past"), (1, "seq")], given, lambda axis, rank: 32)
    assert (sizes["past"], sizes["seq"], sizes["past + seq"]) == expected
