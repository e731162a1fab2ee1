"""Small Relax modules, and the stock VM's answers for them."""

import numpy as np
import tvm
from tvm import relax, te


def var(name, shape, dtype="float32"):
    return relax.Var(name, relax.TensorType(shape, dtype))


def module(params, body, name="main", builder=None, **attrs):
    """`body(builder, *params)` emits the function's bindings and returns its result."""
    builder = builder or relax.BlockBuilder()
    with builder.function(name, params, attrs=attrs):
        builder.emit_func_output(body(builder, *params))
    return builder.get()


def unfused(mod):
    return tvm.compile(mod, "llvm")


def chain(length, shape):
    """x + 1, over and over: one kernel, and storage that the VM reuses."""

    def body(builder, x):
        for _ in range(length):
            x = builder.emit(relax.op.add(x, relax.const(1, "float32")))
        return x

    return module([var("x", shape)], body)


def in_place_function(builder, size, also_sum=False):
    """A kernel that doubles its argument where it lies, and may write a second tensor."""
    second = f", total: T.Buffer(({size},), 'float32')" if also_sum else ""
    source = f"""
@T.prim_func(private=True, s_tir=True)
def double(x: T.Buffer(({size},), "float32"){second}):
    for i in range({size}):
        {"total[i] = x[i] + T.float32(10)" if also_sum else "T.evaluate(0)"}
        x[i] = x[i] * T.float32(2)
"""
    return builder.add_func(tvm.script.from_source(source), "double")


def integer_division():
    """Negates, then divides by its second input: a zero there kills the process."""

    def body(builder, x, divisor):
        negated = builder.emit(relax.op.negative(x))
        return builder.emit_te(
            lambda a, b: te.compute(a.shape, lambda i: te.truncdiv(a[i], b[i]), "divide"),
            negated,
            divisor,
            primfunc_name_hint="divide",
        )

    return module([var("x", (4,), "int32"), var("divisor", (4,), "int32")], body)


def stock_outputs(lib, *arrays, entry="main"):
    def flatten(value):
        return [value.numpy()] if hasattr(value, "numpy") else [leaf for item in value for leaf in flatten(item)]

    arguments = [tvm.runtime.tensor(array) if isinstance(array, np.ndarray) else array for array in arrays]
    return flatten(relax.VirtualMachine(lib, tvm.cpu())[entry](*arguments))


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()
