"""Kernels that do nothing but multiply-adds or streaming, and the best that a CPU does on them."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from debugexec._measure.peak import cpu
from debugexec._process import progress
from debugexec._runtime import compat
from debugexec._types import Bandwidth, Peak

# Short samples, so that some fall between another program's time slices, and yet long beside waking a thread.
_SAMPLE_S = 5e-4
_SWEEPS = 3
_SWEEP_S = 0.5
_SMALLEST_BYTES = 1 << 14
_LARGEST_BYTES = (1 << 26, 1 << 29)
# One step of a streaming kernel takes this many floats from each of its streams.
ROW = 64
STREAMS = {"read": 4, "add": 3}


class Vectors(NamedTuple):
    name: str
    lanes: int
    sums: int
    """Independent running sums: enough to hide the latency, and few enough to stay in registers."""
    features: tuple[str, ...] = ()


def vectors_of(processor: cpu.Processor) -> Vectors:
    """Only what the processor says it has, as one instruction more is a SIGILL."""
    flags = processor.flags
    x86 = tuple(name for name in ("avx", "avx2", "fma", "avx512f") if name in flags)
    if "avx512f" in flags:
        return Vectors("AVX-512", 16, 16, x86)
    if "avx" in flags:
        return Vectors("AVX2" if "avx2" in flags else "AVX", 8, 12, x86)
    if "asimd" in flags:
        return Vectors("NEON", 4, 24, ("neon",))
    if "neon" in flags:
        return Vectors("NEON", 4, 12, ("neon", "vfp4") if "vfpv4" in flags else ("neon",))
    return Vectors("128-bit", 4, 12)


def target_of(processor: cpu.Processor) -> dict[str, Any]:
    config = cpu.bare_target(processor.triple or cpu.host_triple())
    features = vectors_of(processor).features
    return config | {"mattr": [f"+{name}" for name in features]} if features else config


def source(vectors: Vectors, threaded: bool) -> str:
    """Each kernel gives each of `parts` threads its own `rows` of `data`, and goes over them `rounds` times."""
    lanes, sums, pieces = vectors.lanes, vectors.sums, ROW // vectors.lanes

    def stream(kernel: str, number: int | str) -> str:
        return f"data[(part * rows + rows // {STREAMS[kernel]} * {number} + i) * {ROW} + j * {lanes} + lane]"

    bodies = {
        "multiply_add": f"""
        total = T.alloc_buffer(({sums * lanes},), "float32", scope="local")
        for j in T.unroll({sums}):
            for lane in T.vectorized({lanes}):
                total[j * {lanes} + lane] = data[part * rows * {ROW} + j * {lanes} + lane]
        for _ in range(rounds):
            for j in T.unroll({sums}):
                for lane in T.vectorized({lanes}):
                    total[j * {lanes} + lane] = total[j * {lanes} + lane] * scale + total[j * {lanes} + lane]
        for j in T.unroll({sums}):
            for lane in T.vectorized({lanes}):
                data[part * rows * {ROW} + j * {lanes} + lane] = total[j * {lanes} + lane]""",
        "read": f"""
        total = T.alloc_buffer(({8 * lanes},), "float32", scope="local")
        for j in T.unroll(8):
            for lane in T.vectorized({lanes}):
                total[j * {lanes} + lane] = T.float32(0)
        for _, i in T.grid(rounds, rows // {STREAMS["read"]}):
            for j in T.unroll({pieces}):
                for s in T.unroll({STREAMS["read"]}):
                    for lane in T.vectorized({lanes}):
                        total[(j % 2 * 4 + s) * {lanes} + lane] += {stream("read", "s")}
        for j in T.unroll(8):
            for lane in T.vectorized({lanes}):
                data[part * rows * {ROW} + j * {lanes} + lane] = total[j * {lanes} + lane] * scale""",
        "add": f"""
        for _, i in T.grid(rounds, rows // {STREAMS["add"]}):
            for j in T.unroll({pieces}):
                for lane in T.vectorized({lanes}):
                    {stream("add", 0)} = {stream("add", 1)} * scale + {stream("add", 2)}""",
        "fill": f"""
        for i in range(rows * {ROW}):
            data[part * rows * {ROW} + i] = scale""",
    }
    loops = {"": "range", "_threaded": "T.parallel"} if threaded else {"": "range"}
    return "".join(
        f"""
@T.prim_func(s_tir=True)
def {name}{suffix}(handle: T.handle, parts: T.int32, rows: T.int32, rounds: T.int32, scale: T.float32):
    size = T.int32()
    data = T.match_buffer(handle, (size,), "float32")
    for part in {loop}(parts):{body}
"""
        for name, body in bodies.items()
        for suffix, loop in loops.items()
    )


@dataclass
class _Probe:
    """One kernel at one size."""

    run: Callable[[int, int], list[float]]
    """Takes the rounds a call and the number of calls, and gives each call's seconds."""
    work: float
    """FLOPs or bytes in one round."""
    rounds: int
    rates: list[float] = field(default_factory=list)
    """In thousands of millions a second."""

    def sample(self, seconds: float) -> None:
        deadline, count = time.monotonic() + seconds, 2
        while True:
            times = self.run(self.rounds, count)
            self.rates += [self.work * self.rounds / each / 1e9 for each in times if each > 0]
            best = max(min(times), 1e-6)
            if best < _SAMPLE_S / 2:
                self.rounds = min(math.ceil(self.rounds * _SAMPLE_S / best), 1 << 24)
            count = int((deadline - time.monotonic()) / max(max(times), _SAMPLE_S)) - 1
            if count < 1:
                return

    @property
    def best(self) -> float:
        return max(self.rates)


def working_sets(processor: cpu.Processor) -> list[int]:
    """Doubling, and at last in fours, up to four times the last cache."""
    largest = min(max(4 * processor.cache_bytes, _LARGEST_BYTES[0]), _LARGEST_BYTES[1])
    sizes = [_SMALLEST_BYTES]
    while sizes[-1] < largest:
        sizes.append(min(sizes[-1] * (2 if sizes[-1] < 1 << 26 else 4), largest))
    return sizes


def measure(device: compat.Device, processor: cpu.Processor, threads: int) -> tuple[Peak, bool]:
    """The peak, and whether the device seemed to be otherwise idle."""
    vectors, sizes = vectors_of(processor), working_sets(processor)
    progress.beat("measuring the device's peak", expected_s=None)
    module = cpu.load_kernels(source(vectors, threads > 1), target_of(processor), device)
    data = compat.empty((sizes[-1] // 4,), "float32", device)
    # Pages that were never written are all one page of zeros, which any cache holds.
    module["fill"](data, 1, sizes[-1] // 4 // ROW, 1, 1.0)

    def probe(name: str, parts: int, rows: int, work: float, rounds: int) -> _Probe:
        def run(rounds: int, count: int) -> list[float]:
            timer = module.time_evaluator(name + "_threaded" * (parts > 1), device, number=1, repeat=count)
            return list(timer(data, parts, rows, rounds, 0.0).results)

        return _Probe(run, work * parts, rounds)

    # One thread is a floor: where another program holds a core, threads spend their time waiting.
    teams = sorted({1, threads})
    compute = [probe("multiply_add", parts, 8, 2 * vectors.sums * vectors.lanes, 1 << 16) for parts in teams]
    streaming = {
        size: [
            probe(name, parts, rows, rows * ROW * 4, max(1, (1 << 23) // size))
            for name, streams in STREAMS.items()
            for parts in (teams if size <= 1 << 23 else teams[-1:])
            if (rows := size // (4 * ROW * parts * streams) * streams) >= 8
        ]
        for size in sizes
    }
    probes = [each for level in streaming.values() for each in level]
    # In sweeps, with the multiply-adds spread among the rest, as a busy or slow spell lasts a while.
    for sweep in range(_SWEEPS):
        for size, level in streaming.items():
            progress.beat("measuring the device's peak", expected_s=10)
            for each in compute:
                each.sample(_SWEEP_S / 2 / len(sizes) * (1 if each is compute[-1] else 0.2))
            for each in level if size <= 1 << 24 or sweep == 1 else ():
                each.sample(_SWEEP_S / 2 / len(probes))
    bandwidths = tuple(Bandwidth(size, max(each.best for each in level)) for size, level in streaming.items())
    method = f"best of {len(compute[-1].rates)} runs of {vectors.name} float32 multiply-adds, and of streaming kernels"
    rates, gflops = compute[-1].rates, max(each.best for each in compute)
    # Time lost to other programs shows in the mean, and threads that wait for each other in the median.
    quiet = statistics.harmonic_mean(rates) / 0.75 > statistics.median(rates) > gflops / 2
    return Peak(gflops, bandwidths, method), quiet
