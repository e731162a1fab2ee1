"""What `check` and `diff` share."""

import argparse

from debugexec._cli import output
from debugexec.report._divergence import DivergenceReport

_EXIT_STATUS = {"agrees": 0, "diverged": 1, "inconclusive": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_output(parser)
    parser.add_argument("--wide", action="store_true", help="in a table, list every node and clip no name")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: by dtype, 1e-3 for float32)")
    parser.add_argument("--atol", type=float, help="absolute tolerance (default: by dtype and the tensor's scale)")


def finish(result: DivergenceReport, args: argparse.Namespace) -> int:
    output.emit(result, args)
    return _EXIT_STATUS[result.outcome]
