"""What `sanitize` costs on healthy models, and whether it stays quiet on them, under each schedule.

    python scripts/benchmarks/sanitize.py --minilm minilm.onnx --onnx resnet18.onnx --catalogue

The examination runs in this process, so that its CPU time can be told from building and loading.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from models import MINILM_SHAPES, inputs_for

from debugexec._build.options import SCHEDULES, BuildOptions
from debugexec._process import logs
from debugexec._session.model_source import ModelSource
from debugexec._types.memory_faults import History, Survey
from debugexec._workflows.sanitize.examiner import Examiner, open_sandboxed
from debugexec.opperf._cases.catalogue import CATALOGUE
from debugexec.opperf._modules import lookup
from debugexec.opperf._modules.tracing import trace
from debugexec.report._sanitize import SanitizeReport

MOST_SECONDS_ON_MINILM = 2.0
# TVM 0.27's own faults, which docs/reference/sanitize.md describes.
KNOWN_FAULTS = {("index_put", "parallel_order"), ("slice_scatter", "read_outside")}


def examine(name, source, inputs, options):
    """The report, and the CPU seconds of the examination and of one plain run."""
    with tempfile.TemporaryDirectory() as folder:
        session, sandbox = open_sandboxed(
            ModelSource.parse(source, options=options).for_other_processes(Path(folder), 0)
        )
    session.set_inputs(inputs)
    found = {}
    started = time.process_time()
    Examiner(session.program, sandbox, History(), lambda each: found.update({each.node.index: each})).walk()
    examined = time.process_time()
    session.program.whole_model().run()
    return SanitizeReport(Survey(name, tuple(found.values()))), examined - started, time.process_time() - examined


def run_model(path, shapes, options):
    model, generator = onnx.load(path), np.random.default_rng(0)
    inputs = inputs_for(model, shapes)
    if "input_ids" in inputs:
        inputs["input_ids"] = generator.integers(0, 30000, inputs["input_ids"].shape)
    report, seconds, plain = examine(path.name, model, inputs, BuildOptions.of(input_shapes=shapes, **options))
    target = f" (target: at most {MOST_SECONDS_ON_MINILM:g} s)" if shapes else ""
    print(f"{report}\n{seconds:.2f} s of CPU time{target}; a plain run takes {plain:.2f} s.\n", flush=True)
    return report.outcome == "clean"


def run_catalogue(options):
    cases = [(name, given) for name, entry in CATALOGUE.items() for given in entry.inputs]
    calls = examined = faulty = 0
    found = set()
    for name, given in cases:
        with logs.quiet():
            traced = trace(lookup.resolve(name), given, "float32")
        inputs = dict(enumerate(traced.arrays))
        report, _, _ = examine(f"{name} {given}", traced.module, inputs, BuildOptions.of(**options))
        document = report.to_dict()
        calls, examined = calls + document["calls"], examined + document["examined"]
        faulty += bool(report.findings)
        found |= {(name, each["kind"]) for each in report.findings}
        if report.findings or document["not_examined"]:
            print(report, end="\n\n", flush=True)
    print(f"Catalogue: findings in {faulty} of {len(cases)} cases; {examined} of {calls} calls examined.\n", flush=True)
    return found <= KNOWN_FAULTS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minilm", type=Path, help="all-MiniLM-L6-v2 as ONNX; it gets 32 tokens")
    parser.add_argument("--onnx", type=Path, nargs="+", default=[], help="other models, with fixed shapes")
    parser.add_argument("--catalogue", action="store_true", help="every default case of opperf")
    parser.add_argument("--schedule", nargs="+", default=["none", *SCHEDULES], choices=["none", *SCHEDULES])
    parser.add_argument("--target", default="llvm")
    args = parser.parse_args()
    models = [(args.minilm, MINILM_SHAPES)] * bool(args.minilm) + [(path, None) for path in args.onnx]
    if not (models or args.catalogue):
        parser.error("give --minilm, --onnx or --catalogue")
    quiet = []
    for schedule in args.schedule:
        print(f"== schedule: {schedule}, target: {args.target}", flush=True)
        options = {"target": args.target, "schedule": None if schedule == "none" else schedule}
        quiet += [run_model(path, shapes, options) for path, shapes in models]
        if args.catalogue:
            quiet.append(run_catalogue(options))
    return 0 if all(quiet) else 1


if __name__ == "__main__":
    raise SystemExit(main())
