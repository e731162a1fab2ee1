"""Every dtype goes from a device into a dump and back, bit for bit."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from support.dumps import write_dump
from support.graphs import Graph, kernels
from support.relax_models import assert_same_bits

from debugexec import graph_executor, open_dump
from debugexec._dump.values import statistics

NATIVE = ["bool", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
NARROW = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
DTYPES = [*NATIVE, "bfloat16", *(f"float8_{kind}" for kind in FLOAT8), *NARROW]


def random_bits(dtype, shape, seed):
    kind = np.dtype(dtype if dtype in NATIVE else getattr(ml_dtypes, dtype))
    bits = 1 if dtype == "bool" else NARROW.get(dtype, 8)
    raw = np.random.default_rng(seed).integers(0, 1 << bits, int(np.prod(shape)) * kind.itemsize, "uint8")
    return raw.view(kind).reshape(shape)


def through_a_device(array, dtype, shape, root):
    graph = Graph(*shape)
    graph.call("__nop", graph.input("x", storage=0), storage=0)
    m = graph_executor.create(graph.json().replace("float32", dtype), kernels(2, 3), tvm.cpu(), root, number=1)
    return m.profile(x=array).dump


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=6)
@given(shape=st.sampled_from([(), (0, 3), (5,), (3, 2, 700)]), seed=st.integers(0, 99))
def test_every_dtype(dtype, shape, seed):
    array = random_bits(dtype, shape, seed)
    with tempfile.TemporaryDirectory() as root:
        dump = through_a_device(array, dtype, shape, Path(root))
        assert_same_bits(dump.tensor(1), array)
        assert_same_bits(dump.input("x"), array)
        info = dump.nodes[0].outputs[0]
        assert np.load(dump.path / info.file, allow_pickle=False).tobytes() == array.tobytes()
    with np.errstate(all="ignore"):
        wide = array.astype("float64")
    finite = wide[np.isfinite(wide)]
    assert (info.dtype, info.stats.nan, info.stats.inf) == (dtype, np.isnan(wide).sum(), np.isinf(wide).sum())
    assert [info.stats.min, info.stats.max] == (
        pytest.approx([finite.min(), finite.max()]) if finite.size else [None] * 2
    )


def test_lanes_become_a_last_axis(tmp_path):
    array = random_bits("int16", (3, 4), 0)
    assert_same_bits(through_a_device(array, "int16x4", (3,), tmp_path).tensor(1), array)


def test_narrow_values_are_packed_as_tvm_packs_them():
    from debugexec._runtime import tensors

    array = np.array([-1, 2, -8, 7, 3], ml_dtypes.int4)
    assert tensors.upload(array, tvm.cpu()).numpy().tolist() == [15, 2, 8, 7, 3]
    floats = np.array([0.5, -6, 3], ml_dtypes.float4_e2m1fn)
    assert_same_bits(tensors.read(tvm.runtime.tensor(floats)), floats)


@given(st.lists(st.floats(width=32), max_size=40), st.sampled_from(["float32", "float64"]))
def test_statistics_equal_numpys(numbers, dtype):
    array = np.array(numbers, dtype)
    finite, stats = array[np.isfinite(array)].astype("float64"), statistics(array)
    assert (stats.nan, stats.inf) == (np.isnan(array).sum(), np.isinf(array).sum())
    if not finite.size:
        assert stats.min is stats.max is stats.mean is None
        return
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    assert stats.mean == pytest.approx(finite.mean(), abs=1e-6 * abs(finite).max())


@pytest.mark.parametrize(("dtype", "odd"), [("float32", -7), ("float32", np.nan), ("float64", np.inf), ("int64", 900)])
def test_a_tensor_that_is_written_in_pieces(tmp_path, dtype, odd):
    array = np.random.default_rng(0).uniform(0, 100, 400_001).astype(dtype)
    array[200_000] = odd
    dump = open_dump(write_dump(tmp_path, [{"value": array}]))
    assert_same_bits(dump.tensor(0), array)
    finite, stats = array[np.isfinite(array)], dump.nodes[0].outputs[0].stats
    assert (stats.min, stats.max, stats.nan + stats.inf) == (finite.min(), finite.max(), array.size - finite.size)
    assert stats.mean == pytest.approx(finite.mean(dtype="float64"))


def test_a_node_is_found_by_index_name_or_layer(tmp_path):
    value = np.arange(3, dtype="int8")
    dump = open_dump(write_dump(tmp_path, [{}, {"name": "../b", "layers": ("/fc/Gemm",), "value": value}]))
    for key in (1, np.int64(1), "1", "../b", "/fc/Gemm"):
        assert_same_bits(dump.tensor(key), value)
    assert sorted(path.name for path in dump.path.glob("tensors/*")) == ["0_0.npy", "1_0.npy"]
