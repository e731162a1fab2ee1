"""`check`'s verdicts on ONNX's node conformance cases, beside whether stock TVM gives their expected outputs.

    python scripts/benchmarks/conformance.py RESULTS.jsonl [--only REGEX] [--redo-exceptions]

Each case adds a line to RESULTS, and a second run goes on where the first ended. A crash costs only its own case.
"""

import argparse
import contextlib
import io
import json
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from tabulate import tabulate

import debugexec
from debugexec._process import child, progress
from debugexec._process.supervisor import Worker
from debugexec.errors import DebugExecError

# Beyond a case's own tolerance but within this one, TVM is "close", and either verdict is fair.
CLEARLY_WRONG = {"rtol": 5e-2, "atol": 1e-2}


def arrays(values):
    """None where a value is a sequence, a map, an absent optional or text, which `check` takes no inputs of."""
    found = [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]
    if all(isinstance(each, (np.ndarray, np.generic)) and each.dtype.kind not in "OSU" for each in found):
        return list(map(np.asarray, found))
    return None


def leaves(value):
    if hasattr(value, "numpy"):
        return [value.numpy()]
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return [np.array(tuple(value), "int64")]
    return [np.asarray(value)] if np.isscalar(value) else [leaf for item in value for leaf in leaves(item)]


def stock(model, inputs, expected, rtol, atol):
    """How TVM fares without debugexec."""
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    try:
        with contextlib.redirect_stdout(io.StringIO()):  # the importer prints its operands when it fails
            module = from_onnx(model)
        machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
        actual = leaves(machine["main"](*map(tvm.runtime.tensor, inputs.values())))
    except Exception as error:
        return "cannot run", type(error).__name__
    found, wanted = ([f"{each.dtype}{list(each.shape)}" for each in side] for side in (actual, expected))
    if found != wanted:
        return "wrong", f"{found} for {wanted}"

    def is_close(**limits):
        return all(
            np.allclose(a.astype("float64"), b.astype("float64"), equal_nan=True, **limits)
            if "float" in b.dtype.name
            else np.array_equal(a, b)
            for a, b in zip(actual, expected, strict=True)
        )

    if is_close(rtol=rtol, atol=atol):
        return "right", ""
    return ("close" if is_close(**CLEARLY_WRONG) else "wrong"), "values"


def checked(model, inputs):
    try:
        document = debugexec.check(model, inputs).to_dict()
    except DebugExecError as error:
        return "refused", str(error)
    except Exception as error:
        return "bug", repr(error)
    return document["outcome"], document["verdict"]


def serve():
    warnings.simplefilter("ignore")
    while True:
        function, arguments = child.next_order()
        progress.beat("running a case")
        child.reply(function(*arguments))


class Runner(contextlib.ExitStack):
    """Runs functions in a worker, which it replaces after a crash or a hang."""

    worker = None

    def __call__(self, function, *arguments):
        self.worker = self.worker or self.enter_context(Worker(serve))
        self.worker.send((function, arguments))
        try:
            return self.worker.receive()
        except DebugExecError as error:
            self.close()
            self.worker = None
            return "crashed", str(error)


def judge(case, run):
    inputs, expected = map(arrays, case.data_sets[0])
    if inputs is None or expected is None:
        return {"stock": "not tensors", "check": "not run"}
    inputs = dict(zip((value.name for value in case.model.graph.input), inputs, strict=True))
    state, why = run(stock, case.model, inputs, expected, case.rtol, case.atol)
    outcome, verdict = ("not run", "") if state in ("cannot run", "crashed") else run(checked, case.model, inputs)
    return {"stock": state, "why": why, "check": outcome, "verdict": verdict}


def is_exception(row):
    if row["stock"] == "right":
        return row["check"] != "agrees"
    return row["check"] in ("bug", "crashed") or (row["stock"] == "wrong" and row["check"] != "diverged")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose name matches")
    parser.add_argument("--redo-exceptions", action="store_true")
    args = parser.parse_args()
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    rows = {row["name"]: row for row in map(json.loads, lines)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    with Runner() as run, args.results.open("a", buffering=1) as file:
        for case in cases:
            is_due = case.name not in rows or (args.redo_exceptions and is_exception(rows[case.name]))
            if is_due and re.search(args.only, case.name):
                rows[case.name] = {"name": case.name, **judge(case, run)}
                print(json.dumps(rows[case.name]), file=file)
    counts = Counter((row["stock"], row["check"]) for row in rows.values())
    print(f"{len(rows):,} of the {len(cases):,} cases of onnx {onnx.__version__}")
    print(tabulate([(*key, count) for key, count in sorted(counts.items())], ["Stock TVM", "check", "Cases"]))
    for row in filter(is_exception, rows.values()):
        print("\n{name}: TVM is {stock} {why}; check: {check}. {verdict}".format(**row))


if __name__ == "__main__":
    import conformance  # a worker finds its functions by their module's name

    conformance.main()
