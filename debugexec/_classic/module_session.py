"""A session with the habits of TVM's graph executor, on which classic scripts rely."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from debugexec._base import Array, listing, warn
from debugexec._runtime import compat, tensors
from debugexec._runtime.program import Observer, Program, Recording
from debugexec._session import generated_inputs
from debugexec._session.session import Session
from debugexec._types import InputSpec, Provenance
from debugexec.errors import DebugExecError, InputError

if compat.HAS_DEBUGGER:  # its scripts catch TVMError, which cannot be a base where that TVM is absent
    for _kind in DebugExecError.__subclasses__():
        _kind.__bases__ = (DebugExecError, compat.tvm.TVMError, *_kind.__bases__[1:])


class ModuleSession(Session):
    def __init__(self, program: Program, provenance: Provenance | None = None) -> None:
        super().__init__(program, provenance)
        self.output_targets: dict[int, compat.Tensor] = {}
        """The caller's tensors into which each run copies its outputs, by position."""
        self.executor_ran_last = False

    def set_inputs(self, values: Mapping[Any, object]) -> None:
        super().set_inputs(self.without_folded(values))

    def without_folded(self, values: Mapping[Any, object]) -> dict[Any, object]:
        """Scripts pass on the weights that they gave to relay.build, which has folded and renamed them."""
        if folded := self.program.folded_weights(values):
            warn(f"Passed over {listing(folded, 3)}: the graph has no such input, as the build folded its weights in.")
        return {name: value for name, value in values.items() if name not in folded}

    @contextlib.contextmanager
    def stand_in_inputs(self, weights: bool = True) -> Iterator[None]:
        """Classic scripts time a model without setting its inputs or `weights`. Those are made up, for this block."""
        inputs, provenance, unset = self.inputs, self.provenance, self.inputs.unset()
        specs = [inputs.specs[position] for position in unset]
        # Where no weight is known as such, several unset inputs are likely to be weights.
        are_data = len(unset) == 1 or any(spec.is_weight for spec in inputs.specs)
        are_data = are_data and not any(spec.is_weight for spec in specs)
        if not (compat.HAS_DEBUGGER and unset and (are_data or weights)):
            yield
            return
        self.provenance = replace(provenance, generated_inputs=tuple(map(inputs.label, unset)))
        try:
            remedy = "" if are_data else " The times hold, but the tensors mean nothing until load_params() is called."
            warn(f"{listing(self.provenance.generated_inputs)}: not set, so seeded values were made up.{remedy}")
            made = map(_kept_small, generated_inputs.generate(specs, {}), specs)
            with inputs.replaced(dict(zip(unset, made, strict=True))):
                yield
        finally:
            self.provenance = provenance

    def record(self, observer: Observer | None = None) -> Recording:
        with self.stand_in_inputs():
            return super().record(observer)

    def keep(self, recording: Recording, *, replayable: bool = True) -> Recording:
        super().keep(recording, replayable=replayable)
        self.executor_ran_last = False
        self._fill_targets()
        return recording

    def outputs(self) -> list[compat.Tensor]:
        if self.executor_ran_last:
            return self.program.executor_outputs()
        if self.recording is None:
            raise InputError("There is no output yet. Call run() first.")
        return self.recording.outputs

    def run_plainly(self) -> None:
        """With no timing and no dump; on the stock executor, where there is one."""
        self.inputs.refresh()
        if (executor := self.program.executor()) is None:
            self.record()
            return
        with self.stand_in_inputs(weights=False):  # it is run for its outputs
            self.inputs.arguments()
            executor["run"]()
        self.executor_ran_last, self._recorded_revision = True, None
        self._fill_targets()

    def lend_executor(self) -> compat.Module | None:
        """The stock executor, for a caller who may set inputs, run and read outputs through it."""
        if (executor := self.program.executor()) is None:
            return None
        self.inputs.refresh()
        for position, spec in enumerate(self.inputs.specs):
            if not spec.is_weight:
                self.inputs.lend(position)
        if self.recording and not self.executor_ran_last:
            self.program.put_executor_outputs(self.recording.outputs)
        self.executor_ran_last, self._recorded_revision = True, None
        return executor

    def _fill_targets(self) -> None:
        outputs = self.outputs() if self.output_targets else []
        for position, target in self.output_targets.items():
            copy_into(target, outputs[position], f"The tensor given for output {position}")


def _kept_small(values: Array, spec: InputSpec) -> Array:
    """Divides a weight by the number of terms that it sums, or a deep model would overflow."""
    if not (spec.is_weight and values.dtype.kind == "f" and values.size and values.ndim > 1):
        return values
    return (values * (len(values) / values.size)).astype(values.dtype)


def copy_into(out: compat.Tensor | None, tensor: compat.Tensor, what: str = "out") -> compat.Tensor:
    """`out` with the tensor's values, or the tensor itself where there is no `out`."""
    if out is None:
        return tensor
    wanted = tensors.info_of(tensor).describe()
    if not compat.is_tensor(out) or tensors.info_of(out).describe() != wanted:
        raise InputError(f"{what} must be a TVM tensor of {wanted}. Leave it out to get a new one.")
    tensor.copyto(out)
    return out
