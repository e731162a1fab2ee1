"""The page of check shows what the stage at fault did to the IR."""

import numpy as np
from support import pages, planted
from support.onnx_models import make_model, node, out

import debugexec


def test_the_lines_that_a_pass_added_are_marked(show):
    model = make_model([node("Tanh", ["x"], "act")], {"x": ("float32", (4,))}, [out("act")])
    pipeline = planted.in_operator("tanh", planted.offset(0.5))
    tab = show(debugexec.check(model, {"x": np.ones(4, "float32")}, pipeline=pipeline).html())
    assert "Your own pass 'pipeline'" in tab.inner_text("#stage")
    assert any("R.const(0.5" in line for line in tab.locator("#stage .added").all_inner_texts())
    assert not any("R.const(0.5" in line for line in tab.locator("#stage .removed").all_inner_texts())
    assert not pages.overflows(tab)
