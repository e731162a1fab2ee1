"""Users' text made safe for a terminal, Markdown and CSV, and tables of it."""

import csv
import io
import json
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

WIDTH = 120
# A layer's name is the user's own and tells the most, so it is the last to be clipped.
_WORTH = {"Layer": 3, "Layers": 3}
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Newlines and terminal escapes become visible."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def clip(text: str, width: int) -> str:
    """Cuts the middle: names differ at both ends."""
    keep = min(len(text), width)
    clipped = text
    while _columns(clipped) > width:
        keep -= 1
        head = keep // 2
        clipped = text[:head] + "…" + text[len(text) - (keep - head) :]
    return clipped


def wrap(text: str, first: str = "", rest: str = "  ") -> str:
    return textwrap.fill(printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    text_columns: Collection[str],
    *,
    style: str = "simple",
    width: int | None = WIDTH,
) -> str:
    """`text_columns` are left-aligned, and are clipped until the table fits `width`.

    `style` is "simple" for a terminal, "pipe" for Markdown, or "html".
    """
    from tabulate import tabulate

    escape = markdown_text if style == "pipe" else printable
    cells = [[escape(cell) for cell in row] for row in rows]
    if width and style == "simple":
        # tabulate pads each header by two, and puts two spaces between columns.
        floors = [len(header) + 2 for header in headers]
        widths = [max([floor, *(_columns(row[i]) for row in cells)]) for i, floor in enumerate(floors)]
        flexible = [i for i, header in enumerate(headers) if header in text_columns]
        widths = [min(column, width) for column in widths]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - width):
            widest = max(flexible, key=lambda i: (widths[i] - floors[i]) / _WORTH.get(headers[i], 1))
            widths[widest] = max(floors[widest], widths[widest] - 1)
        cells = [[clip(cell, column) for cell, column in zip(row, widths, strict=True)] for row in cells]
    align = ["left" if header in text_columns else "right" for header in headers] if cells else None
    return str(tabulate(cells, list(headers), tablefmt=style, colalign=align, disable_numparse=True))


def csv_text(records: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    output = io.StringIO()
    # The default terminator makes the writer quote a lone carriage return too.
    writer = csv.writer(output)
    writer.writerow(columns)
    writer.writerows([_csv_cell(record.get(column)) for column in columns] for record in records)
    return output.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run these as formulas.
    guard = "'" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else ""
    return guard + value.replace("\0", "\\x00")


def json_text(document: Mapping[str, Any]) -> str:
    """One record a line: readable, and several times quicker than an indenting encoder."""
    encode = json.JSONEncoder().encode

    def entry(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    return "{\n" + ",\n".join(f"  {encode(key)}: {entry(value)}" for key, value in document.items()) + "\n}"
