"""What a result says to people, as plain text that no format has escaped yet."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

Columns = dict[str, list[str]]
"""Each header with its cells."""
ADVICE_TITLE = "Advice, by the time at stake:"


class Table(NamedTuple):
    columns: Columns
    text_columns: Collection[str]
    """The headers of those that hold names, which are left-aligned and may be clipped."""
    title: Sequence[str] = ()
    notes: Sequence[str] = ()
    wide: bool = False
    """Whether it may be wider than a terminal."""
    spare: str | None = None
    """A column that a terminal leaves out if that saves clipping a layer's name."""
    folded: str | None = None
    """A column whose long cells a terminal continues on further lines."""

    def escaped(self, escape: Callable[[str], str]) -> Columns:
        return {header: list(map(escape, cells)) for header, cells in self.columns.items()}


class Sheet(NamedTuple):
    """The fields are in the order in which they are shown."""

    verdicts: Sequence[str] = ()
    """The lines to stress."""
    headline: Sequence[str] = ()
    facts: Sequence[Sequence[str]] = ()
    """Groups of lines, of which the first belongs with the headline."""
    tables: Sequence[Table] = ()
    advice: Sequence[str] = ()
    notes: Sequence[str] = ()


def grid(columns: Columns, text_columns: Collection[str], style: str) -> str:
    """Lays out the cells in one of tabulate's styles."""
    from tabulate import tabulate  # slow to import, and JSON and CSV never need it

    rows = list(zip(*columns.values(), strict=True))
    align = ["left" if header in text_columns else "right" for header in columns] if rows else None
    return str(tabulate(rows, list(columns), tablefmt=style, colalign=align, disable_numparse=True))
