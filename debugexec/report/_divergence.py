"""The result of `check` and of `diff`."""

from dataclasses import fields
from html import escape
from typing import Any

from debugexec._analysis.layers import main_layer
from debugexec._analysis.numerics.closeness import Errors
from debugexec._analysis.numerics.divergence import COMPARED, Divergence, Findings, NodeResult
from debugexec.report import _divergence_text, _text

_NO_ERRORS = dict.fromkeys(field.name for field in fields(Errors))


class DivergenceReport:
    """Made by `check` and `diff`. Each format method returns text."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def outcome(self) -> str:
        """One of "agrees", "diverged" and "inconclusive"."""
        return self._findings.outcome

    @property
    def first_divergence(self) -> Divergence | None:
        return self._findings.first_divergence

    @property
    def compared(self) -> int:
        """How many nodes were compared."""
        return self._findings.count(*COMPARED)

    def records(self) -> list[dict[str, Any]]:
        """One dict a node, in execution order, as `pandas.DataFrame` takes them."""
        return list(map(_record, self._findings.nodes))

    def to_dict(self) -> dict[str, Any]:
        """What `json()` encodes."""
        findings, first = self._findings, self.first_divergence
        divergence = None
        if first:
            divergence = {name: _listed(value) for name, value in vars(first).items() if name != "errors"}
            divergence |= _figures(first.errors)
        return {
            "kind": findings.kind,
            "outcome": findings.outcome,
            "verdict": _divergence_text.verdict(findings),
            "expected": findings.expected,
            "actual": findings.actual,
            "differing_conditions": [dict(vars(difference)) for difference in findings.differences],
            "first_divergence": divergence,
            "compared": self.compared,
            "not_compared": len(findings.nodes) - self.compared,
            "notes": [*findings.doubts, *findings.notes],
            **findings.details,
            "nodes": self.records(),
        }

    def table(self, *, wide: bool = False) -> str:
        """`wide` lists every node and clips no name."""
        return _divergence_text.terminal(self._findings, wide)

    def json(self) -> str:
        return _text.json_text(self.to_dict())

    def markdown(self) -> str:
        return _divergence_text.markdown(self._findings)

    def html(self) -> str:
        """One page that works offline."""
        from debugexec.report._html import divergence_page

        return divergence_page(self.to_dict())

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<DivergenceReport: {_divergence_text.verdict(self._findings)}>"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.table())}</pre>"


def _record(result: NodeResult) -> dict[str, Any]:
    node = result.node
    return {
        "index": node.index,
        "name": node.name,
        "kernel": node.kernel,
        "layers": list(node.layers),
        "main_layer": main_layer(node),
        "producers": list(node.producers),
        "shape": ", ".join(info.describe() for info in node.outputs),
        "status": result.status,
        "reason": result.reason,
        "tensor": result.tensor,
        **_figures(result.errors),
        **result.details,
    }


def _figures(errors: Errors | None) -> dict[str, Any]:
    if errors is None:
        return dict(_NO_ERRORS)
    worst = errors.worst and {name: _listed(value) for name, value in vars(errors.worst).items()}
    return {**vars(errors), "worst": worst, "shapes": _listed(errors.shapes)}


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value
