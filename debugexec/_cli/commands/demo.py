import argparse

from debugexec._cli import options, output
from debugexec._process.supervisor import supervise
from debugexec._workflows.profile.demo import profile_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_dump_root(parser)
    options.add_phase_timeout(parser)


def run(args: argparse.Namespace) -> None:
    output.show_run(supervise(profile_demo, args.out))
