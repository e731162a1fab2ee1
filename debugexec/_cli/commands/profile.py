import argparse
from pathlib import Path

from debugexec._cli import options, output
from debugexec._measure.plan import Selection
from debugexec._session.model_source import ModelSource
from debugexec._workflows.profile.farm_worker import ProfileJob
from debugexec._workflows.profile.job import profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help=".onnx, .pt2, a compiled library, a tvmc package, or graph .json"
    )
    options.add_dump_root(parser)
    options.add_inputs(parser)
    meaning = "which nodes' outputs to keep; a glob matches node, kernel and layer names (default: all)"
    parser.add_argument("--tensors", metavar="all|stats|none|GLOB", default="all", help=meaning)
    parser.add_argument("--weights", action="store_true", help="keep the weights too")
    options.add_timeout(parser)
    options.add_timing(parser)
    options.add_build(parser)
    options.add_loading(parser)
    options.add_remote(parser).add_argument(
        "--jobs", metavar="N", type=int, default=1, help="spread the timing over N of the tracker's devices"
    )


def run(args: argparse.Namespace) -> None:
    loading = {name: getattr(args, name) for name in ("lib", "params", "entry", "device")}
    model = ModelSource.parse(args.model, options=options.build_options(args), **loading)
    selection = Selection(args.tensors, args.weights)
    plan, remote = options.timing_plan(args), options.remote_spec(args)
    job = ProfileJob(model, tuple(args.inputs), args.out, selection, plan, remote)
    output.show_run(profile(job, args.jobs, args.timeout))
