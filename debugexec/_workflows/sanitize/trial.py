"""One run of a call on guarded copies of its arguments, with guarded scratch memory and on one thread."""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from debugexec._base import Array, cause
from debugexec._process import progress
from debugexec._runtime.program import Call
from debugexec._types.memory_faults import STACK, Buffer
from debugexec._workflows.sanitize import native
from debugexec._workflows.sanitize.guards import ALIGNMENT, Fill, Slot, Slots, Stray, poison
from debugexec._workflows.sanitize.operands import Operand, moved

_TASKS = 16
# Poisoning the stack for a task, and copying the memory for a loop, would take most of the time of an inner loop.
_LOOPS_IN_DETAIL = 16
_DTYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_Task = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class Change(NamedTuple):
    """One piece of memory that gets another fill than the rest."""

    buffer: Buffer
    part: Literal["contents", "beyond"]
    fill: Fill
    nbytes: int = ALIGNMENT
    """How much of what lies just beyond the buffer's end."""


class Setup(NamedTuple):
    """Everything on which a correct kernel's results do not depend."""

    fill: Fill = "zero"
    at_end: bool = True
    """Whether buffers lie against the guard above them, or the one below."""
    tasks: Literal["in order", "out of order", "one"] = "in order"
    change: Change | None = None

    def fill_of(self, buffer: Buffer) -> Fill:
        return self.change.fill if self.change and self.change[:2] == (buffer, "contents") else self.fill


@dataclass
class Outcome:
    setup: Setup
    results: dict[Buffer, Array] = field(default_factory=dict)
    """The bytes of each output, and of each input that was stored to."""
    strays: defaultdict[Buffer, set[Stray]] = field(default_factory=lambda: defaultdict(set))
    scratch: dict[Buffer, None] = field(default_factory=dict)
    """In the order of their first allocation. Those of one size and dtype count as one."""
    parallel_loops: int = 0
    has_barrier: bool = False
    error: str | None = None
    """What the kernel raised."""

    def agrees_with(self, other: "Outcome") -> bool:
        if self.results.keys() != other.results.keys() or self.error != other.error:
            return False
        return all(np.array_equal(values, other.results[buffer]) for buffer, values in self.results.items())


def contents_poison(buffer: Buffer, fill: Fill) -> Array:
    """What lies in and around a buffer."""
    salt = 14 if buffer.argument is None else buffer.argument % 14
    is_untyped = buffer.argument is None and buffer.dtype == "uint8"  # scratch of any other type is counted in bytes
    return poison(fill, "int8" if is_untyped else buffer.dtype or "int8", salt)


class Sandbox:
    """Runs trials, one at a time."""

    def __init__(self, pointers: native.RuntimePointers) -> None:
        self.pointers = pointers
        self._slots = Slots()
        self._held: dict[Slot, Buffer] = {}
        self._outcome = Outcome(Setup())
        self._bug: BaseException | None = None
        methods: dict[str, Callable[..., int]] = {
            native.ALLOCATE: self._allocate,
            native.FREE: self._free,
            native.LAUNCH: self._launch,
            native.BARRIER: self._wait,
        }
        self._callbacks = {
            name: native.PROTOTYPES[name](
                functools.partial(self._call_back, method, 0 if name == native.ALLOCATE else -1)
            )
            for name, method in methods.items()
        }

    def run(
        self,
        call: Call,
        operands: Sequence[Operand],
        setup: Setup,
        stored_to: Collection[Buffer],
        on_fatal: Callable[[Outcome], None],
    ) -> Outcome:
        """`stored_to` are the inputs that an earlier trial saw written. `on_fatal` is called before a crash."""
        progress.beat("examining", call.node)
        outcome = self._outcome = Outcome(setup)
        args = list(call.args)
        slots = [self._copy(operand) for operand in operands]
        for operand, slot in zip(operands, slots, strict=True):
            if not operand.outputs and operand.buffer not in stored_to:
                slot.make_read_only()
            for position, offset in operand.offsets.items():
                args[position] = moved(args[position], slot.start + offset)

        def before_crash() -> None:
            self._release_all()
            on_fatal(outcome)

        assert call.function is not None
        with self.pointers.redirected(self._callbacks), self._slots.handling_faults(before_crash):
            try:
                native.run_kernel(call.function, args, setup.fill_of(STACK))
            except native.KernelFailure as failure:
                outcome.error = cause(failure)
        if self._bug:
            raise self._bug
        for operand, slot in zip(operands, slots, strict=True):
            is_expected = operand.outputs or operand.buffer in stored_to
            # A write just beyond an input opens all of it.
            if is_expected or slot.was_stored_to or (slot.is_writable and (slot.contents != operand.values).any()):
                outcome.results[operand.buffer] = slot.contents.copy()
        self._release_all()
        return outcome

    def _copy(self, operand: Operand) -> Slot:
        slot = self._place(operand.buffer, operand.values.size, operand.misalignment)
        if operand.is_fresh:
            slot.fill(contents_poison(operand.buffer, self._outcome.setup.fill_of(operand.buffer)))
        else:
            slot.contents[:] = operand.values
        return slot

    def _place(self, buffer: Buffer, nbytes: int, misalignment: int = 0) -> Slot:
        setup, slot = self._outcome.setup, self._slots.take(nbytes)
        self._held[slot] = buffer
        slot.place(nbytes, setup.at_end, contents_poison(buffer, setup.fill), misalignment)
        if setup.change and setup.change[:2] == (buffer, "beyond"):
            slot.fill_just_beyond(contents_poison(buffer, setup.change.fill), setup.change.nbytes)
        return slot

    def _release(self, slot: Slot) -> None:
        buffer = self._held.pop(slot)
        if strays := slot.strays():
            self._outcome.strays[buffer].update(strays)
        self._slots.give_back(slot)

    def _release_all(self) -> None:
        for slot in reversed(list(self._held)):
            self._release(slot)

    def _call_back(self, method: Callable[..., int], failure: int, *args: int) -> int:
        """ctypes would swallow an exception, and the kernel would get the blame for what follows."""
        try:
            return method(*args)
        except BaseException as error:
            self._bug = error
            return failure

    def _allocate(self, _device_type: int, _device: int, nbytes: int, code: int, bits: int) -> int:
        is_known = code in _DTYPE_CODES and bits in (16, 32, 64) and nbytes * 8 % bits == 0
        buffer = Buffer(None, (nbytes * 8 // bits,), f"{_DTYPE_CODES[code]}{bits}") if is_known else None
        buffer = buffer or Buffer(None, (nbytes,), "uint8")
        self._outcome.scratch[buffer] = None
        slot = self._place(buffer, nbytes)
        slot.fill(contents_poison(buffer, self._outcome.setup.fill_of(buffer)))
        return slot.start

    def _free(self, _device_type: int, _device: int, address: int) -> int:
        slot = next(
            (slot for slot, buffer in self._held.items() if slot.start == address and buffer.argument is None), None
        )
        if slot is None:
            return -1
        self._release(slot)
        return 0

    def _wait(self, _task: int, _group: int) -> int:
        self._outcome.has_barrier = True
        return 0

    def _launch(self, function: int, closure: int, wanted_tasks: int) -> int:
        setup = self._outcome.setup
        self._outcome.parallel_loops += 1
        in_detail = self._outcome.parallel_loops <= _LOOPS_IN_DETAIL
        count = 1 if setup.tasks == "one" else wanted_tasks or _TASKS
        group = ctypes.pointer(native.ParallelGroup(None, count))
        poisoned = functools.partial(native.call_on_stack, setup.fill_of(STACK), function)
        task: Callable[..., int] = poisoned if in_detail else _Task(function)

        def run(tasks: Sequence[int]) -> int:
            return min((task(number, group, closure) for number in tasks), default=0)

        if setup.tasks != "out of order":
            return run(range(count))
        backwards = range(count)[::-1]
        if not in_detail:
            return run(backwards)
        return self._as_if_at_once(lambda: run(backwards[::2]), lambda: run(backwards[1::2]))

    def _as_if_at_once(self, first: Callable[[], int], second: Callable[[], int]) -> int:
        """Neither sees what the other writes. That loses an update of a shared sum, which no mere order would."""
        shared = [slot.contents for slot in self._held if slot.is_writable]
        before = [memory.copy() for memory in shared]
        status = first()
        written = [memory.copy() for memory in shared]
        for memory, original in zip(shared, before, strict=True):
            memory[:] = original
        status = min(status, second())
        for memory, original, theirs in zip(shared, before, written, strict=True):
            # Where only the first wrote a byte, the second left the original, and that cancels out.
            memory ^= (theirs ^ original) * (memory == original)
        return status
