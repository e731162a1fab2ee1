"""Benchmarking the whole model as the stock runtime runs it."""

from debugexec._measure.isolated import Repeater
from debugexec._runtime import compat, interrupts, tensors
from debugexec._runtime.program import Program, Recording, WholeModel
from debugexec._runtime.timers import Timer, host_timer
from debugexec._types.timing import Samples, Settings
from debugexec.errors import InputError


def benchmark(program: Program, recording: Recording, settings: Settings, with_copies: bool) -> Samples:
    """The mean of each repeat, in microseconds."""
    whole = program.whole_model()
    if whole is None:
        raise InputError(
            "This TVM has no graph executor to run the whole graph on a remote device. Use run() for the node sum."
        )
    timer = _with_copies(program, recording, whole) if with_copies else whole.timer
    try:
        with interrupts.preserved():
            return Repeater(timer, settings, recording.first_run_us, saved=recording.originals).measure().repeats_us
    finally:
        recording.restore()


def _with_copies(program: Program, recording: Recording, whole: WholeModel) -> Timer:
    inputs = program.inputs
    data = [value for position, value in inputs.values.items() if not inputs.specs[position].is_weight]
    uploads = [(tensor, tensors.read(tensor)) for tensor in tensors.leaves(data) if compat.is_tensor(tensor)]
    downloads = list(filter(compat.is_tensor, recording.outputs))

    def run() -> None:
        for tensor, array in uploads:
            tensors.write(tensor, array)
        whole.run()
        for tensor in downloads:
            tensors.read(tensor)

    run()
    return host_timer(run)
