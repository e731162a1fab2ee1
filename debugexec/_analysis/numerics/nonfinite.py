"""Where NaN and Inf first appear in a run."""

from dataclasses import dataclass

from debugexec._analysis.numerics.other_causes import unverified
from debugexec._dump.dump import Dump, changed, contents
from debugexec._dump.reader import DumpSource, as_dump, live_folder, with_statistics
from debugexec._types import Node, TensorStats
from debugexec.errors import DumpError


@dataclass(frozen=True)
class NonFinite:
    """Either `node` made the values, or they came in through the model's input or weight `input`."""

    nan: int
    inf: int
    node: Node | None = None
    output: int = 0
    input: str | None = None
    _reader: Node | None = None

    def __str__(self) -> str:
        counts = " and ".join(f"{n:,} {name}" for n, name in ((self.nan, "NaN"), (self.inf, "Inf")) if n)
        if self.node is None:
            reader = self._reader
            is_weight = reader and any(arg.role == "weight" and arg.name == self.input for arg in reader.args)
            where = f", and {reader.describe()} reads it" if reader else ""
            return f"the {'weight' if is_weight else 'input'} {self.input!r} already holds {counts}{where}"
        return f"{self.node.describe()} made {counts}"


def first_nonfinite(dump: DumpSource, *, nan_only: bool = False) -> NonFinite | None:
    """The first node that makes a NaN or an Inf from arguments that have none.

    `nan_only` passes over Inf, which attention masks hold on purpose. Where no node makes one,
    an input that brought one in is named.
    For a live run, the result is what its watch found, and also has the `entry` and the `call`.
    """
    if folder := live_folder(dump):
        from debugexec._analysis.live.nonfinite import first_in_live_run  # it imports this module

        return first_in_live_run(folder, nan_only)
    opened = with_statistics(as_dump(dump))
    if not was_examined(opened):
        raise DumpError(
            f"{opened.path} lacks tensor statistics, so NaN and Inf cannot be traced. "
            "Profile again with tensors set to 'stats' or 'all'."
        )
    return search(opened, nan_only)


def behind(dump: Dump, node: Node) -> NonFinite | None:
    """Where a node's NaN came from. None where the tensors before it are not all known."""
    try:
        upstream = with_statistics(changed(dump, unverified(dump, node, ())))
    except DumpError:
        return None
    return search(upstream, nan_only=True) if was_examined(upstream) else None


def was_examined(dump: Dump) -> bool:
    return all(info.stats for node in dump.nodes for info in node.outputs)


def search(dump: Dump, nan_only: bool) -> NonFinite | None:
    def tainted(stats: TensorStats | None) -> bool:
        return stats is not None and bool(stats.nan or (stats.inf and not nan_only))

    given = {info.name: info.stats for info in contents(dump).inputs_and_weights if tainted(info.stats)}
    seen = set()
    for node in dump.nodes:
        for output, info in enumerate(node.outputs):
            if info.stats and tainted(info.stats):
                if not any(arg.name in given or (arg.node, arg.output) in seen for arg in node.args):
                    return NonFinite(info.stats.nan, info.stats.inf, node, output)
                seen.add((node.index, output))
    for name, stats in given.items():
        if stats:
            reader = next((node for node in dump.nodes if any(arg.name == name for arg in node.args)), None)
            return NonFinite(stats.nan, stats.inf, input=name, _reader=reader)
    return None
