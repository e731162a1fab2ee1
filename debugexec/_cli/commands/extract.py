import argparse
import shlex
import sys
from pathlib import Path

from debugexec._cli import options
from debugexec._cli.commands.list_tensors import node_key
from debugexec._workflows.extract.job import extract_supervised


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "This loads the model that the dump names, and runs its code."
    parser.add_argument("dump", metavar="DUMP", type=Path, help="a run, or a root for its latest")
    parser.add_argument("node", metavar="NODE", type=node_key, help="an index, a node's name or a layer's")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="nothing there is overwritten")
    group = parser.add_argument_group("where the model is not at the place that the dump names")
    group.add_argument("--model", metavar="FILE", type=Path, help=".onnx, .pt2, a compiled .so, or graph .json")
    group.add_argument("--lib", metavar="FILE", type=Path, help="the kernel library of a graph JSON")
    group.add_argument("--params", metavar="FILE", type=Path, help="weights, as a .params file")
    options.add_timeout(parser)


def run(args: argparse.Namespace) -> None:
    script = extract_supervised(args.dump, args.node, args.out, args.timeout, args.model, args.lib, args.params)
    print(script)
    print(f"Next: python {shlex.quote(str(script))}", file=sys.stderr)
