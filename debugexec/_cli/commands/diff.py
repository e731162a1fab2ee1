import argparse
from pathlib import Path

from debugexec._cli import output
from debugexec._workflows.diff import diff


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="DUMP_A", type=Path, help="the baseline: a run, or a root for its latest")
    parser.add_argument("b", metavar="DUMP_B", type=Path, help="the run to hold against it")
    output.add_verdict_options(parser)


def run(args: argparse.Namespace) -> int:
    return output.emit_verdict(diff(args.a, args.b, rtol=args.rtol, atol=args.atol), args)
