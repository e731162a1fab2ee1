"""Where a command's result goes."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debugexec import report
from debugexec.errors import InputError

_FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html", ".htm": "html"}


def add_output(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    """Each format is the name of the result's method that gives its text."""
    parser.add_argument("--format", choices=formats, help="default: by FILE's suffix, else table")
    parser.set_defaults(formats=formats)
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write there, and not to stdout")


def chosen_format(args: argparse.Namespace) -> str:
    implied = _FORMAT_OF_SUFFIX.get(args.output.suffix.lower()) if args.output else None
    return str(args.format or (implied if implied in args.formats else "table"))


def emit(result: Any, args: argparse.Namespace) -> None:
    name = chosen_format(args)
    text = result.table(wide=args.wide) if name == "table" and "wide" in args else getattr(result, name)()
    text += "" if text.endswith("\n") else "\n"
    if args.output is None:
        sys.stdout.write(text)
        return
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_bytes(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"Cannot write {args.output}: {error.strerror}. Choose another file.") from None
    print(f"Wrote {args.output}", file=sys.stderr)


def show_run(folder: Path) -> None:
    print(report.summarize(folder).table(), flush=True)
    name = shlex.quote(str(folder))
    print(f"\nDump: {folder}\nNext: debugexec report {name} --format html -o report.html", file=sys.stderr)
