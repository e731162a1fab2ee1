"""Every kind of Relax executable gives the stock VM's outputs and NumPy's intermediate values."""

import numpy as np
import pytest
import tvm
from support import onnx_models
from support.graphs import values
from support.relax_models import assert_same_bits, chain, in_place_function, module, stock_outputs, unfused, var
from tvm import relax, tirx

import debugexec
from debugexec import graph_executor
from debugexec.errors import InputError

op = relax.op


@pytest.fixture(params=["isolated", "graph"])
def create(request, tmp_path):
    def made(lib, graph=None, **options):
        settings = {"number": 3, "repeat": 2, "min_repeat_ms": 0, "timing": request.param}
        return graph_executor.create(graph, lib, tvm.cpu(), tmp_path / "dumps", **settings, **options)

    return made


def tensors(dump):
    return [dump.tensor(node.index, output) for node in dump.nodes for output in range(len(node.outputs))]


def assert_stock(m, lib, *arrays, entry="main"):
    expected = stock_outputs(lib, *arrays, entry=entry)
    assert m.get_num_outputs() == len(expected)
    for index, array in enumerate(expected):
        assert_same_bits(m.get_output(index).numpy(), array)


def test_the_designs_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, inputs = onnx_models.small_cnn(), onnx_models.small_cnn_inputs()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph, lib = debugexec.build("model.onnx", target="llvm", input_shapes={"data": (1, 3, 32, 32)})
    m = graph_executor.create(graph, lib, tvm.cpu(), dump_root="dumps", number=10, repeat=3, min_repeat_ms=1)
    m.run(**inputs)

    assert "/stem/Conv" in capsys.readouterr().out
    assert_stock(m, lib, inputs["data"])
    reference, dump = onnx_models.reference_values(model, inputs), debugexec.open_dump("dumps")
    assert dump.nodes[0].layers == ("/stem/Conv", "/stem/Relu")
    assert dump.nodes[1].kernel == dump.nodes[2].kernel and dump.nodes[1].name != dump.nodes[2].name
    for node in dump.nodes:
        expected = reference[node.outputs[0].name]
        np.testing.assert_allclose(dump.tensor(node.name).reshape(expected.shape), expected, atol=1e-5)
    assert graph_executor is debugexec.debug_executor


def test_reused_storage_and_a_second_run(create):
    m = create(unfused(chain(6, (8,))))
    for seed in (0, 1):
        expected = values(8, seed=seed)
        m.run(x=expected)
        assert len(m.dump.nodes) == 6
        for found in tensors(m.dump):
            expected = expected + np.float32(1)
            assert_same_bits(found, expected)
    assert [node.producers for node in m.dump.nodes] == [(), (0,), (1,), (2,), (3,), (4,)]


def test_a_bare_library_with_dynamic_shapes(create, tmp_path):
    lib = unfused(chain(4, (tirx.Var("n", "int64"), 3)))
    lib.export_library(str(tmp_path / "bare.so"))
    m = create(tmp_path / "bare.so")
    assert m.get_input_info() == ({"x": ("n", 3)}, {"x": "float32"})
    for rows in (5, 2, 0):
        x = values(rows, 3)
        m.run(x=x)
        assert_stock(m, lib, x)
        assert [node.outputs[0].shape for node in m.dump.nodes] == [(rows, 3)] * 4
        assert_same_bits(m.dump.tensor(0), x + np.float32(1))


def test_each_branch_is_followed(create):
    graph, lib = debugexec.build(onnx_models.branching())
    m, x = create(lib, graph), values(4)
    for flag, layer, expected in ((True, "/then/Exp", np.exp(x)), (False, "/else/Neg", -x)):
        m.run(x=x, flag=np.array(flag))
        assert_stock(m, lib, x, np.array(flag))
        np.testing.assert_allclose(m.dump.tensor(layer), expected, rtol=1e-6)
        assert len(m.dump.nodes) == 2


def test_sub_functions_and_other_entries(create):
    builder = relax.BlockBuilder()
    helper = module([var("v", (4,))], lambda b, v: b.emit(op.negative(v)), "helper", builder).get_global_var("helper")
    lib = unfused(module([var("x", (4,))], lambda b, x: b.emit(op.abs(b.emit(helper(x)))), "forward", builder))
    x = values(4)
    m = create(lib, entry="forward")
    m.run(x=x)
    assert_stock(m, lib, x, entry="forward")
    np.testing.assert_array_equal(tensors(m.dump), [-x, abs(x)])
    with pytest.raises(InputError, match=r"no function 'main'.*'forward', 'helper'"):
        create(lib)


def test_tuples_views_and_returned_values(create):
    def body(b, x):
        doubled = b.emit(op.add(x, x))
        parts = b.emit(op.split(doubled, 2))
        viewed = b.emit(op.memory.view(doubled, relax.ShapeExpr((2, 3))))
        return (parts[1], (b.emit(op.negative(viewed)), b.emit(op.unique(doubled))), x)

    lib, x = unfused(module([var("x", (6,))], body)), np.array([3, 1, 3, 2, 1, 0], "float32")
    m = create(lib)
    assert m.get_num_outputs() == 4
    m.run(x=x)
    assert_stock(m, lib, x)
    expected = [2 * x, 2 * x[:3], 2 * x[3:], -2 * x.reshape(2, 3), np.unique(2 * x)]
    for found, wanted in zip(tensors(m.dump), expected, strict=True):
        assert_same_bits(found, wanted)
    assert [node.producers for node in m.dump.nodes[1:]] == [(0,)] * 3
    assert all(len(m.dump.samples(node.index)) for node in m.dump.nodes)


def test_a_view_at_an_offset(create):
    def body(b, x):
        tail = b.emit(op.memory.view(b.emit(op.negative(x)), relax.ShapeExpr((16,)), relative_byte_offset=64))
        return b.emit(op.abs(b.emit(op.memory.ensure_zero_offset(tail))))

    lib, x = unfused(module([var("x", (32,))], body)), values(32)
    m = create(lib)
    m.run(x=x)
    assert_stock(m, lib, x)
    assert_same_bits(m.dump.tensor(m.dump.nodes[-1].index), abs(x[16:]))
    assert m.dump.nodes[1].producers == (0,)


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("also_sum", [False, True])
def test_an_in_place_kernel_on_the_input(create, also_sum, described):
    def body(b, x):
        kernel, kind = in_place_function(b, 4, also_sum), relax.TensorType((4,), "float32")
        if not also_sum:
            return b.emit(op.negative(b.emit(op.call_tir_inplace(kernel, (x,), 0, kind))))
        both = b.emit(op.call_tir_inplace(kernel, (x,), [0, -1], [kind, kind]))
        return b.emit(op.add(both[0], both[1]))

    mod, x = module([var("x", (4,))], body), values(4)
    graph, lib = debugexec.build(mod) if described else (None, unfused(mod))
    mine = tvm.runtime.tensor(x)
    m = create(lib, graph)
    m.set_input("x", mine)
    for _ in range(2):
        m.run()
        expected = [2 * x, x + 10, 2 * x + (x + 10)] if also_sum else [2 * x, -2 * x]
        np.testing.assert_array_equal(tensors(m.dump), expected)
        assert_stock(m, lib, x)
        m.run_individual()
        m.run_individual_node(0)
        m.benchmark()
        assert_same_bits(m.debug_get_output(0).numpy(), 2 * x)
    assert_same_bits(mine.numpy(), x)
    assert_same_bits(m.get_input("x").numpy(), x)


def test_weights_as_parameters(create):
    lib = unfused(module([var("x", (2, 3)), var("w", (3, 3))], lambda b, x, w: b.emit(op.matmul(x, w)), num_input=1))
    x, w = values(2, 3), values(3, 3, seed=1)
    m = create(lib)
    with pytest.raises(InputError, match="weights are not set: 'w'"):
        m.run(x=x)
    m.load_params(tvm.runtime.save_param_dict({"w": w}))
    m.run()
    assert_stock(m, lib, x, w)
    with pytest.raises(InputError, match="no input 'w'"):
        m.dump.input("w")
    m.run(weights=True)
    assert_same_bits(m.dump.input("w"), w)
    assert_same_bits(m.dump.input("x"), x)


def test_tuple_and_shape_parameters(create):
    kind, n = relax.TensorType((4,), "float32"), tirx.Var("n", "int64")
    params = [relax.Var("pair", relax.TupleType([kind, kind])), relax.Var("size", relax.ShapeType([n]))]
    lib = unfused(module(params, lambda b, pair, _: (b.emit(op.add(pair[0], pair[1])), b.emit(op.ones((n,), "int32")))))
    m, pair = create(lib), (values(4), values(4, seed=1))
    m.run(pair=pair, size=(5,))
    assert_same_bits(m.get_output(0).numpy(), pair[0] + pair[1])
    assert_same_bits(m.get_output(1).numpy(), np.ones(5, "int32"))
    assert_same_bits(m.dump.input("pair[1]"), pair[1])


def test_a_kernel_called_through_call_tir_dyn(create):
    """As libraries from TVM 0.25 do."""
    from support.graphs import kernels

    code = relax.ExecBuilder()
    code.declare_function("add_one")
    with code.function("main", 2, ["x", "out"]):
        code.emit_call("vm.builtin.call_tir_dyn", [code.f("add_one"), code.r(0), code.r(1), tvm.runtime.ShapeTuple(())])
        code.emit_ret(code.r(1))
    lib = code.get()
    lib.mod.import_module(kernels(4).mod)
    m = create(lib)
    m.run(x=values(4), out=np.zeros(4, "float32"))
    assert m.dump.nodes[0].kernel == "add_one"
    assert_same_bits(m.dump.tensor(0), values(4) + np.float32(1))


def test_compiled_mode_is_refused(create):
    with pytest.raises(InputError, match="exec_mode='bytecode'"):
        create(relax.build(chain(1, (4,)), "llvm", exec_mode="compiled"))


def test_a_graph_of_another_build_is_refused(create):
    with pytest.raises(InputError, match="different build"):
        create(unfused(chain(3, (4,))), debugexec.build(chain(2, (4,)))[0])


def test_a_library_rebuilt_at_the_same_path_is_reloaded(create, tmp_path):
    modules = []
    for function in (op.negative, op.abs):
        mod = module([var("x", (4,))], lambda b, x, function=function: b.emit(function(x)))
        unfused(mod).export_library(str(tmp_path / "model.so"))
        modules.append(create(tmp_path / "model.so"))
    for m, expected in zip(modules, (-values(4), abs(values(4))), strict=True):
        m.run(x=values(4))
        assert_same_bits(m.get_output(0).numpy(), expected)
