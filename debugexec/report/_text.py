"""Users' text made safe for a terminal and for CSV."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any


def printable(text: str) -> str:
    """Newlines and terminal escapes become visible."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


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
