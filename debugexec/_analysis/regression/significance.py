"""Whether B is slower than A. Each process counts as one sample, as its calls are not independent."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from debugexec._types import Samples

Verdict = Literal["slower", "faster", "not slower", "inconclusive"]

ALPHA = 0.05
CONFIDENCE = 0.95
# No clock resolves less, and a logarithm needs more than 0.
_SHORTEST_US = 1e-3
# More pairs are spent only on what is at least this likely to be past the minimum effect.
_SUSPECT_P = 0.2


@dataclass(frozen=True)
class Criteria:
    min_effect: float = 0.05
    min_effect_us: float = 1.0
    looks: tuple[int, ...] = (10, 20, 30)
    """The numbers of pairs at which the evidence may be judged."""

    @property
    def alpha(self) -> float:
        """Each look is one more chance of a false alarm, so they share the allowance."""
        return ALPHA / len(self.looks)


class Estimate(NamedTuple):
    a_us: float
    """The geometric mean over processes of each one's median."""
    b_us: float
    ratio: float
    low: float
    high: float
    threshold: float
    """The ratio that it must be shown to exceed."""
    p_value: float
    """For "B ÷ A is at most the threshold", after Holm's correction."""
    verdict: Verdict
    suspect: bool
    """Not settled, and more pairs might show it to be slower."""


def t_tail(t: float, freedom: int) -> float:
    """P(T > t) for Student's distribution, from the finite series that whole degrees of freedom have."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, total, squared = math.cos(angle) if odd else 1.0, 0.0, math.cos(angle) ** 2
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= squared * (power + 1) / (power + 2)
    inside = math.sin(angle) * total
    return min(1.0, max(0.0, (1 - ((angle + inside) * 2 / math.pi if odd else inside)) / 2))


@functools.cache
def t_quantile(probability: float, freedom: int) -> float:
    low, high = -1e6, 1e6
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, freedom) > 1 - probability else (low, middle)
    return low


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that rejecting those below α errs anywhere with probability at most α."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in adjusted]


def judge(a_us: Samples, b_us: Samples, criteria: Criteria) -> list[Estimate]:
    """Each array has a row a pair and a column a thing compared, and holds one process's medians."""
    logs_a, logs_b = (np.log(np.maximum(times, _SHORTEST_US)) for times in (a_us, b_us))
    pairs, differences = len(logs_a), logs_b - logs_a
    mean = differences.mean(axis=0)
    error = np.maximum(differences.std(axis=0, ddof=1) / math.sqrt(pairs), 1e-12)
    typical_a, typical_b = np.exp(logs_a.mean(axis=0)), np.exp(logs_b.mean(axis=0))
    up, down = (
        np.log1p(np.maximum(criteria.min_effect, criteria.min_effect_us / base)) for base in (typical_a, typical_b)
    )
    raw = [t_tail(t, pairs - 1) for t in (mean - up) / error]
    slower, faster = holm(raw), holm([t_tail(t, pairs - 1) for t in (-mean - down) / error])
    margin = t_quantile((1 + CONFIDENCE) / 2, pairs - 1) * error
    estimates = []
    for i in range(len(mean)):
        verdict: Verdict = "inconclusive"
        if slower[i] <= criteria.alpha:
            verdict = "slower"
        elif faster[i] <= criteria.alpha:
            verdict = "faster"
        elif mean[i] + margin[i] <= up[i]:
            verdict = "not slower"
        ratio, low, high, threshold = map(math.exp, (mean[i], mean[i] - margin[i], mean[i] + margin[i], up[i]))
        suspect = verdict == "inconclusive" and raw[i] < _SUSPECT_P
        times = float(typical_a[i]), float(typical_b[i])
        estimates.append(Estimate(*times, ratio, low, high, threshold, slower[i], verdict, suspect))
    return estimates


def needs_more_pairs(estimates: Sequence[Estimate]) -> bool:
    return any(each.suspect for each in estimates) and not any(each.verdict == "slower" for each in estimates)
