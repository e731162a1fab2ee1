"""Walking a model up to one node, and writing the files that `rerun_script` reads."""

import contextlib
import itertools
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._base import Array, reraised_as, warn
from debugexec._base.linker import require_linker
from debugexec._dump import values
from debugexec._dump.dump import Dump, contents
from debugexec._measure import input_forms
from debugexec._measure.capture import Announcer
from debugexec._process import progress
from debugexec._runtime import compat, tensors
from debugexec._runtime.inputs import Inputs
from debugexec._runtime.library import as_file
from debugexec._runtime.program import Call, Program, StopWalk
from debugexec._runtime.relax import vm_layout
from debugexec._types import Node
from debugexec._types.run import InputForm
from debugexec._workflows.extract import SCRIPT
from debugexec.errors import InputError

# TVM unpacks the modules that a library embeds only if it finds this symbol.
_EMBEDDED_MODULES = b"__tvm_ffi__library_bin\0"


def write_node(dump: Dump, node: Node, program: Program, library: Path | None, folder: Path) -> None:
    """`library` is the file that the program was loaded from, where that is known."""
    if program.is_remote:
        raise InputError("A node is extracted on this machine. Give the model's file, or a module on a local device.")
    if program.hides_kernels:
        raise InputError("A module from debug_create hides its kernels. Pass model=(graph, lib).")
    taker = _Taker(dump, node, program)
    with program.inputs.replaced(_inputs_in(dump, program.inputs)), contextlib.suppress(StopWalk):
        program.walk(taker)
    if taker.node is None:
        raise _another_model(dump, f"it has no node {node.index}")
    progress.beat("writing the node's files", expected_s=None)
    kind, _, index = compat.device_label(program.device).partition(":")
    description = {
        "index": node.index,
        "name": taker.node.name,
        "layers": node.layers,
        "kernel": taker.node.kernel,
        "library": _write_library(_owner(program.module, taker.node.kernel), library, folder, program.is_local_cpu),
        "tvm_version": compat.VERSION,
        "target": dump.conditions.target,
        "device": kind,
        "device_index": int(index),
        "arguments": taker.described,
        "outputs": list(taker.expected),
    }
    with reraised_as(InputError, f"Cannot write in {folder.parent}: ", ". Choose another folder.", OSError):
        for name, arrays in (("arguments", taker.arguments), ("expected", taker.expected)):
            stored: Any = {f"arg{i}": array.view(values.stored_dtype(array.dtype.name)) for i, array in arrays.items()}
            np.savez(folder / f"{name}.npz", **stored)
        (folder / "node.json").write_text(json.dumps(description, indent=1) + "\n")
        shutil.copyfile(Path(__file__).with_name("rerun_script.py"), folder / SCRIPT)


class _Taker(Announcer):
    """Stops at the wanted node, and holds each node on the way against the dump's."""

    def __init__(self, dump: Dump, wanted: Node, program: Program) -> None:
        self.node: Node | None = None
        self.described: list[dict[str, Any]] = []
        self.arguments: dict[int, Array] = {}
        self.expected: dict[int, Array] = {}
        self._dump = dump
        self._finished = {node.index: node for node in dump.nodes}
        self._wanted = wanted
        self._program = program

    def before(self, call: Call) -> None:
        super().before(call)
        node, is_wanted = call.node, call.node.index == self._wanted.index
        recorded = self._wanted if is_wanted else self._finished.get(node.index)
        if recorded is None or not _is_same_call(node, recorded):
            raise _another_model(self._dump, f"its node {node.index} calls {node.kernel!r} on other arguments")
        if not is_wanted:
            return
        if call.function is None or _owner(self._program.module, node.kernel) is None:
            raise InputError(
                f"Node {node.index} {node.name!r} is done by TVM's runtime, so it has no compiled kernel to "
                "extract. `debugexec tensors` shows its values."
            )
        self.node = node
        self.described = [{"role": arg.role, **self._take(call, i)} for i, arg in enumerate(node.args)]
        if node.index not in self._finished:  # it would crash again
            raise StopWalk

    def _take(self, call: Call, position: int) -> dict[str, Any]:
        value, arg = call.args[position], call.node.args[position]
        if not compat.is_tensor(value):
            if isinstance(value, compat.Shape):
                return {"shape": arg.shape}
            if value is None or isinstance(value, (int, float, str)):
                return {"value": value}
            raise InputError(
                f"Argument {position} of {call.node.describe()} is a {type(value).__name__}, which cannot be "
                "saved. Use steps() to look at this node inside the model."
            )
        for earlier, other in enumerate(call.args[:position]):
            alike = compat.is_tensor(other) and tensors.info_of(other) == tensors.info_of(value)
            if alike and compat.address(other) == compat.address(value):
                return {"same_as": earlier}
        if arg.role != "output":
            self.arguments[position] = tensors.read(value)
        source = {"name": arg.name} if arg.name else {"node": arg.node} if arg.node is not None else {}
        return {**source, "shape": compat.shape_of(value), "dtype": str(value.dtype)}

    def after(self, call: Call) -> None:
        if self.node is None:
            return
        positions = self._program.output_positions(call)
        for output, (position, info) in enumerate(zip(positions, self._wanted.outputs, strict=False)):
            self.expected[position] = found = tensors.read(call.args[position])
            if info.file:
                self.expected[position] = self._dump.tensor(call.node.index, output).reshape(found.shape)
                if self.expected[position].tobytes() != found.tobytes():
                    warn(
                        f"Output {output} of {call.node.describe()} is not what the dump holds, so the weights or "
                        "the device differ from that run's. The script checks against the dump's values."
                    )
        raise StopWalk


def _is_same_call(found: Node, recorded: Node) -> bool:
    if not recorded.args:  # a crash leaves only the node's names, and cuts long ones
        return found.kernel.startswith(recorded.kernel)
    signatures = [[(arg.shape, arg.dtype, arg.value) for arg in node.args] for node in (found, recorded)]
    return found.kernel == recorded.kernel and signatures[0] == signatures[1]


def _another_model(dump: Dump, evidence: str) -> InputError:
    return InputError(f"This model is not the build that {dump.path} came from: {evidence}. Give that build.")


def _inputs_in(dump: Dump, inputs: Inputs) -> dict[int, object]:
    """The dump's inputs by position, and its weights if it has any."""
    run = contents(dump).run
    stored = {info.name for info in run.inputs + run.weights if info.file}
    given: dict[int, object] = {}
    for position in range(len(inputs.specs)):
        name = inputs.label(position)
        form = run.input_forms.get(name) or _unrecorded_form(name, stored)
        if form and stored.issuperset(names := input_forms.item_names(name, form)):
            given[position] = input_forms.rebuild(form, map(dump.input, names))
        elif (
            position in inputs.unset() and not inputs.specs[position].is_weight and inputs.specs[position].dtype is None
        ):
            raise InputError(
                f"{dump.path} does not hold the input {name!r}. Profile the model again. If that input is an opaque "
                "object, which no dump holds, set it on a module from create() and pass that as model=."
            )
    if not given and any(not spec.is_weight and spec.dtype for spec in inputs.specs):
        raise InputError(f"{dump.path} holds none of this model's inputs. Profile the model, and use that dump.")
    return given


def _unrecorded_form(name: str, stored: set[str | None]) -> InputForm | None:
    """A tensor; or, in an older dump, a flat tuple of tensors."""
    if name in stored:
        return InputForm("tensor")
    count = next(position for position in itertools.count() if f"{name}[{position}]" not in stored)
    return InputForm("tuple", (InputForm("tensor"),) * count) if count else None


def _owner(module: compat.Module, kernel: str) -> compat.Module | None:
    if module.implements_function(kernel):
        return module
    return next((owner for child in compat.imports_of(module) if (owner := _owner(child, kernel)) is not None), None)


def _write_library(owner: compat.Module, path: Path | None, folder: Path, on_cpu: bool) -> str:
    """The file's name. Kernels that were compiled in this process are linked without the model's weights."""
    if path is None and compat.module_kind(owner) == "library":
        raise InputError("TVM cannot save a library that it has loaded. Pass model=(graph, path of the library).")
    if path is None:
        require_linker("Writing the kernel's library", "Or extract from a saved .so, with --model.")
    with as_file(path) if path else contextlib.nullcontext() as loadable:
        return _write_loadable(owner, loadable, folder, on_cpu)


def _write_loadable(owner: compat.Module, path: Path | None, folder: Path, on_cpu: bool) -> str:
    name = f"kernel{path.suffix if path else '.so'}"
    with reraised_as(
        InputError,
        "Cannot write the kernel's library: ",
        " Linking needs a C++ compiler.",
        (RuntimeError, ValueError, OSError),
    ):
        if path and on_cpu and path.suffix == ".so":
            _copy_without_weights(path, folder / name)
        elif path:
            shutil.copyfile(path, folder / name)
        else:
            owner.export_library(str(folder / name))
    return name


def _copy_without_weights(source: Path, destination: Path) -> None:
    """A linked file cannot be made shorter, so its Relax executable becomes a hole, which takes no space."""
    executable, contents = vm_layout.embedded_executable(source) or b"", source.read_bytes()
    start = contents.find(executable)
    before, after = contents[:start], contents[start + len(executable) :]
    if not executable or _EMBEDDED_MODULES not in before + after:
        destination.write_bytes(contents)
        return
    with destination.open("wb") as file:
        file.write(before.replace(_EMBEDDED_MODULES, _EMBEDDED_MODULES.upper()))
        file.seek(start + len(executable))
        file.write(after.replace(_EMBEDDED_MODULES, _EMBEDDED_MODULES.upper()))
