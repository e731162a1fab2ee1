"""The inputs and outputs of a model, under the names and with the shapes of classic TVM's `GraphModule`."""

import contextlib
import io
import numbers
from collections.abc import Callable, Iterator
from typing import Any

from debugexec._base.messages import counted, listing, suggestion, warn
from debugexec._measure.capture import Announcer
from debugexec._runtime import compat, tensors
from debugexec._runtime.graph.program import GraphProgram
from debugexec._runtime.program import Program, Recording
from debugexec._session import generated_inputs
from debugexec.errors import InputError

# These are answered here, and not by TVM's executor, so that what is set through them is known to be set.
_OWN_FUNCTIONS = (
    "set_input",
    "set_input_zero_copy",
    "set_output_zero_copy",
    "load_params",
    "get_input",
    "get_input_index",
    "get_num_inputs",
    "get_num_outputs",
    "get_output",
    "debug_get_output",
)


class GraphModule:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._recording: Recording | None = None
        self._recorded_revision = -1
        self._output_targets: dict[int, Any] = {}
        self._executor_ran_last = False

    def set_input(self, /, key: Any = None, value: Any = None, **params: Any) -> None:
        """By name or index, or as keywords. The values are copied."""
        self._program.inputs.set(self._named(key, value, params))

    def set_input_zero_copy(self, /, key: Any = None, value: Any = None, **params: Any) -> None:
        """Each later run sees what the tensors hold by then. They are copied for it, and never written to."""
        self._program.inputs.link(self._named(key, value, params))

    def _named(self, key: Any, value: Any, params: dict[str, Any]) -> dict[Any, Any]:
        params = self._without_folded(params)
        if isinstance(key, (str, numbers.Integral)):
            return {key: value, **params}
        if key is None or "key" in self._program.inputs:  # attention layers do have inputs of these names
            return params | {name: array for name, array in (("key", key), ("value", value)) if array is not None}
        raise InputError(
            f"An input is given by its name or index, not by {type(key).__name__}. "
            "Call set_input(name, array) or set_input(**arrays)."
        )

    def _without_folded(self, params: dict[str, Any]) -> dict[str, Any]:
        """Scripts pass on the weights that they gave to relay.build, which has folded and renamed them."""
        program = self._program
        if not isinstance(program, GraphProgram):
            return params
        unknown = [name for name in params if name not in program.inputs]
        data = [spec.name for spec in program.inputs.specs if not spec.is_weight]
        likely = [name for name in unknown if compat.is_tensor(params[name]) and not suggestion(name, data)]
        guessed = likely if len(likely) > 1 and not program.source_parameters else []
        folded = [name for name in unknown if name in program.source_parameters] + guessed
        if folded:
            warn(f"Passed over {listing(folded, 3)}: the graph has no such input, as the build folded its weights in.")
        return {name: value for name, value in params.items() if name not in folded}

    def set_output_zero_copy(self, key: int | str, value: Any) -> None:
        """Each later run leaves that output in `value`."""
        position = self._output_position(key, self.get_num_outputs())
        if not compat.is_tensor(value):
            raise InputError(f"An output needs a TVM tensor to be written to, not {type(value).__name__}.")
        self._output_targets[position] = value

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Weights from the contents of a .params file."""
        self._program.inputs.load_params(_params_file(params_bytes))

    def share_params(self, other: Any, params_bytes: bytes | bytearray) -> None:
        """Each later run uses `other`'s values of the weights that `params_bytes` names."""
        inputs = self._program.inputs
        names = [param.name for param in inputs.wanted_params(_params_file(params_bytes))]
        if not hasattr(other, "get_input"):
            raise InputError(f"share_params takes another graph module, not {type(other).__name__}.")
        if isinstance(other, GraphModule):
            theirs = other._program.inputs
            missing = [name for name in names if name not in theirs or theirs.position(name) not in theirs.values]
        else:
            missing = [name for name in names if other.get_input(name) is None]
        if missing:
            raise InputError(f"The other module has no value for {listing(missing)}. Load its weights first.")
        inputs.link({name: other.get_input(name) for name in names})
        for name in names:
            inputs.mark_as_weight(inputs.position(name))

    def get_num_inputs(self) -> int:
        return len(self._program.inputs.specs)

    def get_input_index(self, name: str) -> int:
        """-1 where there is no such input."""
        return self._program.inputs.position(name) if name in self._program.inputs else -1

    def get_input_info(self) -> tuple[Any, Any]:
        """Shapes and dtypes by name, weights left out. A symbolic dimension is a string.

        Classic TVM leaves out only the weights that came through `load_params`, so there the same is done.
        """
        inputs = self._program.inputs
        specs = {
            inputs.label(position): spec
            for position, spec in enumerate(inputs.specs)
            if not (spec.name in inputs.loaded if compat.IS_CLASSIC else spec.is_weight)
        }
        return compat.input_info({n: s.shape for n, s in specs.items()}, {n: s.dtype for n, s in specs.items()})

    def get_input(self, index: int | str, out: Any = None) -> Any:
        """The module's own tensor: writing to it sets the input."""
        return delivered(self._program.inputs.handed_out(index), out)

    def get_num_outputs(self) -> int:
        return len(self._recording.outputs) if self._recording else self._program.output_count()

    def get_output(self, index: int | str = 0, out: Any = None) -> Any:
        """An output of the last run, with nested tuples flattened. Later runs leave it as it is."""
        outputs = self._outputs()
        return delivered(outputs[self._output_position(index, len(outputs))], out)

    def _outputs(self) -> list[Any]:
        if self._executor_ran_last and isinstance(self._program, GraphProgram):
            return self._program.executor_outputs()
        if self._recording is None:
            raise InputError("There is no output yet. Call run() first.")
        return self._recording.outputs

    def _output_position(self, key: Any, count: int) -> int:
        """A classic graph's outputs also go by their node's name, with or without ":POSITION"."""
        if isinstance(key, str) and isinstance(self._program, GraphProgram):
            graph = self._program.graph
            for position, head in reversed(list(enumerate(graph.heads))):
                if key in (graph.nodes[head.node].name, f"{graph.nodes[head.node].name}:{position}"):
                    return position
        if key not in range(count):
            raise InputError(f"The model has {counted(count, 'output')}; there is no output {key!r}.")
        return int(key)

    @property
    def module(self) -> Any:
        """Classic TVM's graph executor, which shares this module's inputs and weights."""
        executor = self._executor()
        if executor is None:
            raise MissingModuleError(
                "There is no graph executor behind this module, as TVM dropped it in 0.20. "
                "Call the module's own methods; benchmark() times the whole model."
            )
        inputs = self._program.inputs
        inputs.refresh()
        for position, spec in enumerate(inputs.specs):
            if not spec.is_weight:
                inputs.handed_out(position)  # the caller may set it through the executor
        if self._recording and not self._executor_ran_last and isinstance(self._program, GraphProgram):
            self._program.put_executor_outputs(self._recording.outputs)
        self._executor_ran_last = True
        return executor

    def _executor(self) -> Any:
        return self._program.executor() if isinstance(self._program, GraphProgram) else None

    def __getitem__(self, key: str) -> Callable[..., Any]:
        """A function of the graph executor. "run" is a plain run, with no timing and no dump."""
        if key == "run":
            return self._plain_run
        return getattr(self, key) if key in _OWN_FUNCTIONS else self.module[key]  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _stand_in_inputs(self) -> Iterator[tuple[str, ...]]:
        """Classic scripts time a model without setting its inputs. Those are made up, for that call alone."""
        inputs = self._program.inputs
        unset = inputs.unset()
        specs = [inputs.specs[position] for position in unset]
        # Where no weight is known as such, several unset inputs are likely to be weights.
        are_data = len(unset) == 1 or any(spec.is_weight for spec in inputs.specs)
        if not (compat.IS_CLASSIC and unset and are_data) or any(spec.is_weight for spec in specs):
            yield ()
            return
        names = tuple(map(inputs.label, unset))
        warn(f"{listing(names)}: not set, so seeded values were made up.")
        inputs.set(dict(zip(unset, generated_inputs.generate(specs, {}), strict=True)))
        try:
            yield names
        finally:
            for position in unset:
                del inputs.values[position]
            inputs.revision += 1

    def _plain_run(self) -> None:
        inputs = self._program.inputs
        inputs.refresh()
        if (executor := self._executor()) is None:
            self._recording = None
            self._current_recording()
            return
        with self._stand_in_inputs():
            inputs.arguments()
            executor["run"]()
        self._executor_ran_last = True
        self._fill_targets()

    def _keep(self, recording: Recording) -> Recording:
        self._recording, self._recorded_revision = recording, self._program.inputs.revision
        self._executor_ran_last = False
        self._fill_targets()
        return recording

    def _fill_targets(self) -> None:
        outputs = self._outputs() if self._output_targets else []
        for position, target in self._output_targets.items():
            delivered(outputs[position], target, f"The tensor given for output {position}")

    def _current_recording(self) -> Recording:
        self._program.inputs.refresh()
        fresh = self._recorded_revision == self._program.inputs.revision and not self._executor_ran_last
        if self._recording is not None and fresh:
            return self._recording
        self._recording = None
        with self._stand_in_inputs():
            return self._keep(self._program.walk(Announcer()))


class MissingModuleError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr` answers."""


def _params_file(params_bytes: Any) -> io.BytesIO:
    if not isinstance(params_bytes, (bytes, bytearray, memoryview)):
        raise InputError("params_bytes must be the bytes of a .params file. For a dict, use set_input(**params).")
    return io.BytesIO(params_bytes)


def delivered(tensor: Any, out: Any, what: str = "out") -> Any:
    if out is None:
        return tensor
    wanted = tensors.info_of(tensor).describe()
    if not compat.is_tensor(out) or tensors.info_of(out).describe() != wanted:
        raise InputError(f"{what} must be a TVM tensor of {wanted}. Leave it out to get a new one.")
    tensor.copyto(out)
    return out
