"""A VM of debugexec's own under the native hooks, which gives the node times of each call as it returns."""

import weakref
from collections.abc import Sequence

from debugexec._base import cause
from debugexec._measure.live.native import attachment
from debugexec._measure.live.native.reading import Reader
from debugexec._measure.live.plan import Wishes
from debugexec._runtime import compat, interrupts, tensors
from debugexec._runtime.program import kernel_error
from debugexec._runtime.relax import vm_layout
from debugexec._runtime.relax.program import RelaxProgram
from debugexec._types import Node
from debugexec.errors import KernelError


class HookedVm:
    """Raises UnavailableError where the hooks cannot be used."""

    def __init__(self, program: RelaxProgram) -> None:
        self._hooks = attachment.Hooks(Wishes())
        vm = vm_layout.start_vm(program.module, program.devices)
        self._function = vm[program.entry]
        self._reader = Reader(self._hooks.log, self._hooks.attach(vm, attachment.plan_of(vm)))
        weakref.finalize(self, self._hooks.detach)

    def run(
        self, arguments: Sequence[compat.Value], nodes: Sequence[Node]
    ) -> tuple[list[compat.Value], list[int], list[int]]:
        """The outputs, and the start and the end of each of `nodes`, which must be the calls that it makes."""
        try:
            with interrupts.preserved():
                result = self._function(*arguments)
        except Exception as error:
            if self._reader.has_failed_in_kernel:
                raise kernel_error(nodes[len(self._reader.open_call()[0]) - 1], error) from error
            raise KernelError(f"The VM failed between two kernels: {cause(error)}") from error
        self._hooks.synchronise()
        return list(tensors.leaves(result)), *self._reader.open_call()
