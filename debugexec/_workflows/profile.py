"""Profiling a model file in a supervised child process."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from debugexec._capture import model_file
from debugexec._capture.model_file import ModelFile
from debugexec._capture.plan import Selection, TimingPlan
from debugexec._capture.supervisor import supervise
from debugexec._model.run import Provenance

if TYPE_CHECKING:
    from debugexec._runtime.program import Program


@dataclass(frozen=True)
class ProfileJob:
    model: ModelFile
    inputs: tuple[str, ...]
    root: Path
    selection: Selection
    plan: TimingPlan


def profile(job: ProfileJob, timeout: float | None) -> Path:
    """The new run's folder."""
    job.model.check()
    return supervise(_profile_here, job, timeout=timeout, needs_torch=job.model.needs_torch)


def _profile_here(job: ProfileJob) -> Path:
    program = model_file.open_model(job.model)
    generated = model_file.feed(program, job.model, job.inputs)
    return profile_program(program, job.root, job.selection, job.plan, job.model.provenance(generated))


def profile_program(
    program: "Program", root: Path, selection: Selection, plan: TimingPlan, provenance: Provenance
) -> Path:
    from debugexec._capture import run

    plan.mode_on(program)
    writer = run.start(program, root, selection, provenance)
    with run.completing(writer):
        run.time_recording(program, run.capture(program, writer, selection), writer, plan)
    return writer.folder
