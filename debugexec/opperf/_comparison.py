"""Two result files side by side. It imports no TVM."""

from collections import Counter
from pathlib import Path
from typing import Any

from debugexec._analysis.conditions import Use, differences
from debugexec.errors import InputError
from debugexec.opperf import _results

FORMAT = "debugexec-opperf-comparison"


def side_by_side(first: Path, second: Path) -> dict[str, Any]:
    a, b = _results.read(first), _results.read(second)
    rows_a, rows_b = _by_case(a), _by_case(b)
    results = [_pair(rows_a.get(key), rows_b.get(key)) for key in rows_a | rows_b]
    compared = sum(result["ratio"] is not None for result in results)
    if not compared:
        raise InputError(
            f"{first} and {second} timed no operator on the same inputs, so there is nothing to compare. "
            "Run both with the same --ops and shapes."
        )
    return {
        "format": FORMAT,
        "version": _results.VERSION,
        "a": {"file": str(first), "complete": a["complete"], "conditions": a["conditions"]},
        "b": {"file": str(second), "complete": b["complete"], "conditions": b["conditions"]},
        "differences": [each.name for each in differences(Use.OPPERF, a["conditions"], b["conditions"])],
        "compared": compared,
        "results": results,
    }


def _by_case(document: dict[str, Any]) -> dict[tuple[str, str, int], dict[str, Any]]:
    seen: Counter[tuple[str, str]] = Counter()
    rows = {}
    for row in document["results"]:
        case = row["op"], str(sorted(row["inputs"].items()))
        seen[case] += 1
        rows[(*case, seen[case])] = row
    return rows


def _pair(a: dict[str, Any] | None, b: dict[str, Any] | None) -> dict[str, Any]:
    def ratio(key: str) -> float | None:
        return b[key] / a[key] if a and b and a[key] and b[key] else None

    either = a or b or {}
    names = {key: either[key] for key in ("op", "category", "inputs", "label")}
    return names | {"ratio": ratio("avg_time_forward"), "backward_ratio": ratio("avg_time_backward"), "a": a, "b": b}
