"""Names for what a script imports and compiles by itself."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from support import onnx_models as models
from support.onnx_models import make_model, node, out
from support.site_runs import named_values, run_plain, run_with_sites
from tvm import relax
from tvm.relax import build as build_imported_earlier
from tvm.relax.frontend.onnx import from_onnx

from debugexec._build.build import build
from debugexec._build.names import align
from debugexec._build.names.watching import description_of, watch_builds

X = np.random.default_rng(0).standard_normal((4, 4)).astype("float32")
TARGET = tvm.target.Target("llvm")
MODEL = models.mlp(layers=2, width=4)
NODES = [each.name for each in MODEL.graph.node]


def plain(module):
    return tvm.compile(module, "llvm")


def fused_inside(module):
    return build_imported_earlier(module, TARGET, relax_pipeline=relax.get_default_pipeline(TARGET))


def fused_before_in_a_context(module):
    with tvm.transform.PassContext(opt_level=3):
        module = relax.get_pipeline("zero")(relax.transform.DecomposeOpsForInference()(module))
    return plain(module)


def lowered_before(module):
    with TARGET:
        module = relax.get_default_pipeline(TARGET)(module)
    return tvm.compile(module, TARGET, relax_pipeline=None)


def edited_by_hand(module):
    module = relax.transform.LegalizeOps()(module)
    module["main"] = relax.utils.copy_with_new_vars(module["main"]).with_attr("edited", True)
    return fused_inside(module)


def layers_of(lib):
    return [name for site in description_of(lib.mod).functions["main"] for name in site.layers]


@pytest.mark.parametrize("script", [plain, fused_inside, fused_before_in_a_context, lowered_before, edited_by_hand])
def test_a_script_gets_true_names_and_the_same_library(script):
    with watch_builds():
        module = from_onnx(MODEL)
        printed, lib = module.script(), script(module)
    stock = script(from_onnx(MODEL))
    assert (printed, lib.as_text()) == (from_onnx(MODEL).script(), stock.as_text())
    calls, outputs = run_with_sites(description_of(lib.mod).to_json(), lib, X)
    np.testing.assert_array_equal(outputs, run_plain(stock, X))
    assert [name for call in calls for name in call.site.layers] == NODES
    reference, values = models.reference_values(MODEL, {"x": X}), named_values(calls)
    assert len(values) == len(calls)
    for name, value in values.items():
        np.testing.assert_allclose(value, reference[name], atol=1e-5)


def test_models_that_are_imported_first_and_compiled_later_keep_their_own_names():
    def single(name):
        return make_model([node("Cosh", ["x"], name, ["y"])], {"x": (3,)}, ["y"])

    with watch_builds():
        with watch_builds():
            named, unnamed = single("first"), single("")
            modules = [from_onnx(named), from_onnx(unnamed)]
        detached, _ = relax.frontend.detach_params(from_onnx(MODEL, keep_params_in_input=True))
        libs = [*map(plain, modules), fused_inside(detached), plain(detached)]
    assert list(map(layers_of, libs)) == [["first"], ["Cosh_0"], NODES, NODES]
    assert unnamed.graph.node[0].name == ""


def test_the_scripts_own_instrument_sees_what_it_would_have():
    @tvm.instrument.pass_instrument
    class Log:
        def __init__(self):
            self.events = []

        def enter_pass_ctx(self):
            self.events.append("enter")

        def run_before_pass(self, module, info):
            self.events.append(str(info.name))

    def script():
        with tvm.transform.PassContext(instruments=[log := Log()]):
            return plain(from_onnx(MODEL)), log.events

    with watch_builds():
        lib, events = script()
    assert (layers_of(lib), events) == (NODES, script()[1])
    assert not len(tvm.transform.PassContext.current().instruments)
    assert not len(tvm.transform.PassContext().instruments)


def test_a_failure_of_naming_leaves_the_script_its_library_and_the_next_build_its_names(monkeypatch):
    with watch_builds():
        with monkeypatch.context() as patch:
            patch.setattr(align, "carry", lambda *_: 1 / 0)
            lib = plain(from_onnx(MODEL))
        assert "division by zero" in description_of(lib.mod).names_note
        assert layers_of(lib) == []
        assert layers_of(fused_inside(from_onnx(MODEL))) == NODES
    expected = models.reference_values(MODEL, {"x": X})[out(NODES[-1])]
    np.testing.assert_allclose(run_plain(lib, X)[0], expected, atol=1e-5)


def test_a_build_of_ours_is_found_again_and_an_unwatched_one_is_not():
    model = make_model([node("Sinh", ["x"], "curve")], {"x": (7,)}, [out("curve")])
    assert description_of(plain(from_onnx(model)).mod) is None
    graph, lib = build(model)
    assert description_of(lib.mod).to_json() == graph


def test_watching_imports_nothing_before_the_script_does(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    script = """
import sys
from debugexec._build.names.watching import description_of, watch_builds
with watch_builds():
    assert not {"tvm", "onnx", "torch"} & sys.modules.keys()
    import onnx, tvm
    from tvm.relax.frontend.onnx import from_onnx
    lib = tvm.compile(from_onnx(onnx.load(sys.argv[1])), "llvm")
print(*(site.layers[0] for site in description_of(lib.mod).functions["main"]))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert done.stdout.split() == NODES, done.stderr
