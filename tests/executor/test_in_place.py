"""In-place writes of a bare library are found, and undone before every repeated call."""

import numpy as np
import pytest
from support import in_place_models, rpc
from support.graphs import values
from support.relax_models import assert_same_bits, module, stock_outputs, unfused, var
from tvm import relax

from debugexec import graph_executor
from debugexec._dump.dump import contents
from debugexec._measure import timing
from debugexec._runtime.relax import stores
from debugexec.errors import DebugExecWarning

ZEROS, ONES = np.zeros(4, "float32"), np.ones(4, "float32")
needs_tracing = pytest.mark.skipif(not stores.can_trace(), reason="this system cannot trace a kernel's stores")


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGEXEC_PEAK", "off")
    return lambda lib, device=None: graph_executor.create(None, lib, device, tmp_path, min_repeat_ms=0, quiet=True)


@pytest.fixture
def untraced(monkeypatch):
    """As on a GPU, or off Linux."""
    monkeypatch.setattr(stores, "can_trace", lambda: False)


def assert_accumulates(m, x, s):
    m.run(x=x, s=s)
    assert_same_bits(m.get_input("s").numpy(), s)
    np.testing.assert_array_equal([m.dump.tensor(0, output) for output in (0, 1)], [s + x, 2 * (s + x)])
    assert_same_bits(m.debug_get_output(0, output=1).numpy(), 2 * (s + x))


@needs_tracing
def test_a_write_that_changes_no_bit_is_found(create):
    assert_accumulates(create(unfused(in_place_models.accumulator())), ZEROS, ONES)


@pytest.mark.parametrize(("size", "attrs"), [(4, {}), (1 << 15, {"num_input": 1})])
def test_a_run_that_stored_nothing_does_not_blind_the_next(create, size, attrs):
    m = create(unfused(in_place_models.accumulator("if x[i] > T.float32(0): s[i] = s[i] + x[i]", size, **attrs)))
    ones = np.ones(size, "float32")
    m.run(x=0 * ones, s=ones)
    assert_accumulates(m, ones, ones)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("size", [4, 1 << 15])
def test_a_write_to_a_weight_is_found(create, request, traced, size):
    if not traced:
        request.getfixturevalue("untraced")
    m, x = create(unfused(in_place_models.accumulator(size=size, num_input=1))), values(size)
    m.run(x=0 * x, s=x)
    assert_accumulates(m, x, x)
    np.testing.assert_array_equal([step.inputs[1] for step in m.steps()], [x])


def clip_into_second():
    def body(builder, x, y):
        buffers = dict.fromkeys("xy", in_place_models.ROW)
        clip = in_place_models.kernel(builder, "clip", buffers, "for i in range(4):\n    y[i] = T.min(x[i], y[i])")
        return builder.emit(relax.call_tir_inplace(clip, (x, y), [1], y.ty))

    return unfused(module([var(name, (4,)) for name in "xy"], body))


@needs_tracing
@pytest.mark.filterwarnings("error")
def test_the_written_argument_need_not_be_the_first(create):
    m = create(clip_into_second())
    m.run(x=ONES, y=ZEROS)
    assert_same_bits(m.dump.tensor(0), ZEROS)


def test_a_guess_is_marked_and_gives_way_to_what_is_seen(create, untraced):
    m = create(clip_into_second())
    with pytest.warns(DebugExecWarning, match="'clip' is a guess"):
        m.run(x=ONES, y=ZEROS)
    assert "'clip' is a guess" in contents(m.dump).timing.notes[0]
    m.run(x=ONES, y=2 * ONES)
    assert contents(m.dump).timing.notes == ()
    assert [arg.name for arg in m.dump.nodes[0].args] == ["x", "y"] and len(m.dump.nodes[0].outputs) == 1
    assert_same_bits(m.get_input("y").numpy(), 2 * ONES)


def test_a_remote_position_never_drifts(create):
    lib = unfused(in_place_models.ring())
    inputs = {"position": np.ones(1, "int32"), "table": values(2, 4), "total": ONES, "x": ONES}
    with rpc.server() as server:
        m = create(lib, server.connect().cpu())
        m.run(**inputs)
        assert len(m.dump.samples(0)) == 10 and contents(m.dump).timing.end_to_end_us
        assert "host's clock" in contents(m.dump).timing.notes[0]
        for end_to_end in (False, True):
            assert m.benchmark(end_to_end=end_to_end, repeat=2).mean > 0
        for position, expected in enumerate(stock_outputs(lib, *inputs.values())):
            assert_same_bits(m.get_output(position).numpy(), expected)
        del m


def test_putting_back_a_large_input_counts_towards_a_repeat_and_is_noted(create, monkeypatch):
    monkeypatch.setattr(timing, "_restore_us", lambda recording: 60e6)
    size = 1 << 20
    m = create(unfused(in_place_models.accumulator("if i == 0: s[i] = s[i] + x[i]", size)))
    m.profile(x=values(size), s=values(size), number=2, repeat=1, min_repeat_ms=500, tensors="none")
    assert len(m.dump.samples(0)) == 2
    assert "overwrites 4.19 MB" in contents(m.dump).timing.notes[0]
