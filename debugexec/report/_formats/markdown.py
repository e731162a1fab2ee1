"""A sheet as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from debugexec.report._formats.sheet import ADVICE_TITLE, Sheet, grid
from debugexec.report._text import printable

_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def render(sheet: Sheet) -> str:
    blocks = [f"**{_escape(line)}**" for line in sheet.verdicts]
    blocks += [*map(_escape, sheet.headline), *map(_bullets, sheet.facts)]
    for table in sheet.tables:
        cells = grid(table.escaped(_escape), table.text_columns, "pipe")
        blocks += [*map(_escape, table.title), cells, *map(_escape, table.notes)]
    if sheet.advice:
        blocks += [ADVICE_TITLE, "\n".join(f"{number}. {_escape(tip)}" for number, tip in enumerate(sheet.advice, 1))]
    return "\n\n".join(filter(None, [*blocks, _bullets(sheet.notes)]))


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def _escape(text: str) -> str:
    escaped = _SPECIAL.sub(lambda match: "\\" + match[0], printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
