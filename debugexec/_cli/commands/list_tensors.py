import argparse
from pathlib import Path

from debugexec._base import warn
from debugexec._dump.reader import open_dump, with_statistics
from debugexec.report._tensor_listing import detail, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dump", metavar="DUMP", type=Path, help="a run, or a root for its latest")
    parser.add_argument("node", metavar="NODE", nargs="?", type=node_key, help="an index, a node's name or a layer's")


def node_key(text: str) -> int | str:
    """Digits are an index, also in a model whose layers have numbers for names."""
    return int(text) if text.isascii() and text.isdigit() else text


def run(args: argparse.Namespace) -> None:
    dump = open_dump(args.dump)
    if not dump.complete:
        warn(f"{dump.path} is incomplete: it has the nodes that ran before it was cut.")
    print(listing(with_statistics(dump)) if args.node is None else detail(dump, dump.node(args.node)))
