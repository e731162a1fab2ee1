"""Where a command's result goes."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debugexec import report
from debugexec.errors import InputError


def add_output(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    """Each format is the name of the result's method that gives its text."""
    parser.add_argument("--format", choices=formats, default=formats[0], help="default: %(default)s")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write there, and not to stdout")


def emit(result: Any, args: argparse.Namespace, **options: Any) -> None:
    text = getattr(result, args.format)(**options)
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
