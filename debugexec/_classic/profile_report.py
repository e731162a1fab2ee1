"""What `profile()` returns: a report that also has the shapes of classic TVM's profiling report."""

import json
from collections.abc import Sequence
from typing import Any

from debugexec._dump.classic.graph import ClassicGraph
from debugexec._types import Node
from debugexec.report import _text
from debugexec.report._profile.report import Report

Metrics = dict[str, Any]
_DURATION = "Duration (us)"
_LEADING = ["Name", _DURATION, "Percent", "Device", "Count"]


class Duration(float):
    microseconds = property(float)


class Percent(float):
    percent = property(float)


class Count(int):
    value = property(int)


class ProfileReport(Report):
    def __init__(self, report: Report, graph: ClassicGraph | None) -> None:
        super().__init__(report._summary, report._view)
        self._graph = graph
        self._device = (self.dump.conditions.device or "").replace(":", "")

    @property
    def calls(self) -> list[Metrics]:
        """One dict for each timed node, in order. The duration is its mean, and the percentages add up to 100."""
        return [
            {
                "Name": row.node.kernel,
                _DURATION: Duration(row.mean_us),
                "Percent": Percent(self._summary.share(row.mean_us)),
                "Device": self._device,
                "Count": Count(1),
                "Argument Shapes": _argument_shapes(row.node),
                **self._attributes(row.node),
            }
            for row in self._summary.timed
        ]

    def _attributes(self, node: Node) -> dict[str, str]:
        attrs = self._graph.document["nodes"][node.index].get("attrs", {}) if self._graph else {}
        kept = {name: str(value) for name, value in attrs.items() if "layout" in name}
        return kept | ({"Hash": str(attrs["hash"])} if "hash" in attrs else {})

    @property
    def device_metrics(self) -> dict[str, Metrics]:
        """The end-to-end time, where it was measured."""
        if self.end_to_end_us is None:
            return {}
        total = {"Name": "Total", _DURATION: Duration(self.end_to_end_us), "Device": self._device, "Count": Count(1)}
        return {self._device: total}

    @property
    def configuration(self) -> Metrics:
        conditions, timing = self.dump.conditions, self._summary.timing
        return {
            "Executor": "Graph" if conditions.kind == "graph" else "VM",
            **({"Number of threads": Count(conditions.threads)} if conditions.threads else {}),
            **({"Timing": timing.mode} if timing else {}),
            "Samples": Count(min((len(row.timing.samples_us) for row in self._summary.timed if row.timing), default=0)),
        }


class ClassicProfileReport(ProfileReport):
    """Under a classic TVM, scripts expect its layouts from `table`, `csv` and `json`."""

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True, *, wide: bool = False) -> str:
        """`wide` gives debugexec's own table, with every column."""
        if wide:
            return super().table(wide=True)
        calls = _aggregated(self.calls) if aggregate else self.calls
        if sort:
            calls.sort(key=lambda call: -call[_DURATION])
        sums = [{"Name": "-" * 10}, {"Name": "Sum", **_sums(calls)}] if col_sums else []
        columns = _LEADING + sorted({name for call in calls for name in call} - set(_LEADING))
        rows = [*calls, *sums, *self.device_metrics.values()]
        cells = [columns, *([_cell(row.get(column, "")) for column in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["".join(f"{cell:{'>' if i else '<'}{widths[i]}}  " for i, cell in enumerate(row)) for row in cells]
        settings = [f"{name}: {value}" for name, value in self.configuration.items()]
        return "\n".join([*lines, "", "Configuration", "-------------", *settings, ""])

    def csv(self) -> str:
        calls = self.calls
        return _text.csv_text(calls, sorted({name for call in calls for name in call})).replace("\r\n", "\n")

    def json(self) -> str:
        """TVM's `Report.from_json` reads it. `to_dict` has debugexec's own fields."""
        return json.dumps(
            {
                "calls": [_tagged(call) for call in self.calls],
                "device_metrics": {device: _tagged(metrics) for device, metrics in self.device_metrics.items()},
                "configuration": _tagged(self.configuration),
            },
            ensure_ascii=False,
        )


def _argument_shapes(node: Node) -> str:
    return ", ".join(f"{arg.dtype}{list(arg.shape)}" for arg in node.args if arg.dtype and arg.shape is not None)


def _sums(calls: Sequence[Metrics]) -> Metrics:
    kinds = {_DURATION: Duration, "Percent": Percent, "Count": Count}
    return {name: kind(sum(call[name] for call in calls)) for name, kind in kinds.items()}


def _aggregated(calls: Sequence[Metrics]) -> list[Metrics]:
    groups: dict[tuple[str, ...], list[Metrics]] = {}
    for call in calls:
        groups.setdefault(tuple(value for value in call.values() if isinstance(value, str)), []).append(call)
    return [group[0] | _sums(group) for group in groups.values()]


def _cell(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else _text.printable(str(value))


def _tagged(metrics: Metrics) -> dict[str, dict[str, Any]]:
    tags = {Duration: "microseconds", Percent: "percent", Count: "count"}
    return {name: {tags.get(type(value), "string"): value} for name, value in metrics.items()}
