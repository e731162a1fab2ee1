"""Compiling a model into a stock executable and a description of it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from debugexec._base.messages import cause
from debugexec._build.importers.onnx_model import import_onnx, model_sha256
from debugexec._build.importers.source import Imported
from debugexec._build.importers.torch_program import import_program
from debugexec._build.options import BuildOptions, OwnPass
from debugexec._build.shapes import Shape
from debugexec._build.targets import parse_target
from debugexec._process import logs
from debugexec._types.build_info import BuildInfo, fingerprint
from debugexec.errors import DebugExecError, InputError


def build(
    model: Any,
    target: Any = "llvm",
    *,
    input_shapes: Mapping[str, Sequence[int | str] | str] | None = None,
    pipeline: Any = None,
    fuse: bool = True,
    schedule: Any = None,
) -> tuple[str, Any]:
    """Compiles a model, and returns `(graph, lib)`: JSON text that describes it, and a stock TVM executable.

    Args:
        model: An ONNX file or ModelProto, a `.pt2` file or ExportedProgram, or a Relax IRModule.
        target: A TVM target, its JSON or dict, a string such as "llvm -mcpu=skylake", or "native".
        input_shapes: Shapes by input name. A string dimension is symbolic.
        pipeline: A pass, a function from module to module or a name, to use in place of TVM's pipeline.
        fuse: False compiles each operator to a kernel of its own.
        schedule: "reorder", "parallel", or a pass to run on the fused module.
    """
    options = BuildOptions.of(target=target, input_shapes=input_shapes, pipeline=pipeline, fuse=fuse, schedule=schedule)
    info, lib = compile_model(model, options)
    return info.to_json(), lib


def compile_model(model: Any, options: BuildOptions) -> tuple[BuildInfo, Any]:
    tvm = require_current_tvm()
    from debugexec._build import pipelines, schedules, signature
    from debugexec._build.costs import kernels
    from debugexec._build.names.tracker import NameTracker

    target = parse_target("llvm" if options.target is None else options.target)
    pipeline, schedule = (
        each.transform if isinstance(each, OwnPass) else each for each in (options.pipeline, options.schedule)
    )
    if isinstance(schedule, str) and "cpu" not in target.keys:
        raise InputError(f"The schedule {schedule!r} is for CPUs. Leave it out for {target.kind.name}.")
    path = model_path(model)
    imported = _import(path or model, options.input_shapes)
    names = NameTracker(imported)
    try:
        with names.watching(), logs.quiet():
            lowered = pipelines.lower(
                names.module, target, pipeline, options.fuse, schedule if callable(schedule) else None
            )
        if isinstance(schedule, str):
            lowered = schedules.schedule_module(lowered, target, parallel=schedule == "parallel")
        lib = tvm.relax.build(lowered, target, relax_pipeline=None)
    except DebugExecError:
        raise
    except Exception as error:
        raise InputError(f"TVM cannot compile the model for {target.kind.name}: {cause(error)}") from error
    functions = names.sites(lowered)
    described = kernels.describe_kernels(lowered)
    info = BuildInfo(
        fingerprint=fingerprint(lib.as_text()),
        tvm_version=tvm.__version__,
        target=str(target),
        inputs=signature.describe_inputs(imported.module, imported.source_names),
        functions=functions,
        kernels=described,
        fused=names.saw_fusion or any(name.startswith("fused_") for name in described),
        names_note=names.note,
        source=str(path) if path else None,
        source_sha256=model_sha256(path) if path else None,
        options=options.record(str(target)),
    )
    return info, lib


def require_current_tvm(feature: str = "debugexec.build") -> Any:
    try:
        import tvm
    except ImportError as error:
        raise InputError(f"Building needs TVM ({cause(error)}). Run: pip install apache-tvm") from None
    if not hasattr(tvm, "tirx") or not hasattr(tvm.relax, "TensorType"):
        raise InputError(
            f"{feature} needs TVM 0.26 or later, and this is {tvm.__version__}. Compile a model "
            "with this TVM's own tools, and pass the result to graph_executor.create or `debugexec profile`."
        )
    return tvm


def model_path(model: Any) -> Path | None:
    if not isinstance(model, (str, os.PathLike)):
        return None
    path = Path(model).absolute()
    if not path.is_file():
        raise InputError(f"There is no model file {os.fspath(model)!r}.")
    if path.suffix.lower() in (".pt", ".pth", ".so", ".tar", ".json", ".safetensors", ".tflite"):
        raise InputError(f"Cannot build {os.fspath(model)!r}. Give an ONNX file, or a .pt2 from torch.export.")
    return path


def source_kind(model: Any) -> str | None:
    """Which importer takes the model: "onnx", "torch" or "relax". It imports none of them."""
    if isinstance(model, (str, os.PathLike)):
        return "torch" if Path(model).suffix.lower() == ".pt2" else "onnx"
    kinds = {"ModelProto": "onnx", "ExportedProgram": "torch", "IRModule": "relax"}
    return next((kinds[base.__name__] for base in type(model).__mro__ if base.__name__ in kinds), None)


def _import(model: Any, shapes: Mapping[str, Shape]) -> Imported:
    from debugexec._build import signature

    kind = source_kind(model)
    if kind == "onnx":
        return import_onnx(model, shapes)
    if kind is None:
        raise InputError(
            f"Cannot build a {type(model).__name__}. Give an ONNX file or ModelProto, a .pt2 file or the "
            "result of torch.export.export, or a Relax IRModule."
        )
    imported = import_program(model) if kind == "torch" else Imported(model.clone())
    if not signature.entry_functions(imported.module):
        raise InputError("The module has no public Relax function to run.")
    return dataclasses.replace(imported, module=signature.bind_shapes(imported.module, shapes))
