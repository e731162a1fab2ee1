import argparse
from pathlib import Path

from debugexec._analysis.regression.significance import Criteria
from debugexec._cli import options, output
from debugexec._session.model_source import ModelSource
from debugexec._types import TIMING_MODES
from debugexec._workflows.compare.job import DEFAULT_SECONDS, LEAST_PAIRS, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="MODEL_A", type=Path, help="the baseline: .onnx, .pt2, .so, or graph .json")
    parser.add_argument("b", metavar="MODEL_B", type=Path, help="the build that may be slower")
    options.add_inputs(parser)
    output.add_output(parser)
    parser.add_argument("--wide", action="store_true", help="in a table, show every node and clip no name")
    options.add_timeout(parser)
    group = parser.add_argument_group("the test")
    meaning = "the least slowdown that counts, as 5%% or 0.05 (the default)"
    group.add_argument("--min-effect", metavar="5%", type=_fraction, default=Criteria.min_effect, help=meaning)
    meaning = "and the least in microseconds (default: %(default)g)"
    group.add_argument("--min-effect-us", metavar="US", type=float, default=Criteria.min_effect_us, help=meaning)
    group.add_argument(
        "--pairs", metavar="N", type=int, default=LEAST_PAIRS, help="pairs of processes (default: %(default)s)"
    )
    group.add_argument("--max-pairs", metavar="N", type=int, help="while a node is suspect (default: 3 × --pairs)")
    group.add_argument(
        "--seconds", metavar="S", type=float, default=DEFAULT_SECONDS, help="timing a process (default: %(default)g)"
    )
    group.add_argument("--timing", choices=TIMING_MODES, help="default: graph on a local CPU, else isolated")
    options.add_build(parser)
    options.add_loading(parser)
    group = parser.add_argument_group("loading, where the two differ")
    for side in "ab":
        group.add_argument(f"--lib-{side}", metavar="FILE", type=Path, help=f"--lib for {side.upper()} alone")
        group.add_argument(f"--params-{side}", metavar="FILE", type=Path, help=f"--params for {side.upper()} alone")
    options.add_remote(parser)


def _fraction(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a percentage nor a fraction") from None
    if value >= 1 and not text.endswith("%"):  # read as a fraction, it would let nearly anything pass
        raise argparse.ArgumentTypeError(f"write {text}% for a percentage")
    return value / 100 if text.endswith("%") else value


def run(args: argparse.Namespace) -> int:
    options.remote_spec(args)
    passed_on = ("inputs", "pairs", "max_pairs", "min_effect", "min_effect_us", "seconds", "timing", "timeout")
    where = ("entry", "device", "rpc", "tracker", "key", "connect_timeout")
    result = compare(
        ModelSource.parse(args.a, lib=args.lib_a or args.lib, params=args.params_a or args.params),
        ModelSource.parse(args.b, lib=args.lib_b or args.lib, params=args.params_b or args.params),
        build_options=vars(options.build_options(args)),
        **{name: getattr(args, name) for name in passed_on + where},
    )
    output.emit(result, args)
    return 1 if result.regressions else 0
