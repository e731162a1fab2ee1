"""A failure of debugexec itself exits 4, wherever it happens, and a crash of the model exits 3."""

import socket
import sys

import pytest
from support import child_jobs
from support.cli import cli

from debugexec._cli.commands import demo
from debugexec._cli.main import main
from debugexec._process.logs import VERBOSE_VARIABLE


@pytest.fixture(params=["add_arguments", "run", "profile_demo", "import"])
def bug(request, monkeypatch):
    """Breaks the parser, the parent, the child or the import of `demo`. Gives the error and one of its frames."""
    monkeypatch.setenv(VERBOSE_VARIABLE, "0")  # so that what --verbose sets is undone
    if request.param == "import":
        monkeypatch.setitem(sys.modules, demo.__name__, None)
        return "ModuleNotFoundError", "in make_parser"
    monkeypatch.setattr(demo, request.param, child_jobs.has_a_bug)
    return "KeyError: 'planted'", "in has_a_bug"


def test_a_bug_is_one_line_that_says_how_to_report_it(bug):
    (line,) = cli("demo", status=4).err.splitlines()
    assert line.startswith("debugexec: internal error: ")
    assert bug[0] in line and "report this bug" in line and "--verbose" in line


def test_verbose_adds_the_traceback(bug, capsys):
    assert main(["demo", "--verbose"]) == 4
    assert bug[1] in capsys.readouterr().err


def test_a_child_that_exits_with_status_0_is_a_crash_told_after_its_warnings(monkeypatch):
    monkeypatch.setattr(demo, "profile_demo", child_jobs.exits_quietly)
    assert cli("demo", status=3).err.splitlines() == [
        "debugexec: note: said first",
        "debugexec: error: The run crashed (exit status 0) while testing.",
    ]


@pytest.mark.parametrize("words", [["profile", "m.so"], ["compare", "m.so", "m.so"], ["opperf", "--ops", "exp"]])
@pytest.mark.parametrize(
    ("job", "status", "message"), [("has_a_bug", 4, "KeyError: 'planted'"), ("loses_the_device", 3, "device was lost")]
)
def test_a_remote_job_tells_a_bug_from_a_lost_device(words, job, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.so").write_bytes(b"never loaded")
    imports = "from support import child_jobs; from debugexec._runtime.remote import connection"
    child_jobs.plant(monkeypatch, f"{imports}; connection.connect = child_jobs.{job}")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        done = cli(*words, "--rpc", f"127.0.0.1:{unused.getsockname()[1]}", status=status)
    assert message in done.err and not done.out


def test_the_help_lists_the_status():
    assert "4 debugexec itself failed" in " ".join(cli("--help").out.split())
