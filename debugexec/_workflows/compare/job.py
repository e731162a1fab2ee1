"""Testing whether one build is slower than another."""

import contextlib
import math
import numbers
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from debugexec._analysis.regression.evidence import Evidence, Pair
from debugexec._analysis.regression.significance import Criteria, needs_more_pairs
from debugexec._base.messages import cause
from debugexec._measure.plan import TimingPlan
from debugexec._process import progress
from debugexec._process.supervisor import DEFAULT_TIMEOUT_S, supervise
from debugexec._runtime.remote.connection import DEFAULT_DEADLINE_S, RemoteSpec
from debugexec._session import input_files
from debugexec._session.model_source import ModelFile
from debugexec._types.timing import Settings, TimingMode
from debugexec._workflows.compare.pair import Pairs, Side
from debugexec.errors import InputError
from debugexec.report._comparison import Comparison

LEAST_PAIRS = 10
DEFAULT_SECONDS = 0.15
_MOST_PAIRS = 1000


def compare(
    a: Any,
    b: Any,
    *,
    inputs: Any = None,
    pairs: int = LEAST_PAIRS,
    max_pairs: int | None = None,
    min_effect: float = Criteria.min_effect,
    min_effect_us: float = Criteria.min_effect_us,
    seconds: float = DEFAULT_SECONDS,
    timing: TimingMode | None = None,
    entry: str | None = None,
    device: str | None = None,
    rpc: str | None = None,
    tracker: str | None = None,
    key: str = "",
    connect_timeout: float = DEFAULT_DEADLINE_S,
    timeout: float | None = DEFAULT_TIMEOUT_S,
    build_options: Mapping[str, Any] | None = None,
) -> Comparison:
    """Times two models in pairs of fresh processes, and tests whether `b` is slower than `a`.

    Args:
        a, b: A path as `debugexec profile` takes, `(graph, lib)`, or `(graph, lib, params file)`.
        inputs: Arrays by name, or one or more files. None makes up seeded values.
        pairs: How many pairs to run before judging; at least 10.
        max_pairs: While a node looks slower and is not shown to be, go on up to this many. Default: 3 × `pairs`.
        min_effect: The least slowdown that counts, as a fraction.
        min_effect_us: The least slowdown that counts, in time.
        seconds: How long each process is timed for.
        timing: "graph" or "isolated". Default: graph on a local CPU.
        device: As in "cuda:0". Default: the kind that the build is for, or the CPU.
        rpc, tracker, key: A remote device, as "HOST:PORT".
        timeout: Seconds after which a kernel that makes no progress is given up on.
        build_options: Keyword arguments for `build`, for whichever model is not compiled yet.
    """
    criteria = Criteria(
        _number("min_effect", min_effect), _number("min_effect_us", min_effect_us), _looks(pairs, max_pairs)
    )
    seconds = _number("seconds", seconds)
    TimingPlan(Settings(), timing)
    remote = RemoteSpec(rpc, tracker, key, connect_timeout) if rpc or tracker or key else None
    if remote and timing == "graph":
        raise InputError("Graph timing reads the host's clock, so it needs a local CPU. Use isolated timing.")
    with tempfile.TemporaryDirectory(prefix="debugexec-") as scratch, _each_warning_once():
        folder, options = Path(scratch), dict(build_options or {})
        files = _input_files(inputs, folder)
        input_files.read_inputs(files)  # a bad file is told before any build
        named = [_name(given, label, folder) for given, label in ((a, "A"), (b, "B"))]
        if set(options) - {"input_shapes"} and not any(model.is_source for _, model, _ in named):
            raise InputError("Both models are compiled already. Leave out --target, --schedule and --no-fuse.")
        sides = []
        for label, (_, model, graph) in zip("AB", named, strict=True):
            own = {name: value for name, value in options.items() if model.is_source or name == "input_shapes"}
            model = replace(model, entry=entry, device=device, build_options=own)
            saved_graph, lib = _compiled(model, folder / label)
            sides.append(Side(label, model, graph or saved_graph, lib, files, timing, seconds, timeout, remote))
        return Comparison(_gather(sides, criteria), (named[0][0], named[1][0]))


def _gather(sides: Sequence[Side], criteria: Criteria) -> Evidence:
    runner = Pairs()
    pairs: list[Pair] = []
    with progress.bar("comparing", criteria.looks[0], "pair") as bar:
        for look in criteria.looks:
            bar.total = look
            while len(pairs) < look:
                order = -1 if len(pairs) % 2 else 1
                first, second = runner.run(sides[::order])[::order]
                pairs.append((first, second))
                bar.update()
            evidence = Evidence(pairs, criteria)
            if not needs_more_pairs(evidence.estimates):
                break
    return evidence


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number that is 0 or more, not {value!r}.")
    return float(value)


def _looks(pairs: Any, most: Any) -> tuple[int, ...]:
    if not isinstance(pairs, numbers.Integral) or not LEAST_PAIRS <= int(pairs) <= _MOST_PAIRS:
        raise InputError(f"pairs must be a whole number from {LEAST_PAIRS} to {_MOST_PAIRS:,}, not {pairs!r}.")
    most = 3 * pairs if most is None else most
    if not isinstance(most, numbers.Integral) or most < pairs:
        raise InputError(f"max_pairs must be a whole number that is at least pairs ({pairs}), not {most!r}.")
    return tuple(sorted({int(pairs), min(2 * int(pairs), int(most)), int(most)}))


@contextlib.contextmanager
def _each_warning_once() -> Iterator[None]:
    """Every process has the same to say."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        for message, category in dict.fromkeys((str(item.message), item.category) for item in caught):
            warnings.warn(message, category, stacklevel=4)


def _input_files(inputs: Any, folder: Path) -> tuple[str, ...]:
    if isinstance(inputs, Mapping):
        for position, value in enumerate(inputs.values()):
            np.save(folder / f"{position}.npy", value.numpy() if hasattr(value, "numpy") else value)
        return tuple(f"{name}={folder / f'{position}.npy'}" for position, name in enumerate(inputs))
    files = () if inputs is None else inputs if isinstance(inputs, (list, tuple)) else (inputs,)
    if not all(map(_is_path, files)):
        raise InputError("inputs must be a dict of arrays by name, a file, or a list of files.")
    return tuple(map(os.fspath, files))


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


def _name(given: Any, label: str, folder: Path) -> tuple[str, ModelFile, Any]:
    """What to call the model, its files, and its graph where that is not a file."""
    graph = None
    if isinstance(given, ModelFile):
        name, model = str(given.path), given
    elif _is_path(given):
        name, model = os.fspath(given), ModelFile(Path(given))
    else:
        parts = given if isinstance(given, (tuple, list)) else (None, given)
        if len(parts) not in (2, 3) or not all(map(_is_path, parts[2:])):
            raise InputError(f"{label} must be a path, (graph, lib), or (graph, lib, the path of a .params file).")
        graph, lib = parts[:2]
        name = os.fspath(lib) if _is_path(lib) else "a build in memory"
        path = Path(lib) if _is_path(lib) else _export(lib, label, folder / f"{label}.so")
        model = ModelFile(path, params=Path(parts[2]) if len(parts) == 3 else None)
    model.check()
    return name, model, graph


def _export(lib: Any, label: str, path: Path) -> Path:
    if not hasattr(lib, "export_library"):
        raise InputError(f"{label} is a {type(lib).__name__}. Give a model's path, or (graph, lib) from build().")
    try:
        lib.export_library(str(path))
    except Exception as error:
        raise InputError(
            f"{label} cannot be exported for other processes to load ({cause(error)}). Give its library's path."
        ) from None
    return path


def _compiled(model: ModelFile, folder: Path) -> tuple[Path | None, Path]:
    if model.is_source:
        return supervise(model.compiled_files, folder, needs_torch=model.needs_torch)
    return model.compiled()
