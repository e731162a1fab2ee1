"""A report for programs: JSON and CSV."""

import dataclasses
from typing import Any

from debugexec._analysis.layers import node_identity
from debugexec._analysis.numerics import nonfinite
from debugexec._analysis.profile import advice
from debugexec._analysis.profile.summary import Summary
from debugexec._analysis.statistics import Distribution
from debugexec._base import records as stored
from debugexec.report._profile.view import Record, View, records

_TIMES = [*Distribution._fields, "unsupported_percentiles"]
CSV_COLUMNS = {
    "node": [
        *("index", "name", "kernel", "layers", "shape", "share_percent", *_TIMES, "sample_kind", "number"),
        *("flops", "bytes", "gflops_per_s", "gb_per_s", "bound", "percent_of_peak", "live_bytes", "device"),
    ],
    "kernel": ["kernel", "nodes", "total_us", "share_percent", *_TIMES],
    "layer": ["layer", "depth", "nodes", "total_us", "self_us", "share_percent"],
}


def document(summary: Summary, view: View) -> dict[str, Any]:
    timing, whole, failure, peak = summary.timing, summary.end_to_end, summary.run.failure, summary.memory_peak
    result = {
        "dump": str(summary.dump.path),
        "runs": summary.runs,
        "complete": summary.run.complete,
        "failure": failure and {"message": failure.message, **node_identity(failure.node)},
        "timing": timing and timing.mode,
        "settings": timing and timing.settings and dataclasses.asdict(timing.settings),
        "total_us": summary.total_us if summary.timed else None,
        "end_to_end_us": whole and whole.mean_us,
        "end_to_end_samples": whole.samples if whole else 0,
        "end_to_end_method": timing and timing.end_to_end_method,
        "gap_us": summary.gap_us,
        "nonfinite_examined": nonfinite.was_examined(summary.dump),
        "first_nonfinite": _nonfinite_record(summary.first_nonfinite),
        "first_nan": _nonfinite_record(summary.first_nan),
        "memory_peak": peak and {"live_bytes": peak.live_bytes, **node_identity(peak.node)},
        "advice": [dataclasses.asdict(item) for item in advice.advise(summary)],
        "conditions": {name: stored.encode(value) for name, value in vars(summary.run.conditions).items()},
    }
    if view.by != "node":
        result[f"{view.by}s"] = records(summary, view)[0]
    result["nodes"] = records(summary, view if view.by == "node" else View())[0]
    return result


def _nonfinite_record(found: nonfinite.NonFinite | None) -> Record | None:
    if found is None:
        return None
    where = {**node_identity(found.node), "output": found.output} if found.node else {"input": found.input}
    return {**where, "nan": found.nan, "inf": found.inf}
