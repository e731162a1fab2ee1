"""A live run with the entry and the route that a report is about."""

from pathlib import Path

from debugexec._analysis.live import growth
from debugexec._analysis.live.overview import Overview
from debugexec._analysis.live.route import summarize_route
from debugexec._dump import live_parts
from debugexec._types.live import Entry


class Subject:
    def __init__(self, folder: Path, name: str | None) -> None:
        run, own_name = live_parts.open_run(folder)
        name = own_name if name is None else name
        self.overview, self.index = Overview(run), run.index
        self.was_named = name is not None
        self.entry: Entry | None = None
        route = None
        if run.index.entries or self.was_named:
            self.entry, route = live_parts.choose_route(run, name)
        self.calls = next((each for each in self.overview.routes if each.route is route), None)
        self.route_number = self.entry.routes.index(route) + 1 if self.entry and route else None
        self.summary = summarize_route(run, self.entry, self.calls)

    @property
    def name(self) -> str | None:
        """What `--entry` takes for this route."""
        if self.entry and self.route_number and len(self.entry.routes) > 1:
            return live_parts.route_name(self.entry, self.route_number)
        return self.entry.name if self.entry else None

    def curves(self, fold: bool) -> list[growth.Curve]:
        if self.calls is None or self.entry is None:
            return []
        return growth.curves(self.calls, self.summary.dump.nodes, self.entry.parameters, fold)
