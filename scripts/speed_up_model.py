"""Speeds a model up on this CPU: profile, follow the advice, rebuild, check the values, compare the times.

It needs the onnx extra: pip install onnx onnxruntime
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import debugexec
from debugexec import graph_executor

# For each kind of advice in a report, the arguments of `build` that follow it. Later ones win.
REMEDIES = {
    "vector-instructions": {"target": "native"},
    "unscheduled": {"schedule": "reorder"},
    "single-thread": {"schedule": "parallel"},
}


def make_model(width: int, random: np.random.Generator) -> onnx.ModelProto:
    nodes, weights, last = [], [], "x"
    for layer in range(3):
        weight = random.normal(0, width**-0.5, (width, width)).astype("float32")
        weights.append(numpy_helper.from_array(weight, f"w{layer}"))
        for op, inputs in [("MatMul", [last, f"w{layer}"]), ("Relu", [f"/layer.{layer}/MatMul"])]:
            last = f"/layer.{layer}/{op}"
            nodes.append(helper.make_node(op, inputs, [last], name=last))
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (32, width))] for name in ("x", last)]
    graph = helper.make_graph(nodes, "example", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def make_inputs(graph: onnx.GraphProto, random: np.random.Generator) -> dict[str, np.ndarray]:
    """An open batch size becomes 1 and any other open size 32. Integers are 1: a safe index, a full mask."""
    inputs, weights = {}, {weight.name for weight in graph.initializer}
    for value in graph.input:
        if value.name not in weights:
            declared = value.type.tensor_type
            shape = [dim.dim_value or (32 if axis else 1) for axis, dim in enumerate(declared.shape.dim)]
            dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
            inputs[value.name] = np.asarray(random.random(shape) if dtype.kind == "f" else np.ones(shape), dtype)
    return inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="an ONNX file; without it, one is made")
    parser.add_argument("--inputs", type=Path, help="an .npz file; without it, values are made up")
    parser.add_argument("--out", type=Path, default=Path("speed_up_model_out"), help="default: %(default)s")
    parser.add_argument("--small", action="store_true", help="a smaller example, for a quick run")
    args = parser.parse_args()
    random = np.random.default_rng(0)
    model = args.model or make_model(128 if args.small else 768, random)
    if args.inputs:
        inputs = dict(np.load(args.inputs))
    else:
        inputs = make_inputs((onnx.load(model, load_external_data=False) if args.model else model).graph, random)
    options = {"input_shapes": {name: array.shape for name, array in inputs.items()}}

    print("1. Profile the default build\n", flush=True)
    before = debugexec.build(model, **options)
    report = graph_executor.create(*before, dump_root=args.out, tensors="none").profile(number=5, **inputs)
    print(report.table())

    advised = {advice["kind"] for advice in report.to_dict()["advice"]}
    changes = {name: value for kind in REMEDIES if kind in advised for name, value in REMEDIES[kind].items()}
    if not changes:
        sys.exit(f"\nNo advice that a rebuild could follow. Wrote {report.dump.path}")
    print(f"\n2. Follow the advice: rebuild with {changes}", flush=True)
    after = debugexec.build(model, **options, **changes)

    print("\n3. Check the new build against ONNX Runtime\n", flush=True)
    checked = debugexec.check(after, inputs, source=model)
    print(checked.table())
    if checked.outcome != "agrees":
        sys.exit("The new build is not shown to be right, so its speed does not matter yet.")

    print("\n4. Compare the two, in pairs of fresh processes\n", flush=True)
    compared = debugexec.compare(before, after, inputs=inputs, pairs=10, max_pairs=10)
    print(compared.table())
    library, results = args.out / "fast.so", args.out / "compare.json"
    debugexec.save(*after, library)
    results.write_text(compared.json())
    print(f"\nThe new build runs at {1 / compared.to_dict()['end_to_end']['ratio']:.1f} times the speed.")
    print(f"Wrote {library} and {results}")


if __name__ == "__main__":
    main()
