"""The columns that several results' tables share, each made from the rows' records."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from debugexec._analysis.statistics import SAMPLES_NEEDED
from debugexec._base.units import figure

Rows = Sequence[Mapping[str, Any]]


def column(rows: Rows, key: str, show: Callable[..., str] = str) -> list[str]:
    return ["-" if row.get(key) is None else show(row[key]) for row in rows]


def time_column(rows: Rows, name: str, scale: float) -> list[str]:
    """The field `{name}_us` over `scale`, with a star on a percentile that has too few samples."""
    cells = column(rows, f"{name}_us", lambda value: figure(value / scale))
    return [
        cell + "*" * (name in row.get("unsupported_percentiles", ())) for cell, row in zip(cells, rows, strict=True)
    ]


def samples_needed(rows: Rows) -> str:
    """What the starred percentiles need, as in "p99 needs 100"; empty if none is starred."""
    starred = {name for row in rows for name in row.get("unsupported_percentiles", ())}
    return ", ".join(f"{name} needs {needed}" for name, needed in SAMPLES_NEEDED.items() if name in starred)


def layer_column(rows: Rows) -> list[str]:
    """Each node's main layer, and how many others were fused with it."""
    return [(row["main_layer"] or "?") + (f" +{len(row['layers']) - 1}" if row["layers"][1:] else "") for row in rows]
