"""What is to be checked: a build, the source model that it came from, and how to build more like it."""

import json
from dataclasses import dataclass, replace
from typing import Any

from debugexec._build.importers.onnx_model import model_sha256
from debugexec._build.options import BuildOptions
from debugexec._process import progress
from debugexec._runtime import loading
from debugexec._session.model_source import ModelSource
from debugexec._session.session import Session
from debugexec._types.build_info import BuildInfo
from debugexec._types.run import Provenance
from debugexec._workflows.check.pieces import Recipe
from debugexec._workflows.check.references.framework import Framework
from debugexec._workflows.check.references.run import open_framework
from debugexec._workflows.check.source_file import find_source
from debugexec.errors import InputError


@dataclass(frozen=True)
class Subject:
    session: Session
    framework: Framework
    recipe: Recipe
    name: str

    @property
    def label(self) -> str:
        info = self.session.program.info
        assert info is not None
        target, fusion = json.loads(info.target), "fused" if info.fused else "not fused"
        processor = " ".join(filter(None, (target["kind"], target.get("mcpu") or target.get("arch"))))
        return f"{self.name} on TVM {info.tvm_version}, {processor}, {fusion}"


def open_subject(model: ModelSource, source: Any, options: BuildOptions) -> Subject:
    progress.beat("reading the model", expected_s=None)
    if not model.is_source:
        return _open_compiled(model, source, options)
    if source is not None:
        raise InputError("A source goes with a compiled model, and this model is a source itself. Leave it out.")
    framework = open_framework(model.source)
    built = replace(model, source=framework.model, options=options).compiled()  # spares reading the file again
    session = Session.open(built)
    if model.path:
        session.provenance = Provenance(str(model.path.absolute()), model_sha256(model.path), built.graph.options)
    return Subject(session, framework, Recipe(options, session.program.device, True), str(model.file or "the model"))


def _open_compiled(model: ModelSource, source: Any, given: BuildOptions) -> Subject:
    if fixed := [name for name in ("input_shapes", "target") if getattr(given, name)]:
        raise InputError(f"The model is compiled already. Leave out {' and '.join(fixed)}.")
    info = loading.describe(model.graph, model.lib)
    if not isinstance(info, BuildInfo):
        raise InputError("check needs the layer names of a build from debugexec.build. Give it the source model.")
    framework = open_framework(find_source(info, model.lib_path, source))
    session = Session.open(replace(model, graph=info))
    recorded = BuildOptions.from_record(info.options, info.target)
    known = recorded.repeatable
    options = replace(known, pipeline=given.pipeline or known.pipeline, schedule=given.schedule or known.schedule)
    if not given.fuse and options.pipeline is None:
        options = replace(options, fuse=False)
    is_exact = recorded == known or bool(given.pipeline or given.schedule)
    return Subject(
        session, framework, Recipe(options, session.program.device, is_exact), str(model.file or "the model")
    )
