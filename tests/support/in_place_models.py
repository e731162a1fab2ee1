"""Models whose kernels overwrite their input."""

import textwrap

import tvm
from support import relax_models
from tvm import relax

ROW = ((4,), "float32")


def doubled_then_negated(size=4, also_sum=False):
    """-(2x), or -(2x + x + 10) with `also_sum`. The doubling happens in the input's own memory."""

    def body(builder, x):
        kernel = relax_models.in_place_function(builder, size, also_sum)
        if not also_sum:
            return builder.emit(relax.op.negative(builder.emit(relax.call_tir_inplace(kernel, [x], [0], x.ty))))
        both = builder.emit(relax.call_tir_inplace(kernel, [x], [0, -1], [x.ty, x.ty]))
        return builder.emit(relax.op.negative(builder.emit(relax.op.add(both[0], both[1]))))

    return relax_models.module([relax_models.var("x", (size,))], body)


def kernel(builder, name, buffers, body):
    """Adds a kernel. `buffers` gives each parameter's shape and dtype, and `body` is TVMScript on one line or more."""
    parameters = ", ".join(f"{each}: T.Buffer({shape}, {dtype!r})" for each, (shape, dtype) in buffers.items())
    source = f"@T.prim_func(private=True, s_tir=True)\ndef {name}({parameters}):\n{textwrap.indent(body, '    ')}\n"
    return builder.add_func(tvm.script.from_source(source), name)


def ring(rows=2):
    """Writes `x` into the row of `table` that `position` names and moves that on; `total` gains `x`.

    The kernel stays inside its table, but fails, if it is ever called on another position than the last row's.
    It returns the position, the total and twice the table.
    """
    buffers = {"position": ((1,), "int32"), "table": ((rows, 4), "float32"), "total": ROW, "x": ROW}
    push = f"""
assert position[0] == {rows - 1}, "the position has drifted"
for i in range(4):
    table[position[0], i] = x[i]
    total[i] = total[i] + x[i]
position[0] = position[0] + 1
"""

    def body(builder, *args):
        types = [arg.ty for arg in args[:3]]
        pushed = builder.emit(relax.call_tir_inplace(kernel(builder, "push", buffers, push), args, [0, 1, 2], types))
        return pushed[0], pushed[2], builder.emit(relax.op.add(pushed[1], pushed[1]))

    return relax_models.module([relax_models.var(name, *kind) for name, kind in buffers.items()], body)


def accumulator(step="s[i] = s[i] + x[i]", size=4, **attrs):
    """`step` updates `s`, the second input, in place. The kernel also fills the model's output with twice `s`."""
    buffers = dict.fromkeys(["x", "s", "out"], ((size,), "float32"))

    def body(builder, x, s):
        function = kernel(builder, "step", buffers, f"for i in range({size}):\n    {step}\n    out[i] = s[i] + s[i]")
        return builder.emit(builder.emit(relax.call_tir_inplace(function, (x, s), [1, -1], [s.ty, s.ty]))[1])

    return relax_models.module([relax_models.var(name, (size,)) for name in "xs"], body, **attrs)
