"""Running a build on the stock VM, with the site of each kernel call, apart from debugexec's own runtime."""

import json
from typing import NamedTuple

import tvm

from debugexec._runtime.relax.sites import SiteCursor
from debugexec._types.build_info import BuildInfo, Site
from debugexec._types.nodes import Argument


class Call(NamedTuple):
    kernel: str
    site: Site | None
    args: list[Argument]
    outputs: list


def info_of(graph):
    return BuildInfo.from_document(json.loads(graph))


def run_with_sites(graph, lib, *inputs, entry="main"):
    """The kernel calls of one run, and its outputs as a list of arrays."""
    info = info_of(graph)
    cursor, calls = SiteCursor(info, entry), []

    def observe(_function, name, before, result, *args):
        if name in info.functions:
            cursor.enter(name) if before else cursor.leave()
        elif not before and name == "vm.builtin.read_if_cond":
            cursor.branch(bool(result))
        elif not before and not name.startswith(("vm.builtin.", "shape_func")):
            site = cursor.next(name)
            count = len(site.values) if site else 0
            tensors = [result] if result is not None else args[len(args) - count :]
            outputs = [tensor.numpy() for tensor in tensors if isinstance(tensor, tvm.runtime.Tensor)]
            calls.append(Call(name, site, [_argument(arg) for arg in args], outputs))
        return 0

    machine = tvm.relax.VirtualMachine(lib, tvm.cpu())
    machine.set_instrument(observe)
    result = machine[entry](*map(tvm.runtime.tensor, inputs))
    machine.set_instrument(None)
    return calls, _arrays(result)


def run_plain(lib, *inputs):
    return _arrays(tvm.relax.VirtualMachine(lib, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs)))


def stock_build(module, target="llvm"):
    """TVM's fusing pipeline, with nothing of debugexec."""
    target = tvm.target.Target(target)
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    return tvm.compile(module, target, relax_pipeline=tvm.relax.get_default_pipeline(target))


def named_values(calls):
    return {
        name: output
        for call in calls
        if call.site
        for name, output in zip(call.site.values, call.outputs, strict=False)
        if name
    }


def _argument(arg):
    if isinstance(arg, tvm.runtime.Tensor):
        return Argument("node", tuple(arg.shape), str(arg.dtype))
    return Argument("scalar", value=arg) if isinstance(arg, (int, float)) else Argument("other")


def _arrays(result):
    return [result.numpy()] if isinstance(result, tvm.runtime.Tensor) else [item.numpy() for item in result]
