"""`number` and its like, resolved once: a call's own, else those given to `create`, else the method's default."""

import numbers
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from debugexec._measure.plan import Selection, TimingPlan
from debugexec._types.timing import Settings

SETTING_NAMES = tuple(each.name for each in fields(Settings))
_OPTION_NAMES = frozenset({*SETTING_NAMES, "timing", "tensors", "weights"})


class Default(int):
    """Marks a method's own default, so that it can be told from the same number given by the caller."""


@dataclass(frozen=True)
class RunOptions:
    plan: TimingPlan = field(default_factory=lambda: TimingPlan(Settings()))
    selection: Selection = field(default_factory=Selection)
    chosen: frozenset[str] = frozenset()
    """The settings that the user gave, which a `Default` does not replace."""

    def resolve(
        self, *, timing: Any = None, tensors: str | None = None, weights: bool | None = None, **settings: Any
    ) -> "RunOptions":
        """With these arguments checked and put in. None changes nothing."""
        given = {name: value for name, value in settings.items() if value is not None}
        chosen = {name: value for name, value in given.items() if not isinstance(value, Default)}
        defaults = {name: value for name, value in given.items() if name not in self.chosen}
        plan = TimingPlan(replace(self.plan.settings, **defaults | chosen), timing or self.plan.mode)
        kept = self.selection
        selection = Selection(
            kept.tensors if tensors is None else tensors, kept.weights if weights is None else weights
        )
        return RunOptions(plan, selection, self.chosen.union(chosen))


def split_keywords(keywords: Mapping[str, Any], input_names: Container[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the model's inputs. A name that is both means the input, unless its value is no array."""
    options = {
        name: value
        for name, value in keywords.items()
        if name in _OPTION_NAMES
        and (name not in input_names or value is None or isinstance(value, (numbers.Number, np.bool_, str)))
    }
    return options, {name: value for name, value in keywords.items() if name not in options}
