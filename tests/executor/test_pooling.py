"""Runs of real libraries are pooled only if their kernels are the same."""

import numpy as np
import pytest
from support import onnx_models

import debugexec
from debugexec import graph_executor, report
from debugexec.errors import DumpError


@pytest.mark.parametrize("form", ["in memory", "a file"])
def test_two_builds_with_the_same_kernel_names_are_not_pooled(tmp_path, form):
    def built(schedule):
        lib = debugexec.build(onnx_models.mlp(layers=1), schedule=schedule)[1]
        if form == "a file":
            lib.export_library(str(tmp_path / "model.so"))
            lib = tmp_path / "model.so"
        return lib

    def run(lib):
        module = graph_executor.create(None, lib, dump_root=tmp_path / "dumps", number=2, min_repeat_ms=0)
        shapes, _ = module.get_input_info()
        module.profile(**{name: np.ones(shape, "float32") for name, shape in shapes.items()})

    plain = built(None)
    run(plain)
    run(plain if form == "a file" else built(None))
    assert report.summarize(tmp_path / "dumps", all_runs=True).to_dict()["runs"] == 2
    run(built("reorder"))
    with pytest.raises(DumpError, match="differ in .*library"):
        report.summarize(tmp_path / "dumps", all_runs=True)
