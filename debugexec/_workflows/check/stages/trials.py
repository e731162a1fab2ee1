"""Finishing and running a snapshot, and telling whether its values are right."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from debugexec._analysis.numerics import closeness
from debugexec._base import Array
from debugexec._build.foreign import Executable, Target
from debugexec._process.forking import ForkFailed, forked
from debugexec._workflows.check.stages import repeat
from debugexec._workflows.check.stages.snapshots import Snapshot
from debugexec._workflows.check.stages.subject import Subject

T = TypeVar("T")
TargetConfig = dict[str, Any]


class Outcome(NamedTuple):
    is_right: bool
    results: list[Array]


class Trials:
    """Each trial has a process of its own, as a miscompiled kernel may crash. One that cannot be made gives None."""

    def __init__(
        self,
        subject: Subject,
        entry: str,
        target: Target,
        is_right: Callable[[list[Array] | None], bool],
        limit_s: float,
    ) -> None:
        self.subject, self.entry = subject, entry
        self.target: TargetConfig = {name: _plain_value(value) for name, value in target.export().items()}
        self.plain_target = {name: value for name, value in self.target.items() if not name.startswith("fast-math")}
        if self.target["kind"] == "llvm":
            self.plain_target["opt-level"] = 0
        self._is_right = is_right
        self._limit_s = limit_s

    def of_snapshot(self, snapshot: Snapshot, target: TargetConfig | None = None) -> Outcome | None:
        return self.of_build(lambda: repeat.finish(snapshot.module, snapshot.kernels, target or self.plain_target))

    def of_build(self, build: Callable[[], Executable]) -> Outcome | None:
        return self.of(lambda: in_new_thread(lambda: repeat.run(build(), self.subject.inputs, self.entry)))

    def of(self, compute: Callable[[], list[Array]]) -> Outcome | None:
        try:
            results = forked(lambda _: compute(), self._limit_s)
        except ForkFailed:
            self._is_right(None)  # a sign of life
            return None
        return Outcome(self._is_right(results), results)

    def are_alike(self, one: Outcome, other: Outcome) -> bool:
        if not len(one.results) == len(other.results) == self.subject.output_count:
            return len(one.results) == len(other.results)
        return all(
            closeness.measure(one.results[each.position], other.results[each.position], each.limits).agrees
            for each in self.subject.wanted
        )

    def options_at_fault(self, last: Snapshot) -> TargetConfig | None:
        """The fewest of the target's options with which LLVM gets these right kernels wrong."""
        flags = [name for name, value in self.target.items() if name.startswith("fast-math") and value]
        if "fast-math" in flags:
            flags = [f"fast-math-{name}" for name in ("nnan", "ninf", "reassoc", "nsz", "arcp", "contract")]
        optimising = {name: value for name, value in self.target.items() if not name.startswith("fast-math")}

        def is_wrong(options: TargetConfig) -> bool:
            outcome = self.of_snapshot(last, optimising | options)
            return outcome is not None and not outcome.is_right

        if is_wrong({}):
            return {"opt-level": self.target.get("opt-level", 3)}
        kept = flags
        for flag in flags:
            rest = [each for each in kept if each != flag]
            if rest and is_wrong(dict.fromkeys(rest, True)):
                kept = rest
        given = {name: True for name, value in self.target.items() if name.startswith("fast-math") and value}
        return dict.fromkeys(kept, True) if kept != flags else given if given and is_wrong(given) else None


def in_new_thread(work: Callable[[], T]) -> T:
    """TVM keeps a pool of workers for each thread, and those of this thread did not survive the fork."""
    return ThreadPoolExecutor(1).submit(work).result()


def _plain_value(value: object) -> object:
    """As JSON holds it."""
    if hasattr(value, "items"):
        return {str(name): _plain_value(each) for name, each in value.items()}
    if isinstance(value, str):
        return str(value)
    return [_plain_value(each) for each in value] if hasattr(value, "__iter__") else value
