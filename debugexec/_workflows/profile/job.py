"""Profiling a model file in a supervised child process."""

from dataclasses import replace
from pathlib import Path

from debugexec._base import checked_number
from debugexec._build.failures.failure import place_under
from debugexec._process import environment, termination
from debugexec._workflows.profile import farm
from debugexec._workflows.profile.farm_worker import ProfileJob
from debugexec.errors import InputError


def profile(job: ProfileJob, jobs: int, timeout: float | None) -> Path:
    """The new run's folder. `jobs` is how many of a tracker's devices share the timing."""
    checked_number("--jobs", jobs, 1, farm.MAX_JOBS, whole=True)
    if jobs > 1 and not (job.remote and job.remote.tracker):
        raise InputError("--jobs spreads the timing over a tracker's devices. Add --tracker HOST:PORT --key KEY.")
    job.plan.mode_on(is_local_cpu=job.remote is None)
    job.model.check()
    place = place_under(job.root)
    if job.remote is None:
        return job.model.supervise(_profile_here, job, place=place, timeout=timeout)
    with termination.scratch_folder() as folder, environment.variable_set("TMPDIR", str(folder)):
        model = job.model.for_other_processes(folder, timeout, place)  # built once, and before any device is held
        return farm.profile(replace(job, model=model), jobs, timeout)


def _profile_here(job: ProfileJob) -> Path:
    return job.open().profile(job.root, job.selection, job.plan)
