"""The JSON of a live run: that of one route, with the run's own keys added."""

from typing import Any

import numpy as np

from debugexec._analysis import layers
from debugexec._analysis.live import watch
from debugexec._analysis.live.growth import Curve, Series
from debugexec._analysis.live.overview import EntryCalls, Overview, RouteCalls
from debugexec._analysis.statistics import Distribution
from debugexec._dump.live_parts import route_name
from debugexec._types.live import Finding
from debugexec.report._live.subject import Subject
from debugexec.report._profile import view
from debugexec.report._profile.view import Record, View


def document(subject: Subject, chosen: View) -> dict[str, Any]:
    overview, index, path = subject.overview, subject.index, subject.overview.run.path
    found, failure = index.watch, index.failure or subject.summary.run.failure
    report = view.document(subject.summary, chosen)
    rows = {key: report.pop(key) for key in dict.fromkeys([f"{chosen.by}s", "nodes"])}
    return {
        **report,
        "dump": str(path),
        "timing": "live",
        "failure": failure and {"message": failure.message, **layers.node_identity(failure.node)},
        "nonfinite_examined": found is not None,
        "first_nonfinite": found and _finding(watch.first_alarm(found)),
        "first_nan": found and _finding(found.first_nan),
        "first_inf": found and _finding(found.first_inf),
        "harmless_inf": list(map(_finding, found.harmless_inf if found else ())),
        "method": index.method,
        "notes": list(index.notes),
        "wall_us": index.wall_us,
        "in_calls_us": overview.in_calls_us,
        "outside_model_us": overview.outside_us,
        "first_call_us": overview.first_call_us,
        "captures": [{**vars(each), "folder": str(path / each.folder)} for each in index.captures],
        "entries": entry_records(overview),
        "entry": subject.entry and subject.entry.name,
        "route": subject.route_number,
        "shapes": _shapes(subject.calls) if subject.calls else [],
        "growth": list(map(curve_record, subject.curves(chosen.fold))),
        **rows,
    }


def entry_records(overview: Overview) -> list[Record]:
    def record(name: str, calls: int, total_us: float, time: Distribution | None) -> Record:
        share = 100 * total_us / overview.in_calls_us if overview.in_calls_us else 0.0
        figures = {key: value for key, value in view.time_fields(time).items() if key != "samples"}
        kept = time.kept if time else 0
        return {"name": name, "calls": calls, "kept": kept, "total_us": total_us, "share_percent": share, **figures}

    def entry_record(calls: EntryCalls) -> Record:
        entry = calls.entry
        routes = [
            record(route_name(entry, number), each.route.calls, each.route.total_us, each.time)
            | {"kept_every": each.route.kept_every, "node_count": each.kept.node_starts_us.shape[1]}
            for number, each in enumerate(calls.routes, 1)
        ]
        return {
            **record(entry.name, entry.calls, entry.total_us, calls.time),
            "mean_us": entry.mean_us,
            "failed_calls": entry.failed_calls,
            "unrecorded_calls": entry.unrecorded_calls,
            "parameters": list(entry.parameters),
            "routes": routes,
        }

    return list(map(entry_record, overview.entries))


def curve_record(curve: Curve) -> Record:
    def series(each: Series) -> Record:
        return {"times_us": each.times_us.round(4).tolist(), "slope_us": each.slope_us}

    return {
        "over": curve.dimension or "position",
        "trend": curve.trend,
        "values": curve.values.tolist(),
        "kept": curve.calls,
        **series(curve.step),
        "layers": [{"layer": name, **series(each)} for name, each in curve.layers.items()],
    }


def _shapes(calls: RouteCalls) -> list[Record]:
    counts = np.bincount(calls.kept.shapes).tolist()
    totals_us = np.bincount(calls.kept.shapes, calls.kept.durations_us).tolist()
    return [
        {"shapes": [None if each is None else list(each) for each in shapes], "kept": count, "mean_us": total / count}
        for shapes, count, total in zip(calls.route.shapes, counts, totals_us, strict=False)
        if count
    ]


def _finding(finding: Finding | None) -> Record | None:
    if finding is None:
        return None
    where = {"entry": finding.entry, "call": finding.call}
    return {**where, **layers.node_identity(watch.node_of(finding)), "came_from": list(finding.came_from)}
