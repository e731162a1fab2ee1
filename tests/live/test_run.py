"""`debugexec run`, beside plain Python running the same script."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import onnx_models, relax_models, tiny_llm
from support.live_runs import counts

import debugexec
from debugexec._dump.live import open_live

RUN = ("-m", "debugexec", "run", "--out", "dumps")
CURIOUS = """
import atexit, os, pickle, sys, threading, time
class Thing: pass
atexit.register(lambda: print("bye", type(pickle.loads(pickle.dumps(Thing()))).__module__))
threading.Thread(target=lambda: (time.sleep(0.1), print("late"))).start()
print(sys.argv, sys.path, __name__, __file__, sorted(globals()), "numpy" in sys.modules, input())
os.write(2, b"native\\n")
if "raise" in sys.argv:
    1 / 0
sys.exit(7)
"""


def python(folder, *words, **options):
    return subprocess.run([sys.executable, *map(str, words)], cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "words", [["sub/app.py", "--watch", "-h", "--", "x"], ["-m", "sub.app", "--out", "--", "raise"]]
)
def test_the_script_cannot_tell(words, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/app.py").write_text(CURIOUS)
    plain, run = (python(tmp_path, *start, *words, input="typed\n") for start in ((), RUN))
    assert "typed\nlate\nbye __main__" in plain.stdout
    assert (run.returncode, run.stdout) == (plain.returncode, plain.stdout)
    assert run.stderr.startswith(plain.stderr)
    assert "No call" in run.stderr and not (tmp_path / "dumps").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_are_the_scripts(number, tmp_path):
    (tmp_path / "app.py").write_text("try: print(flush=True); input()\nfinally: print('cleaned')")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell ignores Ctrl-C in what it starts in the background, as CI may have started us.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([sys.executable, *RUN, "app.py"], cwd=tmp_path, **pipes, **options) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == -number
        assert (b"cleaned" in process.stdout.read()) == (number == signal.SIGINT)


def test_generation_is_bit_identical_and_named(tmp_path):
    done = python(tmp_path, *RUN, tiny_llm.SCRIPT, "--library", tiny_llm.library(), "--logits", "logits.npy")
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 2 and "decode" in done.stderr
    assert np.load(tmp_path / "logits.npy").tobytes() == tiny_llm.generate(*tiny_llm.load(), 16).tobytes()
    expected = {"_metadata": 1, "create_tir_paged_kv_cache": 1, "embed": 16, "prefill": 1, "decode": 15}
    assert counts(tmp_path / "dumps") == expected
    run = open_live(tmp_path / "dumps")
    for node in (node for entry in run.index.entries for route in entry.routes for node in run.dump(route).nodes):
        assert all(arg.name.removesuffix(".weight") in node.layers for arg in node.args if ".weight" in str(arg.name))
    assert run.dump(run.entry("decode").routes[0]).node("model.layers.1.mlp.down_proj")


CRASHING = """
import os, threading, numpy as np, tvm
from tvm.relax import VirtualMachine
def divide(count, divisor):
    vm = VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())
    arguments = [tvm.runtime.tensor(np.full(4, value, "int32")) for value in (6, divisor)]
    for _ in range(count):
        vm["main"](*arguments)
    return lambda: vm["main"](*arguments)
threads = [threading.Thread(target=divide, args=(100, 2)) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
again = divide(1, 3)
if os.fork() == 0:
    again(), again(), os._exit(0)
os.wait()
divide(1, 0)
"""


def test_a_crash_is_named_and_the_calls_of_every_vm_are_kept(tmp_path):
    relax_models.unfused(relax_models.integer_division()).export_library(str(tmp_path / "model.so"))
    (tmp_path / "app.py").write_text(CRASHING)
    done = python(tmp_path, *RUN, "app.py")
    assert done.returncode == -signal.SIGFPE, done.stderr
    assert "crashed (SIGFPE) in node 1 'divide' (layers unknown), in call 201 of 'main'" in done.stderr
    run = open_live(tmp_path / "dumps")
    (entry,) = run.index.entries
    assert (entry.calls, entry.failed_calls, run.index.failure.node.name) == (202, 1, "divide")
    calls = run.calls(entry.routes[0])
    assert calls.positions.tolist() == list(range(201)) and len(set(calls.threads)) > 1
    assert not debugexec.open_dump(tmp_path / "dumps").complete


def test_a_file_that_takes_the_number_of_ours_is_left_alone(tmp_path):
    code = """
import os, debugexec
os.closerange(3, 100)
files = [open(f"{number}.txt", "w") for number in range(20)]
with debugexec.Timeline().span("work"):
    pass
"""
    (tmp_path / "app.py").write_text(code)
    assert python(tmp_path, *RUN, "app.py").returncode == 0
    assert [path.stat().st_size for path in tmp_path.glob("*.txt")] == [0] * 20


def test_a_script_that_builds_its_own_model_gets_layer_names(tmp_path):
    code = """
import numpy as np, onnx, tvm
from tvm.relax.frontend.onnx import from_onnx
vm = tvm.relax.VirtualMachine(tvm.compile(from_onnx(onnx.load("model.onnx")), "llvm"), tvm.cpu())
vm["main"](tvm.runtime.tensor(np.ones((4, 16), "float32")))
"""
    (tmp_path / "app.py").write_text(code)
    onnx.save(model := onnx_models.mlp(layers=1), tmp_path / "model.onnx")
    assert python(tmp_path, *RUN, "app.py").returncode == 0
    named = [layer for node in debugexec.open_dump(tmp_path / "dumps").nodes for layer in node.layers]
    assert named == [node.name for node in model.graph.node]
