"""The inputs and outputs of a model, under the names and with the shapes of classic TVM's `GraphModule`."""

import io
import numbers
from collections.abc import Callable
from typing import Any

from debugexec._base import counted, listing
from debugexec._classic.module_session import ModuleSession, copy_into
from debugexec._runtime import compat
from debugexec._session.session import SessionFacade, exclusively
from debugexec.errors import InputError

# These are answered here, and not by TVM's executor, so that what is set through them is known to be set.
_OWN_FUNCTIONS = """set_input set_input_zero_copy set_output_zero_copy load_params get_input get_input_index
    get_num_inputs get_num_outputs get_output debug_get_output"""


class GraphModule(SessionFacade):
    _session: ModuleSession

    @exclusively
    def set_input(self, /, key: object = None, value: object = None, **params: object) -> None:
        """By name or index, or as keywords. The values are copied."""
        self._session.inputs.set(self._named(key, value, params))

    @exclusively
    def set_input_zero_copy(self, /, key: object = None, value: object = None, **params: object) -> None:
        """Each later run sees what the tensors hold by then. They are copied for it, and never written to."""
        self._session.inputs.link(self._named(key, value, params))

    def _named(self, key: object, value: object, params: dict[str, object]) -> dict[Any, object]:
        params = self._session.without_folded(params)
        if isinstance(key, (str, numbers.Integral)):
            return {key: value, **params}
        if key is None or "key" in self._session.inputs:  # attention layers do have inputs of these names
            return params | {name: array for name, array in (("key", key), ("value", value)) if array is not None}
        raise InputError(
            f"An input is given by its name or index, not by {type(key).__name__}. "
            "Call set_input(name, array) or set_input(**arrays)."
        )

    @exclusively
    def set_output_zero_copy(self, key: int | str, value: compat.Tensor) -> None:
        """Each later run leaves that output in `value`."""
        position = self._output_position(key, self.get_num_outputs())
        if not compat.is_tensor(value):
            raise InputError(f"An output needs a TVM tensor to be written to, not {type(value).__name__}.")
        self._session.output_targets[position] = value

    @exclusively
    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Weights from the contents of a .params file."""
        self._session.inputs.load_params(_params_file(params_bytes))

    @exclusively
    def share_params(self, other: Any, params_bytes: bytes | bytearray) -> None:
        """Each later run uses `other`'s values of the weights that `params_bytes` names."""
        inputs = self._session.inputs
        names = [param.name for param in inputs.wanted_params(_params_file(params_bytes))]
        if not hasattr(other, "get_input"):
            raise InputError(f"share_params takes another graph module, not {type(other).__name__}.")
        if isinstance(other, GraphModule):
            theirs = other._session.inputs
            missing = [name for name in names if name not in theirs or theirs.position(name) not in theirs.values]
        else:
            missing = [name for name in names if other.get_input(name) is None]
        if missing:
            raise InputError(f"The other module has no value for {listing(missing)}. Load its weights first.")
        inputs.link({name: other.get_input(name) for name in names})
        for name in names:
            inputs.mark_as_weight(inputs.position(name))

    def get_num_inputs(self) -> int:
        return len(self._session.inputs.specs)

    def get_input_index(self, name: str) -> int:
        """-1 where there is no such input."""
        return self._session.inputs.position(name) if name in self._session.inputs else -1

    def get_input_info(self) -> tuple[Any, Any]:
        """Shapes and dtypes by name, weights left out. A symbolic dimension is a string.

        Classic TVM leaves out only the weights that came through `load_params`, so there the same is done.
        """
        inputs = self._session.inputs
        specs = {
            inputs.label(position): spec
            for position, spec in enumerate(inputs.specs)
            if not (spec.name in inputs.loaded if compat.HAS_DEBUGGER else spec.is_weight)
        }
        return compat.input_info({n: s.shape for n, s in specs.items()}, {n: s.dtype for n, s in specs.items()})

    @exclusively
    def get_input(self, index: int | str, out: compat.Tensor = None) -> compat.Tensor:
        """The module's own tensor: writing to it sets the input."""
        return copy_into(out, self._session.inputs.lend(index))

    @exclusively
    def get_num_outputs(self) -> int:
        recording = self._session.recording
        return len(recording.outputs) if recording else self._session.program.output_count()

    @exclusively
    def get_output(self, index: int | str = 0, out: compat.Tensor = None) -> compat.Tensor:
        """An output of the last run, with nested tuples flattened. Later runs leave it as it is."""
        outputs = self._session.outputs()
        return copy_into(out, outputs[self._output_position(index, len(outputs))])

    def _output_position(self, key: int | str, count: int) -> int:
        position = self._session.program.output_named(key) if isinstance(key, str) else key
        if position is None or position not in range(count):
            raise InputError(f"The model has {counted(count, 'output')}; there is no output {key!r}.")
        return int(position)

    @property
    @exclusively
    def module(self) -> compat.Module:
        """Classic TVM's graph executor, which shares this module's inputs and weights."""
        if (executor := self._session.lend_executor()) is None:
            raise MissingModuleError(
                "There is no graph executor behind this module, as TVM dropped it in 0.20. "
                "Call the module's own methods; benchmark() times the whole model."
            )
        return executor

    def __getitem__(self, key: str) -> Callable[..., Any]:
        """A function of the graph executor. "run" is a plain run, with no timing and no dump."""
        if key == "run":
            return self._run_plainly
        return getattr(self, key) if key in _OWN_FUNCTIONS.split() else self.module[key]  # type: ignore[no-any-return]

    @exclusively
    def _run_plainly(self) -> None:
        self._session.run_plainly()


class MissingModuleError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr` answers."""


def _params_file(params_bytes: object) -> io.BytesIO:
    if not isinstance(params_bytes, (bytes, bytearray, memoryview)):
        raise InputError("params_bytes must be the bytes of a .params file. For a dict, use set_input(**params).")
    return io.BytesIO(params_bytes)
