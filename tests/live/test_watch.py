import ml_dtypes
import numpy as np
import pytest
import tvm
from support import relax_models
from support.live_runs import tensor, two_functions, vm_of
from support.relax_models import var
from tvm import relax

import debugexec
from debugexec._dump.live import open_live
from debugexec._runtime import compat

FLOATS = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
FLOATS += [
    f"float8_{kind}" for kind in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_scan_agrees_with_numpy_in_the_body_and_the_tail(dtype, tmp_path):
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    limits = ml_dtypes.finfo(kind)
    with np.errstate(all="ignore"):
        specials = np.array([np.inf, -np.inf, np.nan], "float64").astype(kind)
    finite = np.resize(np.array([limits.max, limits.min, limits.tiny, 1], kind), 67)

    # The function takes any tensor, and has a kernel return it.
    builder = relax.ExecBuilder()
    with builder.function("main", num_inputs=1):
        builder.emit_call("test.live.same", args=[builder.r(0)], dst=builder.r(1))
        builder.emit_ret(builder.r(1))
    with compat.registered({"test.live.same": lambda x: x}):
        vm = vm_of(builder.get().mod)

    for special, position in zip([*specials, specials[-1]], [0, 66, 63, 66], strict=True):
        bad = finite.copy()
        bad[position] = special
        with debugexec.attach(vm, tmp_path, watch=True):
            for array in (finite, bad):
                given = compat.empty(array.shape, dtype, tvm.cpu())
                compat.copy_bytes(given, array.view(np.uint8), to_device=True)
                vm["main"](given)
        watch, number = open_live(tmp_path).index.watch, float(special)
        assert [each.call for each in watch.harmless_inf] == [1] * bool(np.isinf(number))
        assert (watch.first_nan and watch.first_nan.call) == (1 if np.isnan(number) else None)


def watched(body, tmp_path, *calls, params=("x",), **options):
    vm = vm_of(relax_models.unfused(relax_models.module([var(name, (4,)) for name in params], body)))
    with debugexec.attach(vm, tmp_path, watch=True, **options):
        for values in calls:
            vm["main"](*[tensor(values)] * len(params))
    return open_live(tmp_path).index.watch


def test_an_output_that_is_not_the_last_argument(method, tmp_path):
    def body(builder, x):
        def both(a):
            return [tvm.te.compute((4,), lambda i: tvm.te.log(a[i])), tvm.te.compute((4,), lambda i: a[i] + 1)]

        return builder.emit_te(both, builder.emit(-x), primfunc_name_hint="both")

    found = watched(body, tmp_path, [-1] * 4, [-1, -1, -1, 1], [1] * 4).first_nan
    assert (found.entry, found.call, found.node, found.name, found.came_from) == ("main", 1, 1, "both", ())


def test_a_nan_in_an_input_is_called_so(method, tmp_path):
    assert watched(lambda _, x: -x, tmp_path, [1, np.nan, 1, 1]).first_nan.came_from == ("x",)


def masked(x):
    return relax.op.where(relax.op.greater(x, relax.const(0, "float32")), x, relax.const(-np.inf, "float32"))


@pytest.mark.parametrize("body", [lambda _, x: relax.op.nn.softmax(masked(x)), lambda _, x: masked(x)])
def test_a_masks_inf_is_no_alarm(body, method, tmp_path):
    watch = watched(body, tmp_path, [1] * 4, [1, -1, 1, 1])
    assert (watch.first_nan, watch.first_inf) == (None, None)
    assert [(each.name, each.call) for each in watch.harmless_inf] == [("where", 1)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_added_constant_is_a_mask_only_if_its_inf_is_negative(dtype, method, tmp_path):
    bias = var("bias", (9,), dtype)
    mod = relax_models.module([var("x", (9,), dtype), bias], lambda _, x, bias: x + bias)
    mod["main"] = mod["main"].with_attr("num_input", 1)
    vm = vm_of(relax_models.unfused(mod))
    for first, last, is_alarm in [(-np.inf, -np.inf, False), (np.inf, -np.inf, True), (-np.inf, np.inf, True)]:
        with debugexec.attach(vm, tmp_path, watch=True):
            vm["main"](tensor([1] * 9, dtype), tensor([first, *[0] * 7, last], dtype))
        watch = open_live(tmp_path).index.watch
        assert (bool(watch.first_inf), len(watch.harmless_inf)) == (is_alarm, not is_alarm)


def test_an_overflow_is_an_alarm_where_it_reaches_the_result_or_becomes_nan(method, tmp_path):
    calls = [1] * 4, [1] * 4, [1, 200, 1, 1]
    watch = watched(lambda _, x: -relax.op.exp(x), tmp_path, *calls)
    assert (watch.first_nan, watch.first_inf.node, watch.first_inf.call, watch.harmless_inf) == (None, 0, 2, ())
    watch = watched(lambda builder, x: (y := builder.emit(relax.op.exp(x))) / y, tmp_path, *calls)
    assert (watch.first_nan.node, watch.first_inf.node, watch.first_inf.call) == (1, 0, 2)


def test_a_captured_call_has_its_own_shapes_and_values(method, tmp_path):
    vm = vm_of(two_functions())
    with debugexec.attach(vm, tmp_path, capture="main:1"):
        for length in (1, 3, 2):
            vm["main"](tensor(np.arange(length)))
    run = open_live(tmp_path)
    (capture,) = run.index.captures
    dump = run.dump(capture)
    assert (capture.entry, capture.call, dump.complete, dump.input("x").tolist()) == ("main", 1, True, [0, 1, 2])
    np.testing.assert_allclose([dump.tensor(0), dump.tensor(1)], np.outer([1, -1], np.exp([0, 1, 2])), rtol=1e-6)

    with debugexec.attach(vm, tmp_path, capture="main:1"):
        vm["main"](tensor([1]))
    assert "never reached call 1" in open_live(tmp_path).index.notes[-1]
