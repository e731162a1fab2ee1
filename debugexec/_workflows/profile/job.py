"""Profiling a model file in a supervised child process."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from debugexec._measure.plan import Selection, TimingPlan
from debugexec._process.supervisor import supervise
from debugexec._runtime.remote.connection import RemoteSpec
from debugexec._session import model_source
from debugexec._session.model_source import ModelFile
from debugexec._types.run import Provenance
from debugexec._workflows.profile import farm
from debugexec._workflows.profile.farm_worker import Assignment
from debugexec.errors import InputError

if TYPE_CHECKING:
    from debugexec._runtime.program import Program


@dataclass(frozen=True)
class ProfileJob:
    model: ModelFile
    inputs: tuple[str, ...]
    root: Path
    selection: Selection
    plan: TimingPlan
    remote: RemoteSpec | None = None
    jobs: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.jobs <= farm.MAX_JOBS:
            raise InputError(f"--jobs must be from 1 to {farm.MAX_JOBS}, not {self.jobs}.")
        if self.jobs > 1 and not (self.remote and self.remote.tracker):
            raise InputError("--jobs spreads the timing over a tracker's devices. Add --tracker HOST:PORT --key KEY.")
        if self.remote and self.plan.mode == "graph":
            raise InputError("Graph timing reads the host's clock, so it needs a local CPU. Use isolated timing.")


def profile(job: ProfileJob, timeout: float | None) -> Path:
    """The new run's folder."""
    job.model.check()
    if job.remote:
        return _profile_remotely(job, job.remote, timeout)
    return supervise(_profile_here, job, timeout=timeout, needs_torch=job.model.needs_torch)


def _profile_remotely(job: ProfileJob, remote: RemoteSpec, timeout: float | None) -> Path:
    model = job.model
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder:
        if model.is_source:  # once for all devices, and before any is held
            compiled = supervise(model.compiled_files, Path(folder), timeout=timeout, needs_torch=model.needs_torch)
        else:
            compiled = model.compiled()
        assignment = Assignment(remote, model, compiled, job.inputs, job.root, job.selection, job.plan)
        return farm.profile(assignment, job.jobs, timeout)


def _profile_here(job: ProfileJob) -> Path:
    program = model_source.open_model(job.model)
    generated = model_source.feed(program, job.model, job.inputs)
    return profile_program(program, job.root, job.selection, job.plan, job.model.provenance(generated))


def profile_program(
    program: "Program", root: Path, selection: Selection, plan: TimingPlan, provenance: Provenance
) -> Path:
    from debugexec._measure import run

    plan.mode_on(program)
    writer = run.start(program, root, selection, provenance)
    with run.completing(writer):
        run.time_recording(program, run.capture(program, writer, selection), writer, plan)
    return writer.folder
