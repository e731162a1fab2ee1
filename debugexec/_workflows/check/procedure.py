"""One check from start to end, in this process."""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path

from debugexec._analysis.numerics.closeness import Tolerance
from debugexec._analysis.numerics.divergence import Findings
from debugexec._base.messages import listing
from debugexec._dump.reader import open_dump
from debugexec._measure import run
from debugexec._measure.plan import Selection
from debugexec._process import progress
from debugexec._workflows.check.pieces import as_array
from debugexec._workflows.check.references.framework import Operation
from debugexec._workflows.check.references.run import Reference
from debugexec._workflows.check.references.spill import Spill
from debugexec._workflows.check.rounding import Judge
from debugexec._workflows.check.search import Search
from debugexec._workflows.check.subject import Subject
from debugexec.errors import InputError


def check_subject(subject: Subject, tolerance: Tolerance, out: Path | None) -> Findings:
    """The subject's inputs are set. Its run is dumped under `out`, or where nothing is kept."""
    session, program = subject.session, subject.session.program
    with contextlib.ExitStack() as stack:
        root = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="debugexec-")))
        spill = stack.enter_context(contextlib.closing(Spill()))
        writer = session.start_run(root, Selection())
        with run.completing(writer):
            outputs = session.capture(writer, Selection()).outputs
        reference = _run_reference(subject, spill)
        progress.beat("comparing tensors", expected_s=None)
        search = Search(program, open_dump(writer.folder), reference, Judge(reference, tolerance), spill)
        search.compare(outputs)
        search.rerun_suspects()
        first = search.first_divergence(subject.recipe, out and writer.folder / "reproducer")
    notes = [program.info.names_note if program.info else None, *search.notes]
    if not first and any(output["status"] != "match" for output in search.outputs()):
        notes.append("No node is wrong on the reference's inputs: the outputs differ by rounding that has built up.")
    return Findings(
        "check",
        subject.framework.label,
        subject.label,
        list(search.nodes()),
        first,
        doubts=(reference.failure,) if reference.failure else (),
        notes=tuple(filter(None, notes)),
        model=subject.name,
        details={"outputs": search.outputs(), "dump": out and str(writer.folder)},
    )


def _run_reference(subject: Subject, spill: Spill) -> Reference:
    inputs, wanted = subject.session.inputs, subject.framework.inputs
    if missing := [name for name in wanted if name not in inputs]:
        raise InputError(f"The build has no input {listing(missing)}, so it was not made from this source model.")
    reference = Reference(subject.framework, spill)
    reference.run({name: as_array(inputs.values[inputs.position(name)]) for name in wanted}, _announced)
    return reference


def _announced(operations: list[Operation]) -> Iterable[Operation]:
    for operation in progress.tracked(operations, "running the reference", len(operations), "node"):
        progress.beat(f"running {operation.layer[:200]!r} in the reference framework", expected_s=None)
        yield operation
