import argparse
from pathlib import Path

from debugexec._cli import comparing
from debugexec._workflows.diff import diff


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="DUMP_A", type=Path, help="the baseline: a run, or a root for its latest")
    parser.add_argument("b", metavar="DUMP_B", type=Path, help="the run to hold against it")
    comparing.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return comparing.finish(diff(args.a, args.b, rtol=args.rtol, atol=args.atol), args)
