"""Lowering a Relax module with TVM's pipelines or the user's."""

from __future__ import annotations

import importlib
from typing import Any

import tvm
from tvm import relax
from tvm.relax import pipeline as stock

from debugexec._base.messages import listing
from debugexec.errors import InputError

_FUSION = ("FuseOps", "FuseTIR")


def lower(module: Any, target: Any, pipeline: Any, fuse: bool, schedule: Any) -> Any:
    """The module as code generation takes it. `schedule` is None or a callable from module to module."""
    with target:
        if pipeline is not None:
            module = _apply(_named(pipeline) if isinstance(pipeline, str) else pipeline, module, "pipeline")
            if schedule is not None:
                module = _apply(schedule, module, "schedule")
            return module if _is_lowered(module) else relax.get_pipeline("default")(module)
        module = relax.transform.DecomposeOpsForInference()(module)
        front, back = _stock_passes(target, fuse)
        module = tvm.transform.Sequential(front)(module)
        if schedule is not None:
            module = _apply(schedule, module, "schedule")
        return tvm.transform.Sequential(back)(module)


def _stock_passes(target: Any, fuse: bool) -> tuple[list[Any], list[Any]]:
    """TVM's pipeline for the target, cut where the kernels are complete and not yet scheduled."""
    lists = importlib.import_module(f"tvm.relax.backend.{_backend(target)}.pipeline")
    passes = lists.library_dispatch_passes(target) + lists.legalize_passes(target)
    cut = 1 + max(position for position, step in enumerate(passes) if step.info.name in _FUSION)
    front = passes[:cut]
    if not fuse:
        # These are the passes that plain `tvm.compile` lacks.
        left_out = (*_FUSION, "AnnotateTIROpPattern", "FoldConstant")
        front = [step for step in front if step.info.name not in left_out]
    return front, passes[cut:] + lists.dataflow_lower_passes(target) + lists.finalize_passes(target)


def _backend(target: Any) -> str:
    """TVM's own dispatch by target offers the whole pipeline, but not all of its parts."""
    if target.kind.name in ("cuda", "rocm"):
        return str(target.kind.name)
    for key, backend in (("adreno", "adreno"), ("gpu", "gpu_generic"), ("cpu", "cpu_generic")):
        if key in target.keys:
            return backend
    raise InputError(f"TVM has no default pipeline for {target.kind.name}. Pass your own as `pipeline`.")


def _named(name: str) -> Any:
    if name not in stock.PIPELINE_MAP:
        raise InputError(f"TVM has no pipeline {name!r}. It has {listing(stock.PIPELINE_MAP)}.")
    return relax.get_pipeline(name)


def _apply(transform: Any, module: Any, role: str) -> Any:
    # Python passes may assign into the module that they are given.
    result = transform(module.clone())
    if not isinstance(result, tvm.IRModule):
        raise InputError(f"The {role} must return an IRModule, and it returned {type(result).__name__}.")
    return result


def _is_lowered(module: Any) -> bool:
    """Whether VMShapeLower has run: it opens every function with the shape heap."""
    return any(
        block.bindings and block.bindings[0].var.name == "shape_heap"
        for function in module.functions.values()
        if isinstance(function, relax.Function)
        for block in function.body.blocks[:1]
    )
