"""One instrumented run of an unchanged Relax executable, turned into kernel calls."""

import functools
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from debugexec._runtime import compat, tensors
from debugexec._runtime.compat import Function, Tensor, Value
from debugexec._runtime.inputs import Inputs
from debugexec._runtime.program import Call, Observer, Recording
from debugexec._runtime.relax import vm_layout
from debugexec._runtime.relax.memory import MemoryMap, Origin, rebuild
from debugexec._runtime.relax.sites import SiteCursor
from debugexec._types import Node, Role, Site

_BUILTINS = """alloc_shape_heap alloc_storage alloc_tensor check_func_info check_prim_value_info check_shape_info
    check_string_info check_tensor_info check_tuple_info copy debug_print ensure_zero_offset invoke_closure
    invoke_debug_func make_closure make_prim_value make_shape make_tuple match_prim_value match_shape null_value
    read_if_cond shape_of tensor_to_shape tuple_getitem tuple_reset_item"""
# The VM's own work. Its cost is the gap between the node sum and the end-to-end time.
_BOOKKEEPING = frozenset(
    {f"vm.builtin.{name}" for name in _BUILTINS.split()}
    | {"relax.run.print", "relax.run.assert_op", *compat.VIEW_FUNCTIONS}
)
_SHAPE_ARITHMETIC = re.compile(r"(shape_func|compute_symbolic_expr)_?\d*")
# Libraries from before TVM 0.26 call a kernel with symbolic arguments through this.
_INDIRECT_CALL = "vm.builtin.call_tir_dyn"


@functools.lru_cache(maxsize=1 << 14)
def is_bookkeeping(name: str) -> bool:
    return name in _BOOKKEEPING or bool(_SHAPE_ARITHMETIC.fullmatch(name))


def is_vm_function(name: str) -> bool:
    """Whether it belongs to the VM, and not to the model's library."""
    return name in _BOOKKEEPING or name.startswith("vm.builtin.")


@dataclass
class _Running:
    call: Call
    kept: list[Value]
    site: Site | None
    snapshots: dict[int, Tensor]
    started: float = 0.0


class RelaxWalk:
    """`overwrites` outlives the walk: for each kernel seen, the arguments that it was caught writing."""

    def __init__(
        self,
        inputs: Inputs,
        functions: Collection[str],
        cursor: SiteCursor | None,
        overwrites: dict[str, set[int]],
        kernel_name: Callable[[Function], str],
        observer: Observer,
        is_remote: bool = False,
    ) -> None:
        self.error: BaseException | None = None
        """What a callback raised, before TVM rebuilt it as a RuntimeError."""
        self.originals: list[tuple[Tensor, Tensor]] = []
        self._functions = functions
        self._cursor = cursor
        self._overwrites = overwrites
        self._kernel_name = kernel_name
        self._observer = observer
        self._memory = MemoryMap(vm_layout.remote_address if is_remote else compat.address)
        self._uses: Counter[str] = Counter()
        self._recorded: list[Call] = []
        self._running: _Running | None = None
        for position, value in inputs.values.items():
            role: Role = "weight" if inputs.specs[position].is_weight else "input"
            for name, tensor in tensors.named_leaves(inputs.label(position), value):
                self._memory.adopted(tensor, Origin(role, name=name))

    @property
    def running_node(self) -> Node | None:
        return self._running.call.node if self._running else None

    @property
    def has_started(self) -> bool:
        return bool(self._uses)

    def instrument(self, function: Function, name: str, before: bool, result: Value, *args: Value) -> None:
        try:
            if is_bookkeeping(name):
                if not before:
                    self._follow(name, result, args)
            elif name in self._functions:
                if self._cursor:
                    self._cursor.enter(str(name)) if before else self._cursor.leave()
            elif before:
                self._begin(function, str(name), args)
            else:
                self._end(result)
        except BaseException as error:
            self.error = error
            raise RuntimeError("stopped by debugexec") from None

    def _follow(self, name: str, result: Value, args: Sequence[Value]) -> None:
        if name == "vm.builtin.alloc_tensor":
            self._memory.allocated(result, args[1])
        elif name in compat.VIEW_FUNCTIONS:
            self._memory.viewed(args[0], result)
        elif name == "vm.builtin.ensure_zero_offset":
            self._memory.rebased(args[0], result)
        elif name == "vm.builtin.read_if_cond" and self._cursor:
            self._cursor.branch(bool(result))

    def _begin(self, function: Function, kernel: str, args: Sequence[Value]) -> None:
        if kernel == _INDIRECT_CALL:
            function, kernel, args = args[0], self._kernel_name(args[0]), (*args[1:-1], *map(int, args[-1]))
        site = self._cursor.next(kernel) if self._cursor else None
        described = [self._memory.describe(arg) for arg in args]
        self._uses[kernel] += 1
        uses = self._uses[kernel]
        node = Node(
            len(self._recorded),
            kernel if uses == 1 else f"{kernel}#{uses}",
            kernel,
            site.layers if site else (),
            site.ops if site else (),
            tuple([argument for argument, _ in described]),
        )
        call = Call(node, function, args)
        self._observer.before(call)
        snapshots = {position: tensors.duplicate(args[position]) for position in self._suspects(call, site)}
        self._running = _Running(call, [kept for _, kept in described], site, snapshots, time.perf_counter())

    def _suspects(self, call: Call, site: Site | None) -> list[int]:
        """The arguments that this call may overwrite. Nothing in a bare executable marks them."""
        node = call.node
        if site and site.in_place:
            return list(site.in_place)
        read = [i for i, arg in enumerate(node.args) if arg.dtype and arg.role != "output"]
        if not any(arg.role == "output" for arg in node.args):
            return read
        if site or not read or compat.is_remote(call.args[read[0]].device):
            return []
        if node.kernel in self._overwrites:
            return [position for position in read if position in self._overwrites[node.kernel]]
        return [position for position in read if node.args[position].role != "weight"]

    def _overwritten(self, running: _Running, has_outputs: bool) -> list[int]:
        call, snapshots = running.call, running.snapshots
        if running.site and running.site.in_place:
            return list(running.site.in_place)
        known = self._overwrites.setdefault(call.node.kernel, set())
        known.update(i for i in snapshots if i not in known and not tensors.same_bits(call.args[i], snapshots[i]))
        found = sorted(known.intersection(snapshots))
        if found or has_outputs:
            return found
        # It changed no bit this time, as an in-place Relu of positive values does. By TVM's convention
        # the updated tensor comes first.
        return [position for position in snapshots if call.node.args[position].role != "weight"][:1]

    def _end(self, result: Value) -> None:
        ended, running, self._running = time.perf_counter(), self._running, None
        assert running is not None
        call, node, memory = running.call, running.call.node, self._memory
        fresh = [value for value, arg in zip(call.args, node.args, strict=True) if arg.role == "output"]
        passed = {memory.address(arg) for arg in call.args if compat.is_tensor(arg)} if result is not None else set()
        returned = [leaf for leaf in tensors.leaves(result) if compat.is_tensor(leaf)]
        new = [tensor for tensor in returned if memory.address(tensor) not in passed]
        overwritten = self._overwritten(running, bool(fresh) or result is not None)
        for position in overwritten:
            if not memory.is_planned(call.args[position]):
                self.originals.append((call.args[position], running.snapshots[position]))

        outputs = [*(call.args[position] for position in overwritten), *fresh, *new]
        values = running.site.values if running.site and len(running.site.values) == len(outputs) else ()
        # A site lists its outputs in the call's own order, which is ours unless in-place ones are mixed in.
        names = values if values and not (overwritten and fresh) else [None] * len(outputs)
        infos = tuple([tensors.info_of(tensor, name) for tensor, name in zip(outputs, names, strict=True)])
        for position, tensor in enumerate(outputs):
            mark = memory.adopted if position >= len(outputs) - len(new) else memory.written
            mark(tensor, Origin("node", node.index, position))
        node = Node(node.index, node.name, node.kernel, node.layers, node.ops, node.args, infos, len(overwritten))
        call.node, call.outputs, call.overwritten = node, outputs, tuple(overwritten)
        call.first_run_us = (ended - running.started) * 1e6
        self._recorded.append(Call(node, call.function, running.kept, (), call.overwritten, call.first_run_us))
        self._observer.after(call)

    def abandon(self) -> None:
        """A kernel that failed may have overwritten an input halfway."""
        if self._running:
            self.originals += [(self._running.call.args[i], copy) for i, copy in self._running.snapshots.items()]
            self._running = None

    def _needs_copy(self, output: Value) -> bool:
        """Whether it aliases an input, or is a view at an offset, which `.numpy()` misreads over RPC."""
        return compat.is_tensor(output) and (not self._memory.is_planned(output) or compat.byte_offset(output) > 0)

    def recording(self, result: Value) -> Recording:
        leaves, recorded = list(tensors.leaves(result)), self._recorded
        sources = tuple(self._memory.describe(leaf)[0] for leaf in leaves)
        outputs = [tensors.duplicate(leaf) if self._needs_copy(leaf) else leaf for leaf in leaves]
        return Recording(
            [call.node for call in recorded],
            lambda: [replace(call, args=rebuild(call.args)) for call in recorded],
            outputs,
            sources,
            self.originals,
        )
