"""A sheet as the HTML that a notebook shows under a cell."""

import itertools
from html import escape

from debugexec.report._formats.sheet import Sheet, grid
from debugexec.report._text import printable


def render(sheet: Sheet) -> str:
    markup, lines = "", [*sheet.verdicts, *sheet.headline, *itertools.chain(*sheet.facts)]
    for table in sheet.tables:
        markup += _paragraph([*lines, *table.title]) + grid(table.escaped(printable), table.text_columns, "html")
        lines = list(table.notes)
    return markup + _paragraph([*lines, *sheet.advice, *sheet.notes])


def _paragraph(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>"
