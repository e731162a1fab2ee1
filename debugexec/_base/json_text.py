"""JSON documents as text."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from debugexec.errors import InputError

MAX_BYTES = 1 << 30


def format_document(document: Mapping[str, Any], encode: Callable[[Any], str] = json.dumps) -> str:
    """One key or one record a line: readable, and several times quicker than an indenting encoder."""

    def entry(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    return "{\n" + ",\n".join(f"  {encode(key)}: {entry(value)}" for key, value in document.items()) + "\n}"


def parse_document(text: str | bytes, what: str) -> dict[str, Any]:
    """Reads JSON as people save it: with a byte-order mark, in UTF-16, or encoded twice."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{what} is over the limit of {MAX_BYTES >> 20} MiB.")
    document: Any = text
    try:
        for _ in range(3):
            if isinstance(document, bytes):
                try:
                    document = document.decode(json.detect_encoding(document))
                except UnicodeDecodeError:  # saved by a Windows editor in its own code page
                    document = document.decode("cp1252")
            if isinstance(document, str):
                document = json.loads(document.lstrip("\ufeff"))
    except RecursionError:
        raise InputError(f"{what} is nested too deeply to be a graph.") from None
    except ValueError as error:
        raise InputError(f"{what} is not valid JSON ({error}). It may be cut short: export it again.") from None
    if not isinstance(document, dict):
        raise InputError(f"{what} is not a JSON object, so it is not a graph.")
    return document
