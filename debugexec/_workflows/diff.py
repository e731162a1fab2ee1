"""Comparing two dumps. It needs no TVM."""

from debugexec._analysis.live.call_diff import compare_live_runs, only_capture
from debugexec._analysis.numerics.closeness import Tolerance
from debugexec._analysis.numerics.dump_diff import compare_dumps
from debugexec._dump.live_parts import open_run
from debugexec._dump.reader import DumpSource, as_dump, live_folder
from debugexec.report._divergence import DivergenceReport


def diff(a: DumpSource, b: DumpSource, *, rtol: float | None = None, atol: float | None = None) -> DivergenceReport:
    """Holds the outputs of run `b` against those of run `a`, and their tensors node by node.

    Args:
        a, b: Each an opened dump, a run's folder, or a root for its latest run. Two live runs are compared call by
            call, over the calls that both captured.
        rtol, atol: An element agrees within `atol + rtol * |a|`. By default they follow the dtype.
    """
    tolerance = Tolerance(rtol, atol)
    live_a, live_b = (open_run(folder)[0] if (folder := live_folder(each)) else None for each in (a, b))
    if live_a and live_b:
        return DivergenceReport(compare_live_runs(live_a, live_b, tolerance))
    dump_a, dump_b = (only_capture(live) if live else as_dump(each) for live, each in ((live_a, a), (live_b, b)))
    return DivergenceReport(compare_dumps(dump_a, dump_b, tolerance))
