"""Timing a recording in either way, and the whole model as the stock runtime runs it."""

import contextlib
import math
from collections.abc import Callable

from debugexec._measure import isolated
from debugexec._measure.isolated import Repeater
from debugexec._measure.passes import Passes
from debugexec._measure.plan import TimingPlan
from debugexec._process import progress
from debugexec._runtime import compat, interrupts, tensors
from debugexec._runtime.program import Program, Recording, WholeModel
from debugexec._runtime.timers import Timer, host_timer
from debugexec._types import NodeTiming, Samples, Settings, Timing
from debugexec.errors import DumpError, InputError

_END_TO_END_SAMPLES = 10
NO_END_TO_END = "not measured, as this TVM has no graph executor to run on the device"


def measure(
    program: Program, recording: Recording, plan: TimingPlan, keep_partial: Callable[[Timing], None] | None = None
) -> Timing:
    """If isolated timing fails on the way, `keep_partial` gets what was measured."""
    mode, count = plan.mode_on(is_local_cpu=program.is_local_cpu), len(recording.nodes)
    if mode == "graph":
        passes = Passes(recording, program.whole_model())
        with interrupts.preserved():
            passes.warm_up()
        return passes.measure(plan.fitted(passes.pass_us, count, mode))
    settings = plan.fitted(recording.first_run_us, count, mode)
    nodes: dict[int, NodeTiming] = {}
    try:
        for index, timing in isolated.time_nodes(program, recording, settings):
            nodes[index] = timing
        return Timing(mode, settings, nodes, *end_to_end(program, recording, settings))
    except BaseException:
        if keep_partial and nodes:
            with contextlib.suppress(DumpError):  # the first error is the one to tell
                keep_partial(Timing(mode, settings, nodes))
        raise


def end_to_end(program: Program, recording: Recording, settings: Settings) -> tuple[tuple[float, ...], str]:
    """Samples of the whole model on the device's timer, and what ran it."""
    progress.beat("preparing the whole model", expected_s=recording.first_run_us / 1e6)
    whole = program.whole_model()
    if whole is None:
        return (), NO_END_TO_END
    count = min(_END_TO_END_SAMPLES, math.ceil(settings.number * settings.repeat / 15))
    # Runs of a very small model are averaged, as a node's are.
    number = min(1000, math.ceil(1e3 / max(recording.first_run_us, 1)))
    progress.beat("timing the whole model", expected_s=number * count * recording.first_run_us / 1e6)
    try:
        with interrupts.preserved():
            return tuple(seconds * 1e6 for seconds in whole.timer(number, count)), whole.method
    finally:
        recording.restore()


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
