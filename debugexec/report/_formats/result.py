"""What every result can be written as.

To add a format, write its renderer beside this file, give `Result` a method that calls it, and name that in `FORMATS`.
"""

from abc import ABC, abstractmethod
from typing import Any

from debugexec._base import format_document
from debugexec.report._formats import markdown, notebook, terminal
from debugexec.report._formats.sheet import Sheet

FORMATS = {
    "table": (),
    "json": (".json",),
    "csv": (".csv",),
    "markdown": (".md",),
    "html": (".html", ".htm"),
    "trace": (),
}
"""Each format with the file suffixes that imply it. A result offers those for which it has a method of that name."""


class Result(ABC):
    @abstractmethod
    def _sheet(self, wide: bool = False) -> Sheet: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `json()` encodes."""

    @abstractmethod
    def html(self) -> str:
        """One page that works offline."""

    def table(self, *, wide: bool = False) -> str:
        """Text for a terminal. `wide` shows more of the result and clips no name."""
        return terminal.render(self._sheet(wide))

    def json(self) -> str:
        return format_document(self.to_dict())

    def markdown(self) -> str:
        return markdown.render(self._sheet())

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return notebook.render(self._sheet())
