"""Shows a compiler fault from the IR that is saved in this folder. It needs only TVM and NumPy.

    python repeat.py

stage.json lists the builds. Each is finished with as few passes as can be, run, and held against the expected values.
The exit status is 1 if the fault shows, 0 if it does not, and 2 if a build cannot be made.
"""

import contextlib
import ctypes
import importlib
import json
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

FAULT_SHOWS, CANNOT_BUILD = 1, 2
_M_PERTURB = -6
_RELAX_PASSES = (
    *("ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite", "LowerAllocTensor"),
    *("LowerRuntimeBuiltin", "ComputePrimValue"),
)
_BLOCK_PASSES = ("LowerInitBlock", "ConvertBlocksToOpaque", "LowerMatchBuffer", "LowerOpaqueBlock")


def _native(name: str, *arguments: object) -> Any:
    """The pass as TVM's library has it, even where a program has replaced its Python wrapper."""
    return tvm.get_global_func(name)(*arguments)


def legalized(module: Any, target: Any) -> Any:
    passes = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan(), relax.transform.LegalizeOps()]
    with tvm.target.Target(target), tvm.transform.PassContext():
        return tvm.transform.Sequential(passes)(module.clone())


def _lowered(module: Any, target: Any) -> Any:
    functions = [each for each in module.functions.values() if isinstance(each, relax.Function)]
    firsts = [block.bindings[0].var for each in functions for block in each.body.blocks[:1] if block.bindings]
    if not any(variable.name == "shape_heap" for variable in firsts):  # VMShapeLower has yet to run
        passes = [_native(f"relax.transform.{name}") for name in _RELAX_PASSES]
        passes.append(_native("relax.transform.VMShapeLower", True))
        module = tvm.transform.Sequential(passes)(legalized(module, target))
    return _native("relax.transform.AttachGlobalSymbol")(module)


def _lowered_kernels(kernels: Any) -> Any:
    passes = [_native(f"s_tir.transform.{name}") for name in _BLOCK_PASSES]
    passes += [_native(f"tirx.transform.{name}") for name in ("FlattenBuffer", "BF16ComputeLegalize")]
    passes += [_native("tirx.transform.VectorizeLoop", False), _native("tirx.transform.MakePackedAPI")]
    is_packed = any(int(each.attrs.get("calling_conv", 0)) for each in kernels.functions.values())
    return tvm.transform.Sequential([*([] if is_packed else passes), _native("tirx.transform.BF16StorageLegalize")])(
        kernels
    )


def finish(module: Any, kernels: Any, target: Any, *, stock_tir: bool = False) -> Any:
    """Builds a Relax module from any stage. `kernels`, if given, are its TIR functions from a later stage."""

    def finalizers() -> Any:
        names = ("LowerTVMBuiltin", "LowerIntrin")
        return tvm.transform.Sequential([_native(f"tirx.transform.{name}") for name in names])

    def lower(own: Any) -> Any:
        return _lowered_kernels(own if kernels is None else kernels.clone())

    pipelines = importlib.import_module("tvm.tirx.compilation_pipeline").PIPELINE_MAP
    pipelines["fewest passes"] = lambda: (lower, finalizers, finalizers)
    target = tvm.target.Target(target)
    with tvm.transform.PassContext():
        with target:
            module = _lowered(module.clone(), target)
        return relax.build(module, target, relax_pipeline=None, tir_pipeline=None if stock_tir else "fewest passes")


def run(executable: Any, inputs: Sequence[Any], entry: str = "main") -> list[Any]:
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has it
        # New memory is filled with junk, so that a kernel which reads what it never wrote is not right by luck.
        ctypes.CDLL(None).mallopt(_M_PERTURB, 0xB4)
    machine = relax.VirtualMachine(executable, tvm.cpu())
    return list(_arrays(machine[entry](*(tvm.runtime.tensor(np.asarray(each)) for each in inputs))))


def _arrays(result: Any) -> Iterator[Any]:
    if hasattr(result, "numpy"):
        yield result.numpy()
    elif type(result).__name__ in ("Array", "list", "tuple"):
        for each in result:
            yield from _arrays(each)
    else:  # a shape or a number
        yield np.array(tuple(result), np.int64) if hasattr(result, "__len__") else np.asarray(result)


def _read_ir(path: Path, constants: list[Any]) -> Any:
    text, names = path.read_text(encoding="utf-8"), dict[str, Any]()
    for line in re.findall(r"^# (from tvm\S* import .*)$", text, re.MULTILINE):  # TVM prints its imports as comments
        exec(line, names)
    table = [relax.const(tvm.runtime.tensor(each)) for each in constants]
    names["metadata"] = dict.fromkeys(("ir.GenericConst", "relax.expr.Constant"), table)
    # TVM prints two things that it cannot read: line breaks in the messages of assertions, and this argument.
    text = re.sub(r'metadata\["\w+\.StringImm"\]\[\d+\]', '" "', text)
    text = re.sub(r"(R\.builtin\.alloc_tensor\(.*), ty_args=.*", r"\1)", text)
    return tvm.script.from_source(text, names, check_well_formed=False)


def _difference(actual: Any, expected: Any, rtol: float, atol: float) -> str | None:
    if actual.shape != expected.shape and not actual.size == expected.size == 1:
        return f"has shape {actual.shape}, and should have {expected.shape}"
    if rtol or atol:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    else:
        wrong = (actual != expected) & ((actual == actual) | (expected == expected))
    if not wrong.any():
        return None
    first = np.flatnonzero(wrong)[0]
    example = f"element {first} is {actual.flat[first]:.7g}, expected {expected.flat[first]:.7g}"
    return f"is wrong in {wrong.sum()} of {wrong.size} elements: {example}"


def _faults(results: list[Any], plan: dict[str, Any], arrays: dict[str, Any]) -> Iterator[str]:
    if len(results) != plan["output_count"]:
        yield f"it returns {len(results)} outputs, and should return {plan['output_count']}"
        return
    for output in plan["outputs"]:
        actual, expected = results[output["position"]], arrays[output["expected"]]
        if plan["same_dtypes"] and actual.dtype != expected.dtype:
            yield f"{output['name']!a} is {actual.dtype}, and should be {expected.dtype}"
        elif found := _difference(actual, expected, output["rtol"], output["atol"]):
            yield f"{output['name']!a} {found}"


def main(folder: Path) -> int:
    plan = json.loads((folder / "stage.json").read_text(encoding="utf-8"))
    with np.load(folder / "arrays.npz") as archive:
        arrays = {name: archive[name].view(dtype) for name, dtype in plan["dtypes"].items()}

    def read(name: str | None) -> Any:
        return _read_ir(folder / name, [arrays[each] for each in plan["constants"][name]]) if name else None

    print(f"TVM {tvm.__version__}; saved with {plan['tvm']}. Stage: {plan['stage']!a}")
    is_as_saved = []
    for build in plan["builds"]:
        executable = finish(
            read(build["module"]), read(build["kernels"]), build["target"], stock_tir=build["stock_tir"]
        )
        results = run(executable, [arrays[name] for name in plan["inputs"]], plan["entry"])
        faults = list(_faults(results, plan, arrays))
        print(f"{build['label']}: {'WRONG, ' + '; '.join(faults) if faults else 'right'}")
        is_as_saved.append(bool(faults) == build["is_wrong"])
    print("The fault shows." if all(is_as_saved) else "The fault does not show as it did.")
    return FAULT_SHOWS if all(is_as_saved) else 0


if __name__ == "__main__":
    try:
        sys.exit(main(Path(__file__).parent))
    except Exception:
        traceback.print_exc()
        sys.exit(CANNOT_BUILD)
