import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import child_jobs
from support.cli import cli
from support.rpc import rpc_server  # noqa: F401

from debugexec.opperf._cases.catalogue import CATALOGUE

QUICK = ("--warmup", 0, "--runs", 3)
OPERATORS = """
import pathlib, time
from tvm import relax, te

def raises(x):
    raise ZeroDivisionError("planted")

def crashes(x):
    far = relax.const([1 << 44], "int64")
    return relax.op.take(x, far, axis=0)

def hangs(x):
    pathlib.Path(__file__).with_name("hanging").touch()
    time.sleep(600)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OPERATORS)
    return tmp_path / "own.py"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("opperf") / "a.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEBUGEXEC_PEAK", "off")
        words = ("--shape", "data=4x6", "--attr", "axis=0", "--dtype", "float64", "--schedule", "reorder")
        cli("opperf", "--ops", "sum,softmax,argmax", *words, "--backward", *QUICK, "-o", path)
    return path


def test_a_result_file_holds_the_conditions_and_every_call(stored):
    document = json.loads(stored.read_text())
    assert (document["format"], document["version"], document["complete"]) == ("debugexec-opperf", 1, True)
    conditions = document["conditions"]
    asked = {"device": "cpu:0", "dtype": "float64", "schedule": "reorder", "timer": "native", "warmup": 0, "runs": 3}
    assert conditions.items() >= asked.items()
    assert conditions["tvm_version"] and conditions["threads"] and "llvm" in conditions["target"]
    total, softmax, argmax = document["results"]
    assert total["inputs"] == {"x": [4, 6], "axis": 0} and softmax["inputs"] == {"data": [4, 6], "axis": 0}
    assert argmax["memory_allocated_bytes"] == 6 * 8 and argmax["avg_time_backward"] is None
    assert total["avg_time_backward"] == pytest.approx(sum(total["backward_calls"]) / 3, abs=1e-6)
    assert total["unsupported_percentiles"] == ["p90", "p99"]


def test_an_operator_that_raises_crashes_or_hangs_costs_only_its_row(own):
    ops = f"exp,{own}:raises,{own}:crashes,log,{own}:hangs"
    done = cli("opperf", "--ops", ops, "--shape", "x=4x4", *QUICK, "--timeout", 8, "--format", "json", status=3)
    results = {result["op"]: result for result in done.json()["results"]}
    assert list(results) == ["exp", "raises", "crashes", "log", "hangs"] and done.json()["complete"]
    assert results["exp"]["avg_time"] > 0 and results["log"]["avg_time"] > 0 and "error" not in results["log"]
    assert "planted" in results["raises"]["error"]
    assert "SIGSEGV" in results["crashes"]["error"]
    assert "No progress for 8 s" in results["hangs"]["error"]
    assert "3 of 5 inputs failed" in done.err


def test_results_so_far_survive_ctrl_c(own, tmp_path):
    words = ["opperf", "--ops", f"exp,{own}:hangs,log", "--shape", "x=4x4", "-o", "cut.json"]
    command = [sys.executable, "-m", "debugexec", *words]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None and not (tmp_path / "hanging").exists():
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == 130
    document = json.loads((tmp_path / "cut.json").read_text())
    assert not document["complete"] and [result["op"] for result in document["results"]] == ["exp"]
    assert "INCOMPLETE" in cli("opperf", tmp_path / "cut.json").out


def test_a_remote_device_is_named_in_the_result(rpc_server):  # noqa: F811
    words = ("--ops", "relu,flatten", "--shape", "data=4x4", "--rpc", rpc_server.address, "--format", "json")
    document = cli("opperf", *words, *QUICK).json()
    assert document["conditions"]["remote"] == rpc_server.address
    assert [(row["kernels"], row["avg_time"] > 0) for row in document["results"]] == [(1, True), (0, True)]


def edited(stored, path, change):
    document = json.loads(stored.read_text())
    change(document)
    path.write_text(json.dumps(document))
    return path


def test_two_files_side_by_side(stored, tmp_path):
    def change(document):
        total, softmax, argmax = document["results"]
        total["avg_time_forward"] *= 2.5
        softmax.update(error="planted", avg_time_forward=None, avg_time_backward=None)
        argmax.update(op="<b>|new")
        document["conditions"]["threads"] += 1

    other = edited(stored, tmp_path / "b.json", change)
    document = cli("opperf", stored, other, "--format", "json").json()
    assert (document["compared"], document["differences"]) == (1, ["threads"])
    assert [row["ratio"] for row in document["results"]] == [pytest.approx(2.5), None, None, None]
    table = cli("opperf", stored, other).out
    assert all(text in table for text in ("2.50×", "error", "absent", "indicative", "differ in: threads", "1 of 4"))
    assert r"| &lt;b&gt;\|new" in cli("opperf", stored, other, "--format", "markdown").out
    page = cli("opperf", stored, other, "--format", "html").out
    assert "softmax" in page and "<b>|new" not in page


def test_listing_and_reading_need_no_tvm(stored):
    code = "import sys; sys.modules['tvm'] = None; from debugexec._cli.main import main; sys.exit(main(sys.argv[1:]))"
    for words, expected in [(["--list"], f"{len(CATALOGUE)} operators"), ([stored, stored], "1.00×")]:
        done = subprocess.run([sys.executable, "-c", code, "opperf", *words], capture_output=True, text=True)
        assert done.returncode == 0 and expected in done.stdout, done.stderr


def test_names_and_categories_add_up():
    listed = cli("opperf", "--list", "--ops", "nn.relu,topk", "--category", "attention", "--format", "json").json()
    assert [operator["op"] for operator in listed["operators"]] == ["relu", "topk", "attention", "attention_bias"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(version=2), "has version 2"),
        (lambda document: document.update(format="other"), "not a result file"),
        (lambda document: document["results"][0].update(avg_time="fast"), "is damaged"),
        (lambda document: document.pop("conditions"), "is damaged"),
        (lambda document: document.update(results=[]), "nothing to compare"),
    ],
)
def test_a_file_that_cannot_be_compared_is_refused(stored, tmp_path, change, message):
    assert message in cli("opperf", stored, edited(stored, tmp_path / "b.json", change), status=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--ops", "add,sofmax"], "Did you mean 'softmax'?"),
        (["--category", "pool"], "Did you mean 'pooling'?"),
        (["--ops", "absent.py:f"], "no file 'absent.py'"),
        (["--shape", "4x4"], "names no parameter"),
        (["--shape", "x=nx4"], "only numbers"),
        (["--runs", "0"], "runs must be"),
        (["-o", "."], "Cannot write"),
        (["absent.json"], "Cannot read"),
        (["a.json", "--ops", "add"], "not both"),
        (["a.json", "-o", "a.json"], "would overwrite"),
        (["--target", "nothing"], "Cannot use the target"),
    ],
)
def test_bad_usage_is_refused_before_any_operator_runs(words, message):
    done = cli("opperf", *words, status=2)
    assert message in done.err and not done.out


@pytest.mark.parametrize(("code", "status"), [("raise SystemExit(1)", 2), ("def leaves(x): raise SystemExit(1)", 3)])
def test_a_file_that_exits_costs_only_its_row(code, status, tmp_path):
    (tmp_path / "own.py").write_text(code)
    result = cli("opperf", "--ops", f"{tmp_path}/own.py:leaves,exp", "--shape", "x=8x8", *QUICK, status=status)
    assert "1 of 2 inputs failed" in result.err and "SystemExit" in result.err


def test_a_bug_of_ours_is_no_operators_error(monkeypatch):
    child_jobs.plant(monkeypatch, "from debugexec.opperf import _bench; _bench.time_calls = None")
    done = cli("opperf", "--ops", "exp", "--shape", "x=8x8", *QUICK, status=4)
    assert "TypeError" in done.err and not done.out
