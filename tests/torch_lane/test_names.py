import numpy as np
import pytest
from support.site_runs import info_of, named_values, run_plain, run_with_sites, stock_build
from tvm import relax

import debugexec
from debugexec._build.build import build
from debugexec._build.importers.torch_program import load_program
from debugexec._build.names.watching import description_of, watch_builds
from debugexec.errors import InputError

torch = pytest.importorskip("torch")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(2))
        self.norm = torch.nn.LayerNorm(8)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        left, right = self.norm(x).split(4, dim=1)
        return left @ right.T


def reference_values(program, x):
    values = {}

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node):
            result = values[node.name] = super().run_node(node)
            if isinstance(result, (list, tuple)):
                values.update({f"{node.name}:{i}": item for i, item in enumerate(result)})
            return result

    with torch.no_grad():
        Recorder(load_program(program).module()).run(x)
    return values


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_saved_program_is_named_by_module_path(tmp_path, dynamic):
    from tvm.relax.frontend.torch import from_exported_program

    x, path = torch.linspace(-1, 1, 24).reshape(3, 8), tmp_path / "a net.pt2"
    shapes = ({0: torch.export.Dim("rows", max=64)},) if dynamic else None
    program = torch.export.export(Net().eval(), (x,), dynamic_shapes=shapes)
    torch.export.save(program, path)
    graph, lib = build(path)
    calls, outputs = run_with_sites(graph, lib, x.numpy())
    assert [call.site.layers for call in calls[:2]] == [
        ("blocks.0.0/addmm", "blocks.0.1/tanh"),
        ("blocks.1.0/addmm_1", "blocks.1.1/tanh_1"),
    ]
    assert info_of(graph).names_note is None
    values, reference = named_values(calls), reference_values(path, x)
    assert len(values) >= len(calls)
    for name, value in values.items():
        np.testing.assert_allclose(value.ravel(), reference[name].numpy().ravel(), atol=1e-4, err_msg=name)
    stock = stock_build(from_exported_program(program))
    assert lib.as_text() == stock.as_text()
    np.testing.assert_array_equal(outputs[0], run_plain(stock, x.numpy())[0])


def test_the_branches_of_a_cond_are_named():
    class Choice(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    built = build(torch.export.export(Choice(), (torch.ones(4),)))
    for sign, layer in [(1, "true_graph_0/sin"), (-1, "false_graph_0/cos")]:
        calls, _ = run_with_sites(*built, np.full(4, sign, "float32"))
        assert calls[-1].site.layers == (layer,)


def test_an_unsupported_operator_and_a_cut_file_are_named(tmp_path):
    class Odd(torch.nn.Module):
        def forward(self, x):
            return torch.digamma(x)

    with pytest.raises(InputError, match="node 'digamma'"):
        build(torch.export.export(Odd(), (torch.ones(4),)))
    (tmp_path / "cut.pt2").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut\.pt2"):
        build(tmp_path / "cut.pt2")


class WithOptions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, flip, x, times, mask, y, mode="relu", scale=0.5):
        x = getattr(torch, mode)(self.linear(-x if flip else x)) * times * scale + y
        return x if mask is None else x * mask


def test_python_arguments_are_fixed_by_the_export_and_are_no_inputs():
    net, x, y = WithOptions(), torch.linspace(-1, 1, 8).reshape(2, 4), torch.ones(2, 4)
    args, options = (True, x, 3, None, y), {"mode": "tanh", "scale": 0.25}
    program = torch.export.export(net, args, options)
    graph, lib = build(program)
    assert [spec.name for spec in info_of(graph).inputs["main"]] == ["x", "y"]
    np.testing.assert_allclose(run_plain(lib, x.numpy(), y.numpy())[0], net(*args, **options).detach(), atol=1e-5)
    assert debugexec.check(program, {"x": x.numpy(), "y": y.numpy()}).outcome == "agrees"


def test_a_scripts_own_import_is_named():
    from tvm.relax.frontend.torch import from_exported_program

    program = torch.export.export(Net(), (torch.ones(3, 8),))
    with watch_builds():
        module, _ = relax.frontend.detach_params(from_exported_program(program, keep_params_as_input=True))
        lib = stock_build(module)
    sites = description_of(lib.mod).functions["main"]
    assert all(site.layers for site in sites)
    matmuls = [name for site in sites if "matmul" in site.kernel for name in site.layers if "mm" in name]
    assert matmuls == ["blocks.0.0/addmm", "blocks.1.0/addmm_1", "mm"]
