"""Reruns one kernel of a model alone, on the arguments that it really had, then checks and times it.

It needs only TVM. node.json, beside this file, says which kernel it is. The exit status is 1 if an
output differs from the model's.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tvm

HERE = Path(__file__).resolve().parent
empty = tvm.runtime.empty if hasattr(tvm.runtime, "empty") else tvm.nd.empty


def find_owner(module: Any, kernel: str) -> Any:
    """The module that defines the kernel: TVM's timer does not look through imports."""
    if module.implements_function(kernel):
        return module
    imports = module.imports if hasattr(module, "imports") else module.imported_modules
    return next((owner for child in imports if (owner := find_owner(child, kernel)) is not None), None)


def typed(array: Any, dtype: str) -> Any:
    """NumPy's files hold bfloat16 and float8 as their bits."""
    return array.view(getattr(ml_dtypes, dtype)) if hasattr(ml_dtypes, dtype) else array


def load_arguments(described: list[dict[str, Any]], device: Any) -> list[Any]:
    stored = np.load(HERE / "arguments.npz")
    arguments: list[Any] = []
    for position, argument in enumerate(described):
        if "value" in argument:
            arguments.append(argument["value"])
        elif "same_as" in argument:
            arguments.append(arguments[argument["same_as"]])
        elif "dtype" in argument:
            tensor = empty(argument["shape"], argument["dtype"], device)
            if f"arg{position}" in stored and 0 not in argument["shape"]:
                tensor.copyfrom(typed(stored[f"arg{position}"], argument["dtype"]))
            arguments.append(tensor)
        else:
            arguments.append(tvm.runtime.ShapeTuple(argument["shape"]))
    return arguments


def matches(name: str, tensor: Any, expected: Any, rtol: float, atol: float) -> bool:
    found, dtype = tensor.numpy(), str(tensor.dtype)
    if found.tobytes() == expected.tobytes():
        print(f"{name}: identical to the model's")
        return True
    found, expected = (typed(array, dtype).astype("float64") for array in (found, expected))
    close = "float" in dtype and np.allclose(found, expected, rtol, atol, equal_nan=True)
    with np.errstate(invalid="ignore"):
        error = np.where(found == expected, 0, abs(found - expected)).max()
    print(f"{name}: {'close to' if close else 'DIFFERS from'} the model's, by up to {error:.3g}")
    return bool(close)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=10, help="samples to time; 0 only checks")
    parser.add_argument("--rtol", type=float, default=1e-5)
    parser.add_argument("--atol", type=float, default=1e-7)
    options = parser.parse_args()

    node = json.loads((HERE / "node.json").read_text())
    print(f"Node {node['index']} {node['name']!a}, layers {node['layers']!a}", flush=True)
    device = tvm.device(node["device"], node["device_index"])
    library = tvm.runtime.load_module(str(HERE / node["library"]))
    owner = find_owner(library, node["kernel"])
    arguments = load_arguments(node["arguments"], device)
    owner[node["kernel"]](*arguments)

    expected = np.load(HERE / "expected.npz")
    verdicts = [
        matches(f"Output {output}", arguments[position], expected[f"arg{position}"], options.rtol, options.atol)
        for output, position in enumerate(node["outputs"])
    ]
    if not verdicts:
        print("Nothing to compare with: this node left no output in the model's run.")
    if options.repeat > 0:
        timer = owner.time_evaluator(node["kernel"], device, number=1, repeat=options.repeat, min_repeat_ms=10)
        times = np.array(timer(*arguments).results) * 1e6
        print(
            f"Time alone: median {np.median(times):,.2f} us, from {times.min():,.2f} to {times.max():,.2f} "
            f"({len(times)} means of at least 10 ms each)"
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
