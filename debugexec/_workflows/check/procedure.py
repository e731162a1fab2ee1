"""One check from start to end, in this process: open the build and its source, run both, and search."""

import contextlib
import json
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from debugexec._analysis.numerics.closeness import Tolerance
from debugexec._analysis.numerics.divergence import Findings, OutputResult
from debugexec._base import listing
from debugexec._build.importers.onnx_model import model_sha256
from debugexec._build.options import BuildOptions
from debugexec._dump.reader import open_dump
from debugexec._measure import run
from debugexec._measure.plan import Selection
from debugexec._process import progress
from debugexec._runtime import loading, tensors
from debugexec._session.model_source import ModelSource
from debugexec._session.session import Session
from debugexec._types import BuildInfo, Provenance
from debugexec._workflows.check import verdict
from debugexec._workflows.check.outputs import Outputs
from debugexec._workflows.check.pieces import Recipe, as_array
from debugexec._workflows.check.references.framework import Framework, Operation
from debugexec._workflows.check.references.run import Reference, open_framework
from debugexec._workflows.check.references.spill import Spill
from debugexec._workflows.check.rounding import Judge
from debugexec._workflows.check.search import Search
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
    framework = open_framework(model.source, options)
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
    found = find_source(info, model.lib_path, source)
    recorded = BuildOptions.from_record(info.options, info.target)
    known = recorded.repeatable
    options = replace(known, pipeline=given.pipeline or known.pipeline, schedule=given.schedule or known.schedule)
    if not given.fuse and options.pipeline is None:
        options = replace(options, fuse=False)
    framework = open_framework(found, replace(options, pipeline=options.pipeline or recorded.pipeline))
    session = Session.open(replace(model, graph=info))
    is_exact = recorded == known or bool(given.pipeline or given.schedule)
    return Subject(
        session, framework, Recipe(options, session.program.device, is_exact), str(model.file or "the model")
    )


def check_subject(subject: Subject, tolerance: Tolerance, out: Path | None) -> Findings:
    """The subject's inputs are set. Its run is dumped under `out`, or where nothing is kept."""
    with contextlib.ExitStack() as stack:
        spill = stack.enter_context(contextlib.closing(Spill()))
        # The reference goes first, as it refuses an index with which the build would crash or corrupt memory.
        reference = _run_reference(subject, spill)
        if reference.bad_index:
            unrun = (OutputResult(name, "not_compared", reason="not run") for name in subject.framework.outputs)
            first = verdict.bad_index(reference.bad_index)
            return replace(_blank_findings(subject), first_divergence=first, outputs=tuple(unrun))
        root = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="debugexec-")))
        writer = subject.session.start_run(root, Selection())
        with run.completing(writer):
            recording = subject.session.capture(writer, Selection())
        program, dump, judge = subject.session.program, open_dump(writer.folder), Judge(reference, tolerance)
        progress.beat("running the whole model in the reference framework", expected_s=None)
        outputs = Outputs(recording, reference, judge)
        progress.beat("comparing tensors", expected_s=None)
        search = Search(program, dump, reference, judge, spill)
        folder = out and writer.folder / "reproducer"
        found = verdict.first_divergence(outputs, search, reference, judge, subject.recipe, folder)
        caveats = tuple(verdict.caveats(outputs, dump, found))
    notes = [subject.framework.note, program.info.names_note if program.info else None, *outputs.notes]
    if not found and outputs.rounding_caveat():
        notes.append("A run in higher precision shows that the outputs differ by rounding that has built up.")
    return replace(
        _blank_findings(subject),
        nodes=list(search.nodes()),
        first_divergence=found,
        doubts=(reference.failure,) if reference.failure else (),
        notes=tuple(filter(None, notes)),
        outputs=outputs.results(),
        caveats=caveats,
        details={"dump": out and str(writer.folder)},
    )


def _blank_findings(subject: Subject) -> Findings:
    return Findings("check", subject.framework.label, subject.label, [], model=subject.name, details={"dump": None})


def _run_reference(subject: Subject, spill: Spill) -> Reference:
    inputs, wanted = subject.session.inputs, subject.framework.inputs
    inputs.arguments()  # refuses those that are not set
    given = {name: inputs.values[inputs.position(name)] for name in wanted if name in inputs}
    for position, value in inputs.values.items():
        if isinstance(value, tuple):
            given.update(tensors.named_leaves(inputs.specs[position].name, value))
    if missing := [name for name in wanted if name not in given]:
        raise InputError(f"The build has no input {listing(missing)}, so it was not made from this source model.")
    arrays = {name: as_array(given[name]) for name in wanted}
    subject.framework.prepare(arrays)
    reference = Reference(subject.framework, spill)
    reference.run(arrays, _announced)
    return reference


def _announced(operations: list[Operation]) -> Iterable[Operation]:
    for operation in progress.tracked(operations, "running the reference", len(operations), "node"):
        progress.beat(f"running {operation.layer[:200]!r} in the reference framework", expected_s=None)
        yield operation
