"""Many operators in one child process, which is started again when one of them takes it down."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, Any

from debugexec._process import progress
from debugexec._process.supervisor import supervise
from debugexec._runtime.remote import connection
from debugexec._runtime.remote.connection import RemoteSpec
from debugexec.errors import DebugExecError, DeviceError, InputError, KernelError
from debugexec.opperf import _results
from debugexec.opperf._results import Method, Result

if TYPE_CHECKING:
    from debugexec.opperf._bench import Bench


@dataclass(frozen=True)
class Case:
    op: str
    """A name, or "FILE.py:NAME"."""
    category: str | None
    inputs: Mapping[str, Any]

    def failed(self, error: BaseException) -> Result:
        return replace(Result.start(self.op.rpartition(":")[2], self.category, self.inputs), error=str(error))


@dataclass(frozen=True)
class Setup:
    method: Method
    device: str | None = None
    target: str | None = None
    schedule: str | None = None
    remote: RemoteSpec | None = None


@dataclass
class Suite:
    """Holds what has been measured, however `run` ends."""

    cases: Sequence[Case]
    setup: Setup
    conditions: dict[str, Any] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    errors: list[DebugExecError] = field(default_factory=list)

    def run(self, timeout: float | None) -> None:
        while len(self.results) < len(self.cases):
            with tempfile.TemporaryFile() as log:
                death = None
                try:
                    job = self.cases, len(self.results), self.setup, log.fileno()
                    supervise(_run_here, *job, timeout=timeout, shared=[log.fileno()])
                except (KernelError, DeviceError) as error:
                    death = error
                finally:
                    has_started = self._collect(log)
            if death and not has_started:  # no operator is to blame
                raise death
            if death and len(self.results) < len(self.cases):
                self._add(death)

    def document(self) -> dict[str, Any]:
        return _results.document(self.conditions, self.results, complete=len(self.results) == len(self.cases))

    def _collect(self, log: IO[bytes]) -> bool:
        entries = _entries(log)
        conditions = next(entries, None)
        self.conditions = self.conditions or conditions or {}
        for outcome in entries:
            self._add(outcome)
        return conditions is not None

    def _add(self, outcome: Result | DebugExecError) -> None:
        if isinstance(outcome, DebugExecError):
            self.errors.append(outcome)
            outcome = self.cases[len(self.results)].failed(outcome)
        self.results.append(outcome)


def _entries(log: IO[bytes]) -> Iterator[Any]:
    log.seek(0)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the last may be cut short
        while True:
            yield pickle.load(log)


def _run_here(cases: Sequence[Case], start: int, setup: Setup, descriptor: int) -> None:
    """Logs the conditions, and then an outcome for each case."""
    with os.fdopen(descriptor, "wb", buffering=0) as log, connection.reporting_loss():
        bench = _bench(setup)
        log.write(pickle.dumps(bench.conditions))
        with progress.bar("opperf", len(cases), "op", initial=start) as bar:
            for case in cases[start:]:
                bar.set_postfix_str(case.op, refresh=False)
                log.write(pickle.dumps(_outcome(bench, case)))
                bar.update()


def _bench(setup: Setup) -> "Bench":
    from debugexec._build.build import require_current_tvm

    require_current_tvm()
    from debugexec.opperf import _placement
    from debugexec.opperf._bench import Bench

    session = None
    if setup.remote:
        progress.beat("connecting", expected_s=None)
        session = connection.connect(setup.remote)
        progress.note_remote()
    device, target = _placement.choose(setup.device, setup.target, session)
    return Bench(device, setup.method, target=target, schedule=setup.schedule)


def _outcome(bench: "Bench", case: Case) -> Result | DebugExecError:
    """A lost device is raised: it takes a new connection."""
    from debugexec.opperf._modules import lookup as _operators

    try:
        progress.beat("loading the operator")
        operator = _operators.from_file(case.op) if ":" in case.op else _operators.resolve(case.op)
        return bench.measure(operator, case.inputs)
    except (InputError, KernelError) as error:
        return error
