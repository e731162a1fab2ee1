"""Benchmarking one operator, and seeing the values that the timed program took and gave."""

from dataclasses import dataclass
from unittest import mock

from debugexec._runtime import tensors
from debugexec.opperf import _bench, run_performance_test


@dataclass
class Pass:
    inputs: list
    outputs: list
    kernels: list


def observe(op, given, **options):
    """The result's dict, then the forward pass, and the backward pass if one was timed."""
    passes, time_calls = [], _bench.time_calls

    def spy(program, recording, method):
        inputs, outputs = (list(map(tensors.read, each)) for each in (program.inputs.arguments(), recording.outputs))
        passes.append(Pass(inputs, outputs, [node.kernel for node in recording.nodes]))
        return time_calls(program, recording, method)

    with mock.patch.object(_bench, "time_calls", spy):
        (found,) = run_performance_test(op, [given], **{"warmup": 0, "runs": 1, "quiet": True} | options)
    ((result,),) = found.values()
    return result, *passes
