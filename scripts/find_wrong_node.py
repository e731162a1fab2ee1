"""Finds the node at which a build first goes wrong, then extracts it for a bug report.

Without a model of yours it plants a fault: a compiler pass that swaps tanh for a crude approximation.
It needs the onnx extra: pip install onnx onnxruntime
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from tvm import relax, topi

import debugexec
from debugexec import graph_executor


def make_model(width: int, random: np.random.Generator) -> onnx.ModelProto:
    nodes, weights, last = [], [], "x"
    for layer, activation in enumerate(["Relu", "Tanh", "Sigmoid"]):
        weight = random.normal(0, width**-0.5, (width, width)).astype("float32")
        weights.append(numpy_helper.from_array(weight, f"w{layer}"))
        for op, inputs in [("MatMul", [last, f"w{layer}"]), (activation, [f"/layer.{layer}/MatMul"])]:
            last = f"/layer.{layer}/{op}"
            nodes.append(helper.make_node(op, inputs, [last], name=last))
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (4, width))] for name in ("x", last)]
    graph = helper.make_graph(nodes, "example", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def faulty_pipeline(module):
    def clipped(builder, call):
        return builder.call_te(topi.clip, call.args[0], -1.0, 1.0)

    return relax.get_pipeline("zero")(relax.transform.LegalizeOps({"relax.tanh": clipped})(module))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="an ONNX file")
    parser.add_argument("--inputs", type=Path, help="its inputs, as an .npz file")
    parser.add_argument("--out", type=Path, default=Path("find_wrong_node_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="a smaller example, for a quick run")
    args = parser.parse_args()
    if bool(args.model) != bool(args.inputs):
        parser.error("give both a model and --inputs, or neither")
    if args.model:
        model, inputs, pipeline = args.model, dict(np.load(args.inputs)), None
    else:
        width, random = 16 if args.small else 256, np.random.default_rng(0)
        model, pipeline = make_model(width, random), faulty_pipeline
        inputs = {"x": random.standard_normal((4, width), dtype="float32")}

    built = debugexec.build(model, pipeline=pipeline)
    result = debugexec.check(built, inputs, source=model, pipeline=pipeline, out=args.out)
    print(result.table())
    dump, fault = debugexec.open_dump(args.out), result.first_divergence
    print(f"\nWrote {dump.path}")
    if fault is None or fault.index is None:
        sys.exit(result.outcome != "agrees")

    # Stepping shows the node's tensors in the live run, where replace_output() could try a fix.
    module = graph_executor.create(*built)
    for step in module.steps(**inputs):
        if step.node.index == fault.index:
            print(f"{fault.layer or fault.name} gives values from {step.outputs[0].min()} to {step.outputs[0].max()}")
            break
    script = debugexec.extract(dump, fault.index, dump.path / "node", model=built)
    print(f"Wrote {script}, which reruns that kernel on stock TVM.")


if __name__ == "__main__":
    main()
