"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from debugexec._build.shapes import parse_shape
from debugexec._measure.plan import TimingPlan
from debugexec._process.supervisor import DEFAULT_TIMEOUT_S
from debugexec._session.model_source import ModelFile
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
    group.add_argument("--schedule", choices=("reorder", "parallel"), help="speed up matmuls and convolutions on a CPU")
    group.add_argument("--no-fuse", action="store_true", help="compile each operator to a kernel of its own")


def build_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `build`: only those that were given."""
    shapes = {}
    for text in args.input_shape:
        name, equals, shape = text.rpartition("=")
        if not equals or not name:
            raise InputError(f"--input-shape {text!r} names no input. Write it as NAME=1x3x224x224.")
        shapes[name] = parse_shape(shape)
    options = {"target": args.target, "input_shapes": shapes, "schedule": args.schedule}
    return {name: value for name, value in options.items() if value} | ({"fuse": False} if args.no_fuse else {})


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


def model_file(args: argparse.Namespace, path: Path) -> ModelFile:
    return ModelFile(path, args.lib, args.params, args.entry, args.device, build_options(args))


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
    settings = Settings().overridden(**{name: getattr(args, name, None) for name in vars(Settings())})
    return TimingPlan(settings, args.timing, choose_number=args.number is None, choose_repeat=args.repeat is None)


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
