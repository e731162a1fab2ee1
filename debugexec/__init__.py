"""A per-node debugger and profiler for models compiled with Apache TVM. docs/reference/api.md lists what is public."""

import importlib
from typing import Any

from debugexec._version import VERSION as __version__

# Imported on first use, so that reading a dump needs no TVM and starts quickly.
_MODULES = ("debug_executor", "errors", "graph_executor", "opperf", "report")
_HOMES = {
    "Dump": "_dump.dump",
    "Timeline": "_workflows.timeline.timeline",
    "attach": "_workflows.live.attach",
    "build": "_build.build",
    "check": "_workflows.check.job",
    "compare": "_workflows.compare.job",
    "diff": "_workflows.diff",
    "export_classic": "_dump.classic.export",
    "extract": "_workflows.extract.job",
    "first_nonfinite": "_analysis.numerics.nonfinite",
    "open_dump": "_dump.reader",
    "sanitize": "_workflows.sanitize.job",
    "save": "_build.export",
}

__all__ = ["__version__", *_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"debugexec.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"debugexec.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'debugexec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
