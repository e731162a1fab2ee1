"""One peer's ratios against its own plain run, as JSON. cost.py starts it in that peer's environment."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnx
from models import LIGHT_MODELS, MINILM_SHAPES, chain, inputs_for

TINY = "1,000 tiny kernels"


def mean_seconds(action, count):
    started = time.perf_counter()
    for _ in range(count):
        action()
    return (time.perf_counter() - started) / count


def classic(model, inputs, tiny):
    """Each peer gives a function that measures one round: a plain run, a profiled pass and the node sum, in seconds."""
    import tvm
    from tvm import relay
    from tvm.contrib import graph_executor
    from tvm.contrib.debugger import debug_executor

    mod, params = relay.frontend.from_onnx(model, {name: array.shape for name, array in inputs.items()})
    # SimplifyExpr would add up the chain's constants, and gives up after 100 of them.
    with tvm.transform.PassContext(**{"opt_level": 0, "disabled_pass": ["SimplifyExpr"]} if tiny else {"opt_level": 3}):
        lib = relay.build(mod, f"llvm -mcpu={tvm.target.codegen.llvm_get_system_cpu()}", params=params)
    plain = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    debug = debug_executor.create(lib.get_graph_json(), lib.module, tvm.cpu())
    for module in (plain, debug):
        module.set_input(**inputs)
    debug.exit()

    def measure(count):
        few = mean_seconds(lambda: debug.run_individual(1), 1)
        started = time.perf_counter()
        times = debug.run_individual(1 + count)
        profiled = (time.perf_counter() - started - few) / count
        return mean_seconds(plain.run, count), profiled, sum(repeats[0] for repeats in times)

    return measure


def vm_profile(model, inputs, tiny):
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    mod = from_onnx(model, {name: array.shape for name, array in inputs.items()})
    mod = relax.transform.DecomposeOpsForInference()(mod)
    lib = relax.build(mod if tiny else relax.get_pipeline("zero")(mod), "llvm")
    plain, profiler = (relax.VirtualMachine(lib, tvm.cpu(), profile=profile) for profile in (False, True))
    arguments = [tvm.nd.array(array) for array in inputs.values()]

    def measure(count):
        count, reports = max(1, count // 10), []
        profiled = mean_seconds(lambda: reports.append(profiler.profile("main", *arguments)), count)
        calls = [call for call in json.loads(reports[-1].json())["calls"] if "vm.builtin" not in call["Name"]["string"]]
        node_sum = sum(call["Duration (us)"]["microseconds"] for call in calls) / 1e6
        return mean_seconds(lambda: plain["main"](*arguments), count), profiled, node_sum

    return measure


def onnxruntime(model, inputs, tiny):
    import onnxruntime as ort

    def session(prefix=None):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = int(os.environ.get("TVM_NUM_THREADS", 1)), 3
        # An idle session's spinning threads would slow the other session.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if tiny:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if prefix:
            options.enable_profiling, options.profile_file_prefix = True, prefix
        made = ort.InferenceSession(model.SerializeToString(), options)
        made.run(None, inputs)
        return made

    plain = session()

    def measure(count):
        with tempfile.TemporaryDirectory() as folder:
            profiler, files = session(f"{folder}/profile"), []
            profiled = mean_seconds(lambda: profiler.run(None, inputs), count)
            profiled += mean_seconds(lambda: files.append(profiler.end_profiling()), 1) / (count + 1)
            times = [event["dur"] for event in json.loads(Path(files[0]).read_text()) if event["cat"] == "Node"]
        after_warm_up = times[len(times) // (count + 1) :]
        return mean_seconds(lambda: plain.run(None, inputs), count), profiled, sum(after_warm_up) / count / 1e6

    return measure


def main(name, minilm):
    prepare = {"classic": classic, "vm-profile": vm_profile, "onnxruntime": onnxruntime}[name]
    models = {TINY: (chain(1000, (4,)), None), "MiniLM": (onnx.load(minilm), MINILM_SHAPES)}
    models |= {label: (onnx.load(path), None) for label, path in LIGHT_MODELS.items()}
    ratios = {}
    for label, (model, shapes) in models.items():
        try:
            measure = prepare(model, inputs_for(model, shapes), label == TINY)
        except Exception as error:  # an older importer refuses some models, which leaves their cells empty
            print(f"{name} cannot build {label}: {str(error)[-200:]}", file=sys.stderr)
            continue
        rounds = [measure(100 if label == TINY else 10) for _ in range(6)][1:]
        ratios[f"One more pass, {label}"] = statistics.median(profiled / plain for plain, profiled, _ in rounds)
        ratios[f"Node sum, {label}"] = statistics.median(total / plain for plain, _, total in rounds)
    print(json.dumps(ratios))


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    main(*sys.argv[1:])
