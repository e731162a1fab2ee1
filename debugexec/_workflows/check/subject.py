"""What is to be checked: a build, the source model that it came from, and how to build more like it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from debugexec._build.build import build, model_path
from debugexec._build.importers.onnx_model import model_sha256
from debugexec._build.options import BuildOptions
from debugexec._process import logs, progress, supervisor
from debugexec._runtime import devices, loading
from debugexec._runtime.program import Program
from debugexec._types.build_info import BuildInfo
from debugexec._types.run import Provenance
from debugexec._workflows.check.pieces import Recipe
from debugexec._workflows.check.references.framework import Framework
from debugexec._workflows.check.references.run import open_framework
from debugexec._workflows.check.source_file import find_source, is_library
from debugexec.errors import InputError


@dataclass(frozen=True)
class Subject:
    program: Program
    framework: Framework
    recipe: Recipe
    provenance: Provenance
    label: str


def open_subject(model: Any, source: Any, options: dict[str, Any], device: Any) -> Subject:
    """`options` are those for `build` that were given."""
    progress.beat("reading the model", expected_s=None)
    if is_library(model):
        return _open_compiled(None, Path(model), source, options, device)
    if isinstance(model, tuple) and len(model) == 2:
        return _open_compiled(*model, source, options, device)
    if source is not None:
        raise InputError("A source goes with a compiled model, and this model is a source itself. Leave it out.")
    framework, path = open_framework(model), model_path(model)
    label = os.fspath(model) if path else "the model"
    progress.beat(f"compiling {label}", expected_s=None)
    with progress.working(f"compiling {label}"), logs.quiet():
        graph, lib = build(framework.model, **options)
    info = _description(graph, lib)
    program = _load(info, lib, device)
    provenance = Provenance(str(path), model_sha256(path), info.options) if path else Provenance()
    return Subject(
        program, framework, Recipe(BuildOptions.of(**options), program.device, True), provenance, _label(label, info)
    )


def _open_compiled(graph: Any, lib: Any, source: Any, options: dict[str, Any], device: Any) -> Subject:
    if fixed := sorted(options.keys() - {"pipeline", "schedule", "fuse"}):
        raise InputError(f"The model is compiled already. Leave out {' and '.join(fixed)}.")
    info, path = _description(graph, lib), lib if isinstance(lib, Path) else None
    framework = open_framework(find_source(info, path, source))
    program = _load(info, lib, device)
    recorded = BuildOptions.from_record(info.options, info.target)
    repeated = BuildOptions.of(**{**vars(recorded.repeatable), **options})
    recipe = Recipe(repeated, program.device, recorded == recorded.repeatable or bool(options))
    provenance = Provenance(str(path.absolute()), info.library_sha256, {}) if path else Provenance()
    return Subject(program, framework, recipe, provenance, _label(str(path or "the model"), info))


def _description(graph: Any, lib: Any) -> BuildInfo:
    info = loading.describe(graph, lib)
    if not isinstance(info, BuildInfo):
        raise InputError("check needs the layer names of a build from debugexec.build. Give it the source model.")
    return info


def _load(info: BuildInfo, lib: Any, device: Any) -> Program:
    progress.beat(supervisor.LOADING, expected_s=None)
    if device is None or isinstance(device, str):
        device = devices.choose(device, info.target)
    program = loading.load_program(info, lib, device)
    progress.beat("reading the inputs", expected_s=None)
    return program


def _label(model: str, info: BuildInfo) -> str:
    target = json.loads(info.target)
    name = " ".join(filter(None, (target["kind"], target.get("mcpu") or target.get("arch"))))
    return f"{model} on TVM {info.tvm_version}, {name}, {'fused' if info.fused else 'not fused'}"
