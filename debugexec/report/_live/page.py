"""The page of a live run: that of one route, under the entry functions and their curves."""

from debugexec._analysis.live import growth
from debugexec._analysis.live.route import route_dump
from debugexec._dump.live_parts import route_name
from debugexec.report._html import page
from debugexec.report._live import document, prose
from debugexec.report._live.subject import Subject
from debugexec.report._profile import page as profile
from debugexec.report._profile.view import Record, View

_OTHER_ENTRIES = 3
_LEAST_SHARE = 0.05


def live_page(subject: Subject) -> str:
    summary, found = subject.summary, subject.index.watch
    entries = prose.entries_table(subject, wide=True)
    alarms, footnotes = prose.alarms(subject), prose.footnotes(subject)
    data = {
        **profile.page_data(summary, document.document(subject, View()), alarms, footnotes),
        "nan_found": bool(found and found.first_nan),
        "entry_columns": list(entries.columns.items()),
        "entry_notes": list(entries.notes),
        "route_lines": prose.route_lines(subject),
        "caveats": [],  # they are among the route's lines
        "curves": _curves(subject),
        "curve_of_node": [growth.layer_of(row.node, fold=False) for row in summary.rows],
    }
    for node in data["nodes"]:
        if node["parent"] is not None:  # its kernel's name tells it from its parent, and their shared operator does not
            node["op"] = None
    # The page links a finding to the node with its index, which is right only within the finding's own route.
    names = {(row.node.index, row.node.name) for row in summary.rows}
    for key in ("first_nan", "first_nonfinite"):
        if (at := data[key]) and (at["entry"] != data["entry"] or (at["index"], at["name"]) not in names):
            data[key] = None
    if data["failure"] and not (summary.run.failure and summary.run.failure.node):
        data["failure"] = {"message": data["failure"]["message"]}
    lead = [*alarms, *prose.headline(subject), *data["route_lines"], *footnotes]
    title = f"Live run: {subject.entry.name}" if subject.entry else "Live run"
    return page.render(title, lead, data, (*profile.VIEW_SCRIPTS, "growth", "live"), ["live"])


def _curves(subject: Subject) -> list[Record]:
    """Of the chosen route, and then of the first route of the other entries with the most time."""
    found = [(subject.name, subject.curves(fold=True))]
    others = [each for each in subject.overview.entries if each.routes and each.entry is not subject.entry]
    others = [each for each in others if each.entry.total_us >= _LEAST_SHARE * subject.overview.in_calls_us]
    for entry, (calls, *rest), _ in sorted(others, key=lambda each: -each.entry.total_us)[:_OTHER_ENTRIES]:
        nodes = route_dump(subject.overview.run, calls.route).nodes
        name = route_name(entry, 1) if rest else entry.name
        curves = growth.curves(calls, nodes, entry.parameters, fold=True)
        found.append((name, [each for each in curves if each.trend in ("grows", "shrinks") or each.dimension]))
    return [
        {**document.curve_record(curve), "entry": name, "sentence": prose.growth_line(curve)}
        for name, curves in found
        for curve in prose.worth_telling(curves)
    ]
