"""Relax programs that exercise the VM's features, written to build under both eras of TVM."""

import numpy as np
import tvm
from tvm import relax

IS_CLASSIC = not hasattr(tvm.runtime, "Tensor")
TensorType = relax.TensorStructInfo if IS_CLASSIC else relax.TensorType
tir = tvm.tir if IS_CLASSIC else tvm.tirx
if IS_CLASSIC:
    from tvm.script import tir as T
else:
    from tvm.script import tirx as T
WEIGHT = np.random.default_rng(0).standard_normal((4, 4)).astype("float32")


def compiled(module, target="llvm"):
    target = tvm.target.Target(target)
    return relax.build(module, target) if IS_CLASSIC else tvm.compile(module, target)


def _function(parameters, body):
    builder = relax.BlockBuilder()
    variables = [relax.Var(name, TensorType(*spec)) for name, spec in parameters.items()]
    with builder.function("main", variables):
        builder.emit_func_output(body(builder, *variables))
    return builder.get()


def dense():
    """A weight, a reshape, and a tuple of results."""

    def body(builder, x):
        product = builder.emit(relax.op.matmul(x, relax.const(WEIGHT)))
        flat = builder.emit(relax.op.reshape(relax.op.exp(product), (12,)))
        return relax.Tuple([builder.emit(relax.op.negative(flat)), product])

    return _function({"x": ((3, 4), "float32")}, body)


def dynamic():
    """The doubled length takes a shape function."""

    def body(builder, x):
        doubled = builder.emit(relax.op.concat([x, builder.emit(relax.op.exp(x))], axis=0))
        return builder.emit(relax.op.tanh(doubled))

    return _function({"x": ((tir.Var("n", "int64"), 4), "float32")}, body)


def branching():
    def body(builder, x, flag):
        def branch(call):
            result = relax.Var("result", TensorType((3, 4), "float32"))
            return relax.SeqExpr([relax.BindingBlock([relax.VarBinding(result, call)])], result)

        return builder.emit(relax.If(flag, branch(relax.op.exp(x)), branch(relax.op.negative(x))))

    return _function({"x": ((3, 4), "float32"), "flag": ((), "bool")}, body)


def offset_view():
    """The last two of three rows of 64 bytes."""

    def body(builder, x):
        whole = builder.emit(relax.op.exp(x))
        rows = builder.emit(relax.op.memory.view(whole, relax.ShapeExpr([2, 16]), relative_byte_offset=64))
        return relax.Tuple([rows, builder.emit(relax.op.negative(relax.op.memory.ensure_zero_offset(rows)))])

    return _function({"x": ((3, 16), "float32")}, body)


def value_returning():
    def body(builder, x):
        values = builder.emit(relax.op.unique(x))
        return builder.emit(relax.op.exp(builder.match_cast(values, TensorType((tir.Var("m", "int64"),), "float32"))))

    return _function({"x": ((6,), "float32")}, body)


@T.prim_func(private=True)
def _increment(values: T.Buffer((3, 4), "float32")):
    for i, j in T.grid(3, 4):
        values[i, j] = values[i, j] + T.float32(1)


def in_place():
    """It adds one to its own input."""

    def body(builder, x):
        call = relax.call_tir_inplace(
            builder.add_func(_increment, "increment"), (x,), [0], TensorType((3, 4), "float32")
        )
        return builder.emit(relax.op.negative(builder.emit(call)))

    return _function({"x": ((3, 4), "float32")}, body)


_X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
CASES = {
    "dense": (dense, {"x": _X}),
    "dynamic": (dynamic, {"x": _X}),
    "then": (branching, {"x": _X, "flag": np.array(True)}),
    "else": (branching, {"x": _X, "flag": np.array(False)}),
    "offset_view": (offset_view, {"x": np.linspace(-1, 1, 48, dtype="float32").reshape(3, 16)}),
    "value_returning": (value_returning, {"x": np.array([1, 2, 1, 3, 3, 0], "float32")}),
    "in_place": (in_place, {"x": _X}),
}


def stock_outputs(lib, inputs):
    tensor = tvm.nd.array if IS_CLASSIC else tvm.runtime.tensor
    result = relax.VirtualMachine(lib, tvm.cpu())["main"](*map(tensor, inputs.values()))
    return [item.numpy() for item in ([result] if hasattr(result, "numpy") else result)]


def assert_same_tensors(found, expected):
    """Two dumps have the same nodes, with the same bits in every output."""
    assert [node.kernel for node in found.nodes] == [node.kernel for node in expected.nodes] != []
    for ours, theirs in zip(found.nodes, expected.nodes, strict=True):
        assert ours.args == theirs.args
        assert len(ours.outputs) == len(theirs.outputs) > 0
        for output in range(len(ours.outputs)):
            left, right = found.tensor(ours.index, output), expected.tensor(theirs.index, output)
            assert (left.shape, left.dtype, left.tobytes()) == (right.shape, right.dtype, right.tobytes())


def check_case(name, remote_device, root):
    """Locally and remotely, the outputs are the stock VM's and every kernel is timed."""
    from debugexec.debug_executor import create

    make, inputs = CASES[name]
    lib = compiled(make())
    expected, dumps = stock_outputs(lib, inputs), []
    for device in (tvm.cpu(), remote_device):
        module = create(None, lib, device, root, min_repeat_ms=0)
        module.set_input(**inputs)
        module.run()
        assert module.get_num_outputs() == len(expected)
        for position, array in enumerate(expected):
            assert module.get_output(position).numpy().tobytes() == array.tobytes()
        assert module.get_input("x").numpy().tobytes() == inputs["x"].tobytes()
        assert all(module.dump.samples(node.index).mean() > 0 for node in module.dump.nodes)
        assert module.benchmark(number=1, repeat=2).mean > 0
        dumps.append(module.dump)
    assert_same_tensors(dumps[1], dumps[0])
