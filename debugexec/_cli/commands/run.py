import argparse
import contextlib
import sys

from debugexec._cli import options, output
from debugexec._process import foreground
from debugexec._workflows.live.job import Outcome, run_script
from debugexec._workflows.live.script import Job
from debugexec.errors import InputError
from debugexec.report._text import printable

_NOTHING_SEEN = "No call of a relax.VirtualMachine was seen in the script's own process, so there is no dump."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--out DIR] [--watch] [--capture CALL] (SCRIPT.py | -m MODULE) [ARG ...]"
    options.add_dump_root(parser)
    parser.add_argument("--watch", action="store_true", help="find the call and the layer that first make a NaN or Inf")
    meaning = "keep the tensors of one call, such as decode:137, or of the first that makes a NaN"
    parser.add_argument("--capture", metavar="ENTRY:N|nan", help=meaning)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("script", metavar="SCRIPT.py [ARG ...]", nargs=argparse.REMAINDER, help="run it unedited")


def run(args: argparse.Namespace) -> int:
    is_module = args.module is not None
    words = [*args.module, *args.script] if is_module else args.script[args.script[:1] == ["--"] :]
    if not words:
        raise InputError("Give a script to run, or a module after -m.")
    outcome = run_script(Job(words[0], is_module, tuple(words[1:]), args.watch, args.capture), args.out)
    with contextlib.redirect_stdout(sys.stderr):  # stdout is the script's
        _show(outcome)
    return foreground.end_like(outcome.status)


def _show(outcome: Outcome) -> None:
    index = outcome.index
    if outcome.folder:
        output.show_run(outcome.folder)
    elif index:
        for note in (*index.notes, _NOTHING_SEEN):
            _say("note", note)
    if problem := outcome.error or (outcome.folder and index and index.failure and index.failure.message):
        _say("error", problem)


def _say(kind: str, message: object) -> None:
    print(f"debugexec: {kind}: {printable(str(message))}", flush=True)
