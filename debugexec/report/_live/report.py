"""The `Report` on a live run."""

from pathlib import Path
from typing import Any

from debugexec.report import _spans
from debugexec.report._formats import markdown, notebook
from debugexec.report._formats.sheet import Sheet
from debugexec.report._live import prose
from debugexec.report._live.document import document
from debugexec.report._live.subject import Subject
from debugexec.report._live.trace import trace
from debugexec.report._profile.report import DEFAULT_ROWS, Report
from debugexec.report._profile.table import rows_table
from debugexec.report._profile.view import View


class LiveReport(Report):
    """Its rows, `dump`, `total_us` and `end_to_end_us` are those of the chosen route."""

    def __init__(self, folder: Path, entry: str | None, view: View) -> None:
        self._subject = Subject(folder, entry)
        super().__init__(self._subject.summary, view)

    def to_dict(self) -> dict[str, Any]:
        return document(self._subject, self._view)

    def markdown(self) -> str:
        return markdown.render(self._sheet(True, None))

    def html(self) -> str:
        from debugexec.report._live.page import live_page  # a table should not wait for this import

        return live_page(self._subject)

    def trace(self) -> str:
        return trace(self._subject)

    def _sheet(self, wide: bool = False, default_top: int | None = DEFAULT_ROWS) -> Sheet:
        rows = rows_table(self._summary, self._view, wide, default_top) if self._summary.rows else None
        return prose.sheet(self._subject, wide, rows, *_spans.saved_tables(self._summary.spans, wide))

    def _repr_html_(self) -> str:
        return notebook.render(self._sheet(True)._replace(advice=()))
