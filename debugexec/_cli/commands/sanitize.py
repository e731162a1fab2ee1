import argparse
from pathlib import Path

from debugexec._cli import options, output
from debugexec._session.model_source import ModelSource
from debugexec._workflows.sanitize.job import sanitize_model

_EXIT_STATUS = {"clean": 0, "faulty": 1, "inconclusive": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help=".onnx, .pt2, a compiled library, a tvmc package, or graph .json"
    )
    options.add_inputs(parser)
    output.add_output(parser)
    parser.add_argument("--wide", action="store_true", help="in a table, list every finding and clip no name")
    options.add_timeout(parser)
    options.add_build(parser)
    options.add_loading(parser)


def run(args: argparse.Namespace) -> int:
    loading = {name: getattr(args, name) for name in ("lib", "params", "entry", "device")}
    model = ModelSource.parse(args.model, options=options.build_options(args), **loading)
    result = sanitize_model(model, tuple(args.inputs), args.timeout)
    output.emit(result, args)
    return _EXIT_STATUS[result.outcome]
