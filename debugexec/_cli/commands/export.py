import argparse
from pathlib import Path

from debugexec._dump.classic.export import export_classic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dump", metavar="DUMP", type=Path, help="a run, or a root for its latest")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="the files go in DIR/_tvmdbg_device_CPU_0, or the like"
    )


def run(args: argparse.Namespace) -> None:
    print(export_classic(args.dump, args.out))
