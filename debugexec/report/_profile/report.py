"""The public face of a report."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from debugexec._analysis.profile.merge import merge_runs
from debugexec._analysis.profile.summary import Summary
from debugexec._base.messages import counted, warn
from debugexec._dump.dump import Dump, contents
from debugexec._dump.reader import DumpSource, as_dump, find_runs, open_dump
from debugexec.errors import DumpError, InputError
from debugexec.report import _data, _prose, _table, _text
from debugexec.report._view import View, records


class Report:
    """Made by `summarize`. Each format method returns text."""

    def __init__(self, summary: Summary, view: View) -> None:
        self._summary = summary
        self._view = view

    @property
    def dump(self) -> Dump:
        return self._summary.dump

    @property
    def total_us(self) -> float:
        """The sum of the nodes' means."""
        return self._summary.total_us

    @property
    def end_to_end_us(self) -> float | None:
        whole = self._summary.end_to_end
        return whole.mean_us if whole else None

    def records(self) -> list[dict[str, Any]]:
        """One dict a row, as `pandas.DataFrame` takes them."""
        return records(self._summary, self._view)[0]

    def to_dict(self) -> dict[str, Any]:
        """What `json()` encodes."""
        return _data.document(self._summary, self._view)

    def table(self, *, wide: bool = False) -> str:
        """`wide` adds every column and clips no name."""
        return _table.terminal(self._summary, self._view, wide)

    def json(self) -> str:
        return _text.json_text(self.to_dict())

    def csv(self) -> str:
        return _data.csv(self._summary, self._view)

    def markdown(self) -> str:
        return _table.markdown(self._summary, self._view)

    def html(self) -> str:
        """One page that works offline."""
        from debugexec.report._html import profile_page

        return profile_page(self._summary)

    def trace(self) -> str:
        """Chrome trace JSON, for Perfetto."""
        from debugexec.report._trace import trace

        return trace(self._summary)

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Report of {self.dump!r}>"

    def _repr_html_(self) -> str:
        view = replace(self._view, top=self._view.top or _table.DEFAULT_ROWS)
        table, notes = _table.grid(self._summary, view, "html", wide=True)
        above = _prose.alarms(self._summary) + _prose.headline(self._summary)
        below = notes + _prose.footnotes(self._summary)
        return f"<p>{'<br>'.join(map(escape, above))}</p>{table}<p>{'<br>'.join(map(escape, below))}</p>"


def summarize(
    dump: DumpSource | Sequence[DumpSource],
    *,
    by: str = "node",
    sort: str | None = None,
    top: int | None = None,
    fold: bool = False,
    all_runs: bool = False,
) -> Report:
    """A report on a dump. Several dumps, or `all_runs` under one root, have their samples pooled."""
    view = View(by, sort, top, fold)
    sources = [dump] if isinstance(dump, str) or not isinstance(dump, Sequence) else list(dump)
    if not sources:
        raise InputError("There is no dump to report on. Give at least one.")
    dumps = [run for source in sources for run in (_finished_runs(source) if all_runs else [as_dump(source)])]
    dumps = list({run.path.resolve(): run for run in dumps}.values())  # a run named twice has no more samples
    return Report(Summary(merge_runs(dumps), len(dumps)), view)


def _finished_runs(root: DumpSource) -> list[Dump]:
    if isinstance(root, Dump):
        return [root]
    runs = [open_dump(folder) for folder in find_runs(Path(root))]
    finished = [run for run in runs if run.complete and contents(run).timing]
    if not finished:
        raise DumpError(f"No run under {root} is complete and timed, so there is nothing to pool.")
    if len(finished) < len(runs):
        warn(f"Left out {counted(len(runs) - len(finished), 'incomplete or untimed run')} under {root}.")
    return finished
