"""Models that keep state in an opaque object: TVM's KV cache, or a counter of Python's."""

import numpy as np
import tvm
from support import relax_models
from tvm import relax

OBJECT = (getattr(relax, "AnyType", None) or relax.ObjectType)()
ROW = relax.TensorType((1, 4), "float32")
COUNT, FETCH = "debugexec_tests.count", "debugexec_tests.fetch"


def cache_function(verb):
    return tvm.get_global_func(f"vm.builtin.attention_kv_cache_{verb}")


def new_cache():
    return cache_function("create")(tvm.runtime.tensor(np.zeros((1, 4), "float32")), tvm.runtime.ShapeTuple([8, 4]), 0)


def rows_of(cache):
    return cache_function("view")(cache).numpy()


def on_cache(builder, verb, *args, gives=OBJECT):
    return builder.emit(relax.op.call_pure_packed(f"vm.builtin.attention_kv_cache_{verb}", *args, ty_args=gives))


def _append_and_sum(builder, x, cache):
    """Appends -x, and returns exp of the sum of all rows."""
    grown = on_cache(builder, "append", cache, builder.emit(relax.op.negative(x)))
    rows = on_cache(builder, "view", grown, gives=relax.TensorType(ndim=2, dtype="float32"))
    rows = builder.match_cast(rows, relax.TensorType((tvm.tirx.Var("n", "int64"), 4), "float32"))
    return builder.emit(relax.op.exp(builder.emit(relax.op.sum(rows, axis=0, keepdims=True))))


def cached():
    return relax_models.module([relax.Var("x", ROW), relax.Var("state", OBJECT)], _append_and_sum)


def cached_in_a_tuple():
    params = [relax.Var("x", ROW), relax.Var("state", relax.TupleType([OBJECT]))]
    return relax_models.module(params, lambda builder, x, state: _append_and_sum(builder, x, builder.emit(state[0])))


def with_its_own_cache():
    def body(builder, x):
        no_rows = (getattr(relax, "prim_value", None) or relax.PrimValue)(0)
        return _append_and_sum(builder, x, on_cache(builder, "create", x, relax.ShapeExpr([8, 4]), no_rows))

    return relax_models.module([relax.Var("x", ROW)], body)


class Counter:
    count = 0


def _count(counter, x, out):
    counter.count += 1
    out.copyfrom(x.numpy() + counter.count)


tvm.register_global_func(COUNT, _count, override=True)


def _counting(builder, x, counter):
    """|-x + count|, where the call that counts fills a buffer."""
    counted = builder.emit(relax.op.call_dps_packed(COUNT, (counter, builder.emit(relax.op.negative(x))), ROW))
    return builder.emit(relax.op.abs(counted))


def counting():
    return relax_models.module([relax.Var("x", ROW), relax.Var("state", OBJECT)], _counting)


def fetching_its_counter():
    """It gets its counter from the function that is registered as FETCH."""

    def body(builder, x):
        return _counting(builder, x, builder.emit(relax.op.call_pure_packed(FETCH, ty_args=OBJECT)))

    return relax_models.module([relax.Var("x", ROW)], body)
