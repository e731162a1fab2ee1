"""Users' text made safe for a terminal, Markdown and CSV, and tables of it."""

import csv
import io
import json
import os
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
    spare: str | None = None,
) -> str:
    """`text_columns` are left-aligned, and are clipped until the table fits `width`.

    The `spare` column is left out where that saves clipping a layer's name.

    `style` is "simple" for a terminal, "pipe" for Markdown, or "html".
    """
    from tabulate import tabulate

    escape = markdown_text if style == "pipe" else printable
    cells = [[escape(cell) for cell in row] for row in rows]
    if width and style == "simple":
        columns = {header: [row[i] for row in cells] for i, header in enumerate(headers)}
        columns = _fitted(columns, text_columns, width, spare)
        headers, cells = list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
    align = ["left" if header in text_columns else "right" for header in headers] if cells else None
    return str(tabulate(cells, list(headers), tablefmt=style, colalign=align, disable_numparse=True))


def _fitted(
    columns: dict[str, list[str]], flexible: Collection[str], width: int, spare: str | None
) -> dict[str, list[str]]:
    def layers_fit() -> bool:
        return all(_columns(cell) <= widths["Layer"] for cell in columns.get("Layer", ()))

    widths = _widths(columns, flexible, width)
    if spare and not layers_fit():
        del columns[spare]
        widths = _widths(columns, flexible, width)
    if not layers_fit():
        columns["Layer"] = _without_shared_start(columns["Layer"])
        widths = _widths(columns, flexible, width)
    return {header: [clip(cell, widths[header]) for cell in cells] for header, cells in columns.items()}


def _widths(columns: dict[str, list[str]], flexible: Collection[str], width: int) -> dict[str, int]:
    # tabulate pads each header by two, and puts two spaces between columns.
    floors = {header: len(header) + 2 for header in columns}
    widths = {header: min(max([floors[header], *map(_columns, cells)]), width) for header, cells in columns.items()}
    names = [header for header in columns if header in flexible]
    for _ in range(sum(widths.values()) + 2 * (len(widths) - 1) - width):
        widest = max(names, key=lambda name: (widths[name] - floors[name]) / _WORTH.get(name, 1))
        widths[widest] = max(floors[widest], widths[widest] - 1)
    return widths


def _without_shared_start(names: list[str]) -> list[str]:
    """Whole steps of the path only, and not the word before a block's number."""
    common = os.path.commonprefix([name for name in names if name])  # noqa: RUF071  # steps also end at dots
    shared = re.match(r".+[/.](?=[^\d/.])", common)
    return [name and "…" + name[shared.end() :] for name in names] if shared else names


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
