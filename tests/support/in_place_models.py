"""Models whose kernels overwrite their input."""

from support import relax_models
from tvm import relax


def doubled_then_negated(size=4, also_sum=False):
    """-(2x), or -(2x + x + 10) with `also_sum`. The doubling happens in the input's own memory."""

    def body(builder, x):
        kernel = relax_models.in_place_function(builder, size, also_sum)
        if not also_sum:
            return builder.emit(relax.op.negative(builder.emit(relax.call_tir_inplace(kernel, [x], [0], x.ty))))
        both = builder.emit(relax.call_tir_inplace(kernel, [x], [0, -1], [x.ty, x.ty]))
        return builder.emit(relax.op.negative(builder.emit(relax.op.add(both[0], both[1]))))

    return relax_models.module([relax_models.var("x", (size,))], body)
