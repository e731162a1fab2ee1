"""Arguments that several commands share."""

import argparse
from pathlib import Path

from debugexec._build.options import SCHEDULES, BuildOptions
from debugexec._build.shapes import parse_shape
from debugexec._measure.plan import TimingPlan
from debugexec._process.supervisor import DEFAULT_TIMEOUT_S
from debugexec._types.timing import Settings
from debugexec.errors import InputError

DEFAULT_ROOT = Path("debugexec-dumps")


def add_build(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("building")
    group.add_argument("--target", metavar="T", help="llvm (the default), native, 'llvm -mcpu=...', cuda, or JSON")
    group.add_argument(
        "--input-shape",
        metavar="NAME=1x3x224x224",
        action="extend",
        nargs="+",
        default=[],
        help="fix an input's shape; a name in place of a number stays symbolic",
    )
    group.add_argument("--schedule", choices=SCHEDULES, help="speed up matmuls and convolutions on a CPU")
    group.add_argument("--no-fuse", action="store_true", help="compile each operator to a kernel of its own")


def build_options(args: argparse.Namespace) -> BuildOptions:
    shapes = {}
    for text in args.input_shape:
        name, equals, shape = text.rpartition("=")
        if not equals or not name:
            raise InputError(f"--input-shape {text!r} names no input. Write it as NAME=1x3x224x224.")
        shapes[name] = parse_shape(shape)
    return BuildOptions(args.target or None, shapes, fuse=not args.no_fuse, schedule=args.schedule)


def add_inputs(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--inputs",
        metavar="FILE",
        action="extend",
        nargs="+",
        default=[],
        required=required,
        help=".npz, .npy, ONNX .pb, a test_data_set folder, or NAME=FILE for each input",
    )


def add_loading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("loading")
    group.add_argument("--lib", metavar="FILE", type=Path, help="the kernel library of a graph JSON")
    group.add_argument("--params", metavar="FILE", type=Path, help="weights, as a .params file")
    group.add_argument("--entry", metavar="NAME", help="the Relax function to run (default: main)")
    group.add_argument("--device", metavar="cuda:0", help="default: the target's kind of device, or the CPU")


def add_timing(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("timing (without --number or --repeat, it takes about ten seconds)")
    group.add_argument("--number", metavar="N", type=int, help="calls in each repeat")
    group.add_argument("--repeat", metavar="R", type=int, help="repeats, each giving one mean")
    group.add_argument(
        "--min-repeat-ms", metavar="MS", type=float, default=0, help="raise N until a repeat is this long"
    )
    group.add_argument("--timing", choices=("graph", "isolated"), help="default: graph on a local CPU, else isolated")
    group.add_argument(
        "--cold-cache", action="store_true", help="isolated timing, with the caches emptied for each call"
    )
    group.add_argument("--cooldown-interval-ms", metavar="MS", type=float, help="pause after a repeat")
    group.add_argument("--repeats-to-cooldown", metavar="K", type=int, help="pause only after every Kth")


def timing_plan(args: argparse.Namespace) -> TimingPlan:
    given = {name: value for name, value in vars(args).items() if name in vars(Settings()) and value is not None}
    return TimingPlan(
        Settings(**given), args.timing, choose_number=args.number is None, choose_repeat=args.repeat is None
    )


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        default=DEFAULT_TIMEOUT_S,
        help="give up on a kernel that makes no progress for this long (default: %(default)g; 0 never does)",
    )


def _seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def add_dump_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=DEFAULT_ROOT,
        help="each run gets a folder here (default: %(default)s)",
    )
