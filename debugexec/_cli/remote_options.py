"""The arguments that choose a remote device."""

import argparse

from debugexec._runtime.remote.connection import DEFAULT_DEADLINE_S, RemoteSpec
from debugexec.errors import InputError


def add_remote(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("a remote device, on TVM's own RPC server")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--rpc", metavar="HOST:PORT", help="the server's address")
    where.add_argument("--tracker", metavar="HOST:PORT", help="ask this tracker for a device; needs --key")
    group.add_argument("--key", metavar="KEY", default="", help="the key that the server was started with")
    group.add_argument(
        "--connect-timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_DEADLINE_S,
        help="give up on a device that is busy or does not answer (default: %(default)g)",
    )
    return group


def remote_spec(args: argparse.Namespace) -> RemoteSpec | None:
    if args.rpc is None and args.tracker is None:
        if args.key:
            raise InputError("--key names a remote device. Add --tracker HOST:PORT or --rpc HOST:PORT.")
        return None
    return RemoteSpec(args.rpc, args.tracker, args.key, args.connect_timeout)
