"""`number` and its like, resolved once: a call's own, else those given to `create`, else the method's default."""

import numbers
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from debugexec._measure.plan import Selection, TimingPlan
from debugexec._types import Settings


class Default(int):
    """Marks a method's own default, so that it can be told from the same number given by the caller."""


class TimerArguments(NamedTuple):
    """The fields of `Settings` as a caller gave them, unchecked. None is "not given"."""

    number: int | None = None
    repeat: int | None = None
    min_repeat_ms: float | None = None
    limit_zero_time_iterations: int | None = None
    cooldown_interval_ms: float | None = None
    repeats_to_cooldown: int | None = None
    cold_cache: bool | None = None


class RunOptions(NamedTuple):
    plan: TimingPlan = TimingPlan(Settings())
    selection: Selection = Selection()
    chosen: frozenset[str] = frozenset()
    """The settings that the user gave, which a `Default` does not replace."""

    def resolve(
        self, timer: TimerArguments, timing: Any = None, tensors: str | None = None, weights: bool | None = None
    ) -> "RunOptions":
        """These options, with the arguments checked and put in."""
        given: dict[str, Any] = {name: value for name, value in timer._asdict().items() if value is not None}
        chosen = {name for name, value in given.items() if not isinstance(value, Default)}
        changes = {name: value for name, value in given.items() if name in chosen or name not in self.chosen}
        plan = TimingPlan(replace(self.plan.settings, **changes), timing or self.plan.mode)
        tensors = self.selection.tensors if tensors is None else tensors
        weights = self.selection.weights if weights is None else weights
        return RunOptions(plan, Selection(tensors, weights), self.chosen | chosen)

    def resolve_keywords(
        self, keywords: Mapping[str, Any], input_names: Container[str], default_timing: str | None
    ) -> tuple["RunOptions", dict[str, Any]]:
        """As `resolve`, and the keywords that remain. An array under the name of one of the inputs remains."""
        inputs = dict(keywords)

        def take(name: str) -> Any:
            is_plain = isinstance(inputs.get(name), (numbers.Number, np.bool_, str, type(None)))
            return inputs.pop(name, None) if is_plain or name not in input_names else None

        timer = TimerArguments(*map(take, TimerArguments._fields))
        return self.resolve(timer, take("timing") or default_timing, take("tensors"), take("weights")), inputs
