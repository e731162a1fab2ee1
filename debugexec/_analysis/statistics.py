"""Averages and percentiles of raw samples."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from debugexec._types import Samples

# A percentile needs one sample beyond it, or it is only the maximum under another name.
SAMPLES_NEEDED = {"p50": 2, "p90": 10, "p99": 100}
_BATCH_SAMPLES = 1 << 16


class Distribution(NamedTuple):
    samples: int
    mean_us: float
    min_us: float
    max_us: float
    std_us: float
    p50_us: float
    p90_us: float
    p99_us: float

    @property
    def kept(self) -> int:
        """How many samples stand behind the percentiles."""
        return self.samples

    @property
    def typical_us(self) -> float:
        """A time that one slow sample cannot move: the median, or the lower of two."""
        return self.p50_us if self.kept > 2 else self.min_us

    @property
    def unsupported(self) -> list[str]:
        """The percentiles that this many samples cannot support."""
        return [name for name, needed in SAMPLES_NEEDED.items() if self.kept < needed]

    def standing_for(self, calls: int, mean_us: float) -> "Distribution":
        """These samples as a part of more calls, whose count and mean are known exactly."""
        whole = _Thinned(calls, mean_us, *self[2:])
        whole.kept = self.kept
        return whole


class _Thinned(Distribution):
    kept: int = 0


def describe(samples: Samples) -> Distribution:
    return describe_each([samples])[0]


def describe_each(series: Sequence[Samples]) -> list[Distribution]:
    """Series of one length are sorted together, in batches that stay in cache."""
    by_length = defaultdict(list)
    for position, samples in enumerate(series):
        by_length[len(samples)].append(position)
    found: dict[int, Distribution] = {}
    for length, positions in by_length.items():
        step = max(1, _BATCH_SAMPLES // length)
        for start in range(0, len(positions), step):
            batch = positions[start : start + step]
            rows = _describe_rows(np.array([series[position] for position in batch], dtype=np.float64))
            found.update((position, Distribution(length, *row)) for position, row in zip(batch, rows, strict=True))
    return [found[position] for position in range(len(series))]


def _describe_rows(rows: Samples) -> list[list[float]]:
    rows.sort(axis=1)
    last = rows.shape[1] - 1
    mean = rows.mean(axis=1)
    columns = [mean, rows[:, 0], rows[:, -1]]
    deviations = rows - mean[:, None]
    columns.append(np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / max(last, 1)))
    for fraction in (0.5, 0.9, 0.99):
        below, weight = divmod(fraction * last, 1)
        low, high = rows[:, int(below)], rows[:, min(int(below) + 1, last)]
        columns.append(low + (high - low) * weight)
    return np.array(columns).T.tolist()  # type: ignore[no-any-return]
