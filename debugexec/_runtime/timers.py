"""The device's own timer around one function."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from debugexec._runtime import compat
from debugexec._runtime.compat import Device, Function, Module, Value

# Where cache lines cannot be flushed by address, a copy this large pushes them out.
_EVICTION_BYTES = 64 << 20


class Timer(Protocol):
    def __call__(self, number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        """The mean seconds a call of each repeat, once warm. `cold` empties the caches first."""


def local_timer(function: Function, args: Sequence[Value], device: Device) -> Timer:
    def flush_arguments(*_: object) -> None:
        # TVM's flush passes over its first argument, and refuses any that is not a tensor.
        compat.global_function("cache_flush_cpu_non_first_arg")(0, *filter(compat.is_tensor, args))

    def measure(number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        if cold and compat.is_local_cpu(device):
            return compat.time_function(function, args, device, number, repeat, prepare=flush_arguments)
        return compat.time_function(function, args, device, number, repeat, _EVICTION_BYTES if cold else 0)

    return measure


def host_timer(run: Callable[[], object]) -> Timer:
    """The host's clock and no warm-up call, for work that is warm already and done when `run` returns."""

    def seconds_a_call(number: int) -> float:
        started = time.perf_counter()
        for _ in range(number):
            run()
        return (time.perf_counter() - started) / number

    def measure(number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        return [seconds_a_call(number) for _ in range(repeat)]

    return measure


def module_timer(module: Module, name: str, args: Sequence[Value], device: Device) -> Timer:
    """For a remote module, the loop and the clock are both on the far side."""

    def measure(number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        flush = {"cache_flush_bytes": _EVICTION_BYTES} if cold else {}
        return module.time_evaluator(name, device, number=number, repeat=repeat, **flush)(*args).results  # type: ignore[no-any-return]

    return measure
