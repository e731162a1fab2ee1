"""What a live run's watch found."""

from debugexec._base import listing
from debugexec._dump.live_parts import describe_call
from debugexec._types import Node
from debugexec._types.live import Finding, Watch


def first_alarm(watch: Watch) -> Finding | None:
    """The first NaN or Inf that matters. The calls of two entries have no common order, and then it is the NaN."""
    nan, inf = watch.first_nan, watch.first_inf
    if nan and inf:
        return inf if inf.entry == nan.entry and (inf.call, inf.node) < (nan.call, nan.node) else nan
    return nan or inf


def node_of(finding: Finding) -> Node:
    """As much of the node as the finding knows."""
    return Node(finding.node, finding.name, finding.name, finding.layers)


def describe(finding: Finding) -> str:
    source = f". It was already in {listing(finding.came_from, 4)}, which that node reads" if finding.came_from else ""
    return f"{describe_call(finding.entry, finding.call)}, at {node_of(finding).describe()}{source}"
