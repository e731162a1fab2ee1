"""Running a model a node at a time.

The VM calls us and cannot be paused, so the walk runs on a thread of its own and waits there after each
node. Only one of the two threads works at a time.
"""

import atexit
import contextlib
import queue
import threading
from collections.abc import Generator, Iterator

from debugexec._base import Array, arrays
from debugexec._dump.classic.graph import NOP
from debugexec._dump.dump import check_output
from debugexec._measure.capture import Announcer
from debugexec._runtime import compat, tensors
from debugexec._runtime.compat import Tensor
from debugexec._runtime.program import Call, Observer, Program, Recording, StopWalk
from debugexec._runtime.relax.sites import flatten
from debugexec._types import Node
from debugexec.errors import InputError


class Step:
    """One node, just after it ran. Its tensors can be reached until the loop moves on."""

    def __init__(self, node: Node, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.node = node
        self._tensors: tuple[list[Tensor], list[Tensor]] | None = inputs, outputs

    @property
    def inputs(self) -> list[Array]:
        """Copies of the tensors that the kernel read, weights included, as they were before it ran."""
        return [tensors.read(tensor) for tensor in self._live()[0]]

    @property
    def outputs(self) -> list[Array]:
        """Copies: to change the run, use `replace_output`."""
        return [tensors.read(tensor) for tensor in self._live()[1]]

    def replace_output(self, array: object, output: int = 0) -> None:
        """Later nodes get these values in place of the kernel's."""
        outputs = self._live()[1]
        check_output(self.node, output)
        info = self.node.outputs[output]
        value = tensors.read(array) if compat.is_tensor(array) else array
        what = f"The replacement for output {output} of node {self.node.index} {self.node.name!r}"
        tensors.write(outputs[output], arrays.fit(value, info.shape, info.dtype, what))

    def _live(self) -> tuple[list[Tensor], list[Tensor]]:
        if self._tensors is None:
            raise InputError(
                f"The run has moved on from node {self.node.index} {self.node.name!r}, and its memory is reused. "
                "Read step.inputs and step.outputs inside the loop, and keep the arrays."
            )
        return self._tensors

    def __repr__(self) -> str:
        return f"<Step: {self.node.describe()}>"


class StateGuard(Announcer):
    """For a run that the user did not ask for: it ends before any call can change an opaque object."""

    def before(self, call: Call) -> None:
        if call.once:
            raise another_run_refused(f"the opaque object of {call.node.describe()}")
        super().before(call)


def another_run_refused(state: str) -> InputError:
    return InputError(
        f"This needs another run of the model, which would advance {state}. "
        "Call run(), profile() or steps(), each of which is one call of the model, and read what that gives."
    )


def run_until(program: Program, index: int, output: int) -> Tensor:
    """A copy of one node's output. The nodes after it do not run."""
    found = []

    class Taker(StateGuard):
        def after(self, call: Call) -> None:
            if call.node.index == index:
                found.append(tensors.duplicate(call.outputs[output]))
                raise StopWalk

    with contextlib.suppress(StopWalk):
        program.walk(Taker())
    return found.pop() if found else None


class Walker(Observer):
    """A run that waits after each node. While it is `started`, nothing else can run the model."""

    def __init__(self, program: Program) -> None:
        if program.hides_kernels:
            raise InputError("A module from debug_create hides its kernels' arguments. Use create(graph, lib, device).")
        program.inputs.arguments()
        self._program = program
        self._thread = threading.Thread(target=self._walk, name="debugexec-steps", daemon=True)
        self._events: queue.SimpleQueue[Step | Recording | BaseException] = queue.SimpleQueue()
        self._turn = threading.Semaphore(0)
        self._stopping = False
        self._must_finish = bool(program.inputs.opaque())
        """Half a run would leave an opaque object in a state that no call of the model does."""
        self._inputs: list[Tensor] = []
        functions = program.info.functions.values() if program.info else ()
        self._in_place_kernels = {site.kernel for sites in functions for site in flatten(sites) if site.in_place}

    @contextlib.contextmanager
    def started(self) -> Iterator["Walker"]:
        # A loop that is left open at exit must be ended while its thread can still run.
        atexit.register(self._stop)
        with self._program.inputs.reserved(self._thread):
            try:
                self._thread.start()
                yield self
            finally:
                self._stop()
                atexit.unregister(self._stop)

    def steps(self) -> Generator[Step, None, Recording]:
        while isinstance(event := self._advance(), Step):
            try:
                yield event
            finally:
                event._tensors = None
        return event

    def _advance(self) -> Step | Recording:
        self._turn.release()
        event = self._events.get()
        if isinstance(event, BaseException):
            raise event
        return event

    def _stop(self) -> None:
        """Waits for the kernel that is running, or for the rest of a run that must finish."""
        self._stopping = True
        self._turn.release()
        if self._thread.is_alive():
            self._thread.join()

    def _wait_for_turn(self) -> None:
        if not self._stopping:
            self._turn.acquire()
        if self._stopping and not self._must_finish:
            raise StopWalk

    def _walk(self) -> None:
        program = self._program
        outcome: Recording | BaseException
        try:
            self._wait_for_turn()
            viewed = _viewed_inputs(program)
            try:
                outcome = program.walk(self)
            finally:
                tensors.restore(viewed)
        except BaseException as error:
            outcome = error
        # A queued exception would keep the walk's tensors alive through its traceback.
        if not self._stopping:
            self._events.put(outcome)

    def before(self, call: Call) -> None:
        node = call.node
        if call.function is None or self._stopping:
            return
        # What a kernel overwrites is known only afterwards. Weights are large, and safe if a description says so.
        is_bare = self._program.kind == "relax" and self._program.info is None
        suspect = is_bare or call.overwritten or node.kernel in self._in_place_kernels
        spares_weights = not suspect and any(arg.role == "output" for arg in node.args)
        self._inputs = [
            value if arg.role == "weight" and spares_weights else tensors.duplicate(value)
            for value, arg in zip(call.args, node.args, strict=True)
            if arg.role != "output" and compat.is_tensor(value)
        ]

    def after(self, call: Call) -> None:
        self._must_finish |= call.once
        if self._stopping:
            self._wait_for_turn()
            return
        inputs, self._inputs = self._inputs, []
        if call.function is None:  # a view: its input is its output, in another shape
            pairs = zip(call.node.args, call.outputs[:1], strict=False)
            inputs = [tensors.duplicate(compat.view(view, arg.shape or (), arg.dtype or "")) for arg, view in pairs]
        self._events.put(Step(call.node, inputs, list(call.outputs)))
        self._wait_for_turn()


def _viewed_inputs(program: Program) -> list[tuple[Tensor, Tensor]]:
    """Replacing the output of a `__nop` writes to its input, which may be the model's."""
    names = {arg.name for node in program.planned_nodes() if node.kernel == NOP for arg in node.args}
    values = program.inputs.values.items()
    return [(value, tensors.duplicate(value)) for position, value in values if program.inputs.label(position) in names]
