"""Module paths as layer names, checked by the weight that each kernel really receives."""

import json

import numpy as np
import pytest
import tvm
from support import tiny_llm
from support.site_runs import info_of
from tvm import relax
from tvm.relax.frontend import nn

from debugexec import graph_executor
from debugexec._analysis.layers import main_layer, module_path
from debugexec._build.build import build
from debugexec._build.names.bare import describe_bare
from debugexec._build.names.watching import description_of, watch_builds
from debugexec._runtime.relax.sites import SiteCursor
from debugexec._types import Node
from debugexec.errors import InputError

ATTENTION = "vm.builtin.attention_kv_cache_attention_with_fused_qkv"


class Quantized(nn.Module):
    def __init__(self):
        self.q_weight, self.q_scale = nn.Parameter((4, 4), "int8"), nn.Parameter((4, 1), "float32")

    def forward(self, x):
        def dequantize(weight, scale):
            return tvm.te.compute((4, 4), lambda i, j: weight[i, j].astype("float32") * scale[i, 0])

        weight = nn.tensor_expr_op(dequantize, "dequantize", [self.q_weight, self.q_scale])
        return nn.matmul(x, nn.permute_dims(weight))


class Block(nn.Module):
    def __init__(self):
        self.norm, self.up_proj, self.down_proj = nn.RMSNorm(4, -1, bias=False), nn.Linear(4, 4), Quantized()

    def forward(self, x):
        return x + self.down_proj.forward(nn.tanh(self.up_proj(self.norm(x))))


class Net(nn.Module):
    def __init__(self, mode):
        self.mode, self.blocks = mode, nn.ModuleList([Block(), Block()])

    def main(self, x):
        return self.blocks[1](self.blocks[0](x))

    def get_default_spec(self):
        return {"main": {"x": nn.spec.Tensor(["n", 4], "float32"), "$": {"param_mode": self.mode}}}

    def export(self):
        return self.export_tvm(self.get_default_spec())


def observed(vm, weights, names, run):
    """For each call of `run`: its name, the modules whose weights it got, and its arguments."""
    owners = {tensor.__chandle__(): name.rpartition(".")[0] for tensor, name in zip(weights, names, strict=True)}
    calls = []

    def observe(_function, name, before, _result, *args):
        if before and (name == ATTENTION or not name.startswith(("vm.builtin.", "runtime.", "shape_func"))):
            handles = {arg.__chandle__() for arg in args if isinstance(arg, tvm.runtime.Tensor)}
            calls.append((str(name), {owners[handle] for handle in handles & owners.keys()}, args))
        return 0

    vm.set_instrument(observe)
    run()
    vm.set_instrument(None)
    return calls


def named_calls(info, lib, net):
    """Each call as a node, once each is found to carry the modules of the weights that it got."""
    named = list(net.named_parameters())
    weights = [tvm.runtime.tensor(np.ones(list(map(int, each.shape)), str(each.dtype))) for _, each in named]
    vm, x = relax.VirtualMachine(lib, tvm.cpu()), tvm.runtime.tensor(np.ones((2, 4), "float32"))
    arguments = [weights] if net.mode == "packed" else weights
    calls = observed(vm, weights, [name for name, _ in named], lambda: vm["main"](x, *arguments))
    assert len({owner for _, owners, _ in calls for owner in owners}) == 6
    cursor, nodes = SiteCursor(info, "main"), []
    for kernel, owners, _ in calls:
        site = cursor.next(kernel)
        assert owners <= set(site.layers), kernel
        nodes.append(Node(0, kernel, kernel, site.layers, site.ops))
    return nodes


def assert_matmuls_are_named(nodes):
    matmuls = [node for node in nodes if "matmul" in node.kernel]
    assert list(map(main_layer, matmuls)) == [f"blocks.{i}.{name}_proj" for i in (0, 1) for name in ("up", "down")]
    assert module_path(matmuls[3]) == ("blocks.1", "down_proj")
    assert module_path(matmuls[3], fold=True) == ("blocks.*", "down_proj")


def fusing_transposes(module):
    return relax.get_pipeline("zero")(relax.transform.FuseTransposeMatmul()(module))


@pytest.mark.parametrize("options", [{"fuse": False}, {"pipeline": fusing_transposes}])
@pytest.mark.parametrize(
    ("mode", "given"),
    [("packed", lambda net: net), ("packed", Net.export), ("plain", lambda net: net.export()[0])],
    ids=["module", "export", "plain IRModule"],
)
def test_build_names_an_nn_module_by_its_paths(mode, given, options):
    net = Net(mode)
    graph, lib = build(given(net), **options)
    nodes = named_calls(info_of(graph), lib, net)
    assert_matmuls_are_named(nodes)
    if "fuse" in options:
        assert [node.layers for node in nodes if node.kernel == "tir_tanh"] == [("blocks.0",), ("blocks.1",)]


def with_metadata(net):
    module, weights = net.export()
    builder = relax.BlockBuilder(module)
    with builder.function("_metadata", []):
        text = getattr(relax, "StringImm", None) or tvm.ir.StringImm
        builder.emit_func_output(text(json.dumps({"params": [{"name": name} for name, _ in weights]})))
    return builder.get()


def test_metadata_names_a_bare_library_and_a_module():
    net = Net("packed")
    lib = tvm.compile(with_metadata(net), "llvm")
    assert_matmuls_are_named(named_calls(describe_bare(lib.mod, lib.as_text()), lib, net))
    graph, lib = build(with_metadata(net))
    assert_matmuls_are_named(named_calls(info_of(graph), lib, net))


def test_create_names_a_bare_library_by_its_metadata(tmp_path):
    net = Net("packed")
    module = graph_executor.create(None, tvm.compile(with_metadata(net), "llvm"), dump_root=tmp_path, number=1)
    module.set_input(0, np.ones((2, 4), "float32"))
    module.set_input(1, [np.ones(list(map(int, each.shape)), str(each.dtype)) for _, each in net.named_parameters()])
    assert_matmuls_are_named(module.profile().dump.nodes)


def test_a_packed_module_alone_is_named_as_far_as_its_variables_tell():
    net = Net("packed")
    graph, lib = build(net.export()[0])
    assert_matmuls_are_named(named_calls(info_of(graph), lib, net))


def test_a_scripts_own_export_is_named():
    net = Net("packed")
    with watch_builds():
        lib = tvm.compile(fusing_transposes(net.export()[0]), "llvm")
    assert_matmuls_are_named(named_calls(description_of(lib.mod), lib, net))


def test_a_module_without_a_spec_is_told_what_it_lacks():
    with pytest.raises(InputError, match="get_default_spec"):
        build(Block())


@pytest.mark.parametrize("route", ["watched", "bare"])
def test_a_llamas_weights_and_attention_are_named(route):
    vm, weights = tiny_llm.load()
    module = tiny_llm.module()
    info = description_of(module) if route == "watched" else describe_bare(module, module["as_text"]())
    assert bool(info.kernels) == (route == "watched")
    chat = tiny_llm.Chat(vm, weights, 8)
    for entry, tokens in (("prefill", [1, 2, 3]), ("decode", [4])):
        calls = observed(vm, weights, tiny_llm.weight_names(vm), lambda e=entry, t=tokens: chat.step(e, t))
        cursors = [SiteCursor(info, "embed"), SiteCursor(info, entry)]
        named = [(cursors[0].next(call[0]) or cursors[1].next(call[0]), *call) for call in calls]
        weighted = [(site, owners) for site, _, owners, _ in named if owners]
        assert len(weighted) == len(weights)
        assert all({main_layer(Node(0, "", "", site.layers, site.ops))} == owners for site, owners in weighted)
        attention = [(args[1], site.layers) for site, kernel, _, args in named if kernel == ATTENTION]
        assert attention == [(i, (f"model.layers.{i}.self_attn",)) for i in range(2)]
        # An observer that sees only the library's kernels keeps its place too.
        cursor = SiteCursor(info, entry)
        assert all(cursor.next(site.kernel) is site for site in info.functions[entry] if site.kernel != ATTENTION)
