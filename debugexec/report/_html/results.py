"""The pages of `check`, `diff`, `compare` and `opperf`, each made from the command's JSON document."""

from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from debugexec._analysis import statistics
from debugexec.report import _operators
from debugexec.report._html import histograms, page

Document = Mapping[str, Any]


def divergence_page(document: Document) -> str:
    title = f"{document['kind']}: {_short(document['actual'])} against {_short(document['expected'])}"
    return page.render(title, [document["verdict"], *document["notes"]], document, ["divergence_node", "divergence"])


def comparison_page(document: Document) -> str:
    title = f"compare: {_short(document['b']['model'])} against {_short(document['a']['model'])}"
    return page.render(title, [*document["headline"], *document["notes"]], document, ["ratios", "comparison"])


def operators_page(document: Document) -> str:
    """Of one result, or of two side by side."""
    prose, paired = _operators.sheet(document), "a" in document
    if paired:
        title = f"opperf: {_short(document['b']['file'])} against {_short(document['a']['file'])}"
        results = [{**pair, "a": _binned(pair["a"]), "b": _binned(pair["b"])} for pair in document["results"]]
    else:
        title = "opperf"
        results = list(map(_binned, document["results"]))
    data = {**document, "results": results, "above": prose.above, "below": prose.below}
    scripts = ["ratios", "operator_pairs"] if paired else ["roofline", "operators"]
    return page.render(title, prose.above + prose.below, data, ["histogram", "operator", *scripts])


def _binned(result: Document | None) -> Any:
    """An operator's result with a histogram in place of its calls."""
    if result is None:
        return None
    record = {key: value for key, value in result.items() if not key.endswith("_calls")}
    if result["forward_calls"]:
        samples_us = 1e3 * np.array(result["forward_calls"])
        time = statistics.describe(samples_us)
        record["forward"] = {**time._asdict(), "histogram": histograms.of_samples(samples_us, time)}
    return record


def _short(side: str) -> str:
    """A file's name, or a run's with its root's. What it ran on is said further down the page."""
    path = PureWindowsPath(side.partition(" on TVM ")[0])
    return "/".join(path.parts[-2:]) if path.name.startswith("run-") else path.name
