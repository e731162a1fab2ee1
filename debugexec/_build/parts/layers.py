"""Which source layer a binding of a freshly imported module belongs to."""

from debugexec._build.failures.failure import SourceLayer
from debugexec._build.importers.source import Imported
from debugexec._build.names.origins import trace_source
from debugexec._build.parts.body import Statement
from debugexec._types.build_info import MODULE_MARK


class Layers:
    def __init__(self, imported: Imported) -> None:
        known: list[tuple[str, str]] = []
        self._by_binding = {
            step.name if function == "main" else f"{function}/{step.name}": known[min(step.layers)]
            for function, flow in trace_source(imported, known).items()
            for step in flow.steps
            if step.layers
        }

    def of(self, statement: Statement) -> SourceLayer | None:
        """None where no layer claims it."""
        name, op = self._by_binding.get(statement.name, (None, ""))
        if name is None:
            return None
        return SourceLayer(name, statement.op if name == statement.name or op.endswith(MODULE_MARK) else op)
