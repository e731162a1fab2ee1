"""The pages of `check`, `diff`, `compare` and `opperf`, each made from the command's JSON document."""

from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from debugexec.report._html import page

Document = Mapping[str, Any]


def divergence_page(document: Document) -> str:
    title = f"{document['kind']}: {_short(document['actual'])} against {_short(document['expected'])}"
    return page.render(title, [document["verdict"], *document["notes"]], document, ["divergence_node", "divergence"])


def _short(side: str) -> str:
    """A file's name, or a run's with its root's. What it ran on is said further down the page."""
    path = PureWindowsPath(side.partition(" on TVM ")[0])
    return "/".join(path.parts[-2:]) if path.name.startswith("run-") else path.name
