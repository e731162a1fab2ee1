"""One file out of the template, the styles, the scripts and a page's data."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import PureWindowsPath
from string import Template
from typing import Any

from debugexec._version import VERSION
from debugexec.report._text import printable

_STYLES = ("theme", "layout", "table", "charts")
# The scripts are joined in this order and share one scope.
_SHARED_SCRIPTS = (
    *("dom", "format", "names", "selection", "parts", "search", "table", "unpaired"),
    *("chart", "strip", "dataflow", "inspector", "shell"),
)
# Up to here the data stays readable, so that the file can be searched and compared as text.
_PLAIN_DATA_BYTES = 2_000_000


def render(
    title: str, lead: Sequence[str], data: Mapping[str, Any], scripts: Sequence[str], styles: Sequence[str] = ()
) -> str:
    """`lead` is all that shows where scripts are off. One of `scripts` defines `buildPage(data)`."""
    style = "\n".join(_asset(f"{name}.css") for name in (*_STYLES, *styles))
    sources = [_asset(f"{name}.js") for name in (*_SHARED_SCRIPTS, *scripts)]
    script = "\n".join(['"use strict";', *sources, "start();"])
    # All in ASCII: a page saved in another encoding would fail its own hashes.
    script = script.encode("ascii", "backslashreplace").decode()
    encoding, payload = _pack(data)
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src {_allow(style)}; script-src {_allow(script)}; "
        "base-uri 'none'; form-action 'none'",
        version=VERSION,
        title=_markup(title),
        lead="".join(f"<p>{_markup(line)}</p>" for line in lead),
        style=style,
        encoding=encoding,
        data=payload,
        script=script,
    )


def title_of_pair(command: str, baseline: str, other: str) -> str:
    """Each path is cut to its file's name, or to its run's name and root."""
    paths = map(PureWindowsPath, (other, baseline))  # it takes either system's separator
    names = ("/".join(path.parts[-2:]) if path.name.startswith("run-") else path.name for path in paths)
    return f"{command}: {' against '.join(names)}"


def _asset(name: str) -> str:
    return resources.files("debugexec.report._html.assets").joinpath(name).read_text(encoding="utf-8")


def _markup(text: str) -> str:
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()


def _allow(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _pack(data: Mapping[str, Any]) -> tuple[str, str]:
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    try:
        text = encode(data)
    except ValueError:  # JSON has no NaN or Infinity; JavaScript's Number() reads them back from strings
        text = encode(json.loads(json.dumps(data), parse_constant=str))
    if len(text) <= _PLAIN_DATA_BYTES:
        return "json", text.replace("<", "\\u003c")
    return "gzip", base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
