"""Running the command line."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass

from debugexec._cli.main import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def cli(*words, status=0):
    """In this process, which saves an interpreter's start. Models still run in their child process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            found = main([str(word) for word in words])
        except SystemExit as stop:
            found = stop.code
    return _checked(Result(found, out.getvalue(), err.getvalue()), status)


def cli_process(*words, status=0, **options):
    command = [sys.executable, "-m", "debugexec", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return _checked(Result(done.returncode, done.stdout, done.stderr), status)


def _checked(result, status):
    assert result.status == status, result.err + result.out
    assert "Traceback" not in result.err, result.err
    return result
