"""Profiling a model file in a supervised child process."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from debugexec._measure.plan import Selection, TimingPlan
from debugexec._process.supervisor import supervise
from debugexec._runtime.remote.connection import RemoteSpec
from debugexec._session.model_source import ModelSource
from debugexec._workflows.profile import farm
from debugexec._workflows.profile.farm_worker import Assignment
from debugexec.errors import InputError


@dataclass(frozen=True)
class ProfileJob:
    model: ModelSource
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
        self.plan.mode_on(is_local_cpu=self.remote is None)


def profile(job: ProfileJob, timeout: float | None) -> Path:
    """The new run's folder."""
    job.model.check()
    if job.remote:
        return _profile_remotely(job, job.remote, timeout)
    return supervise(_profile_here, job, timeout=timeout, needs_torch=job.model.needs_torch)


def _profile_remotely(job: ProfileJob, remote: RemoteSpec, timeout: float | None) -> Path:
    with tempfile.TemporaryDirectory(prefix="debugexec-") as folder:
        model = job.model.for_other_processes(Path(folder), timeout)  # built once, and before any device is held
        return farm.profile(Assignment(remote, model, job.inputs, job.root, job.selection, job.plan), job.jobs, timeout)


def _profile_here(job: ProfileJob) -> Path:
    from debugexec._session.session import Session

    session = Session.open(job.model)
    session.read_inputs(job.inputs, job.model.options.input_shapes)
    return session.profile(job.root, job.selection, job.plan)
