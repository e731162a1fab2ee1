"""Small VMs for live runs, and short ways to read what was stored."""

import functools

import numpy as np
import tvm
from support import relax_models
from support.relax_models import var
from tvm import relax

from debugexec._dump.dump import contents
from debugexec._dump.live import open_live

X = np.array([1, -2, 3, -4], "float32")


def tensor(values, dtype="float32"):
    return tvm.runtime.tensor(np.array(values, dtype))


def vm_of(lib):
    return relax.VirtualMachine(lib, tvm.cpu())


@functools.cache
def two_functions():
    """`main` is -exp(x), and takes any length. `half` is x / 2."""
    builder, length = relax.BlockBuilder(), tvm.te.var("n", "int64")
    relax_models.module([var("x", (4,))], lambda _, x: x / relax.const(2, "float32"), "half", builder)
    mod = relax_models.module([var("x", (length,))], lambda _, x: -relax.op.exp(x), "main", builder)
    return relax_models.unfused(mod)


def calling(*names):
    """An executable that passes its one tensor through these global functions in turn."""

    def body(builder, x):
        for name in names:
            x = builder.emit(relax.call_dps_packed(name, (x,), relax.TensorType((4,), "float32")))
        return x

    return relax_models.unfused(relax_models.module([var("x", (4,))], body))


def counts(folder):
    return {entry.name: entry.calls for entry in open_live(folder).index.entries}


def routes(folder, name):
    """For each route of an entry, its count of calls and its kernels."""
    run = open_live(folder)
    return sorted((route.calls, [node.kernel for node in run.dump(route).nodes]) for route in run.entry(name).routes)


def exact_means_us(dump):
    return [timing.repeats_us[0] for timing in contents(dump).node_timings.values()]
