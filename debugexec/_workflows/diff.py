"""Comparing two dumps. It needs no TVM."""

from debugexec._analysis.numerics.closeness import Tolerance
from debugexec._analysis.numerics.dump_diff import compare_dumps
from debugexec._dump.reader import DumpSource, as_dump
from debugexec.report._divergence import DivergenceReport


def diff(a: DumpSource, b: DumpSource, *, rtol: float | None = None, atol: float | None = None) -> DivergenceReport:
    """Holds the outputs of run `b` against those of run `a`, and their tensors node by node.

    Args:
        a, b: Each an opened dump, a run's folder, or a root for its latest run.
        rtol, atol: An element agrees within `atol + rtol * |a|`. By default they follow the dtype.
    """
    return DivergenceReport(compare_dumps(as_dump(a), as_dump(b), Tolerance(rtol, atol)))
