"""The result of `compare`, for people and for programs."""

from typing import Any

import numpy as np

from debugexec._analysis import layers
from debugexec._analysis.regression import significance
from debugexec._analysis.regression.evidence import Evidence
from debugexec._analysis.regression.pairing import Unit
from debugexec._analysis.regression.significance import Estimate
from debugexec._base.messages import counted, listing
from debugexec._base.units import duration, figure
from debugexec.report import _prose, _text

Record = dict[str, Any]
END_TO_END = "end to end"
_ROWS = 15
_URGENCY = {"slower": 0, "faster": 1, "inconclusive": 2, "not slower": 3}


class Comparison:
    """Made by `compare`. A ratio is B's time over A's. Each format method returns text."""

    def __init__(self, evidence: Evidence, names: tuple[str, str]) -> None:
        self._evidence = evidence
        self._names = names

    @property
    def verdict(self) -> str:
        """One of "regression", "inconclusive" and "no regression"."""
        found = {estimate.verdict for estimate in self._evidence.estimates}
        return "regression" if "slower" in found else "inconclusive" if "inconclusive" in found else "no regression"

    @property
    def regressions(self) -> list[Record]:
        """The nodes that got slower, by the time lost; then the whole model, if it did."""
        nodes = sorted(self.records(), key=lambda row: row["a_us"] - row["b_us"])
        return [row for row in (*nodes, self._whole()) if row["verdict"] == "slower"]

    def records(self) -> list[Record]:
        """One dict a compared node, in B's order, as `pandas.DataFrame` takes them."""
        return [self._node(unit, estimate) for unit, estimate in self._evidence.units]

    def to_dict(self) -> dict[str, Any]:
        """What `json()` encodes."""
        evidence, criteria = self._evidence, self._evidence.criteria
        return {
            "verdict": self.verdict,
            "headline": self._headline(),
            "a": {"model": self._names[0], **evidence.a.conditions},
            "b": {"model": self._names[1], **evidence.b.conditions},
            "pairs": len(evidence.pairs),
            "looks": list(criteria.looks),
            "min_effect": criteria.min_effect,
            "min_effect_us": criteria.min_effect_us,
            "alpha": criteria.alpha,
            "confidence": significance.CONFIDENCE,
            "compared": len(evidence.matching.units),
            "end_to_end": self._whole(),
            "regressions": self.regressions,
            "nodes": self.records(),
            "only_in_a": self._unmatched(0),
            "only_in_b": self._unmatched(1),
            "notes": self._notes(),
        }

    def json(self) -> str:
        return _text.json_text(self.to_dict())

    def table(self, *, wide: bool = False) -> str:
        """`wide` shows every node and clips no name."""
        table, rest = self._grid("simple", wide)
        blocks = [[*map(_text.wrap, self._headline())], [table, *rest], [*map(_text.wrap, self._notes())]]
        return "\n\n".join("\n".join(block) for block in blocks)

    def markdown(self) -> str:
        """For a pull request: the nodes that matter most, and the others counted."""
        first, *others = map(_text.markdown_text, self._headline())
        table, rest = self._grid("pipe", wide=False)
        notes = "\n".join(f"- {_text.markdown_text(line)}" for line in self._notes())
        return "\n\n".join([f"**{first}**", *others, table, *rest, notes])

    def html(self) -> str:
        """One page that works offline."""
        from debugexec.report._html import comparison_page

        return comparison_page(self.to_dict())

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Comparison of {self._names[0]!r} and {self._names[1]!r}: {self.verdict}>"

    def _whole(self) -> Record:
        return {"name": END_TO_END, "layers": [], **_figures(self._evidence.whole)}

    def _node(self, unit: Unit, estimate: Estimate) -> Record:
        in_a, in_b = [self._evidence.a.nodes[i] for i in unit.a], [self._evidence.b.nodes[i] for i in unit.b]
        return {
            "name": " + ".join(node.name for node in in_b),
            "name_a": " + ".join(node.name for node in in_a),
            "index": in_b[0].index,
            "index_a": in_a[0].index,
            "layers": list(dict.fromkeys(layer for node in in_b for layer in node.layers)),
            "main_layer": layers.main_layer(in_b[0]),
            "matched_by": unit.matched_by,
            **_figures(estimate),
        }

    def _unmatched(self, side: int) -> list[Record]:
        evidence = self._evidence
        nodes = (evidence.a, evidence.b)[side].nodes
        positions = evidence.matching.only_b if side else evidence.matching.only_a
        return [
            {
                "name": nodes[i].name,
                "index": nodes[i].index,
                "layers": list(nodes[i].layers),
                "time_us": float(np.median(evidence.medians_us[side][:, i])),
            }
            for i in positions
        ]

    def _headline(self) -> list[str]:
        evidence, whole = self._evidence, self._whole()

        def those(verdict: str) -> str:
            count = sum(estimate.verdict == verdict for _, estimate in evidence.units)
            nodes = [f"{count:,} of {counted(len(evidence.units), 'node')}"] if count else []
            return " and ".join(nodes + ["the whole model"] * (whole["verdict"] == verdict))

        effect = f"{100 * evidence.criteria.min_effect:g}%"
        floor = duration(evidence.criteria.min_effect_us)
        first = {
            "regression": f"Regression: B is more than {effect} slower in {those('slower')}.",
            "inconclusive": f"Inconclusive: no regression was shown, but one of more than {effect} is not ruled out "
            f"in {those('inconclusive')}. More --pairs or a quieter machine would tell.",
            "no regression": f"No regression: B is slower by at most {effect} or {floor} in "
            + ("every node compared and as a whole." if evidence.units else "the whole model. No node was matched."),
        }[self.verdict]
        times = f"{duration(whole['a_us'])} to {duration(whole['b_us'])}"
        return [first, f"End to end: {times}, ratio {whole['ratio']:.3f} ({_interval(whole)}), {whole['verdict']}."]

    def _grid(self, style: str, wide: bool) -> tuple[str, list[str]]:
        nodes = sorted(self.records(), key=lambda row: (_URGENCY[row["verdict"]], -abs(row["b_us"] - row["a_us"])))
        shown = len(nodes) if wide else max(_ROWS, sum(row["verdict"] == "slower" for row in nodes))
        rows = [self._whole(), *nodes[:shown]]
        scale, unit = (1e3, "ms") if max(row["a_us"] for row in rows[1:] or rows) >= 1e4 else (1, "µs")
        named = any(row.get("main_layer") for row in rows)
        headers = ["#", "Node", *["Layer"] * named, f"A {unit}", f"B {unit}", "B ÷ A", "95% interval", "Verdict"]
        cells = [
            [
                *(str(row.get("index", "")), row["name"], *[row.get("main_layer") or ""] * named),
                *(figure(row["a_us"] / scale), figure(row["b_us"] / scale)),
                *(f"{row['ratio']:.3f}", _interval(row), row["verdict"]),
            ]
            for row in rows
        ]
        table = _text.table(headers, cells, {"Node", "Layer"}, style=style, width=None if wide else _text.WIDTH)
        hidden = [row["verdict"] for row in nodes[shown:]]
        tally = ", ".join(f"{hidden.count(verdict):,} {verdict}" for verdict in _URGENCY if verdict in hidden)
        return table, [f"{counted(len(hidden), 'more node')}: {tally}."] if hidden else []

    def _notes(self) -> list[str]:
        evidence, criteria = self._evidence, self._evidence.criteria
        a, b = evidence.a.conditions, evidence.b.conditions
        lines = [f"A is {self._names[0]}, and B is {self._names[1]}."] if len(set(self._names)) > 1 else []
        for side, label in enumerate("AB"):
            if alone := self._unmatched(side):
                names, time_us = listing(row["name"] for row in alone), sum(row["time_us"] for row in alone)
                lines.append(f"Only in {label}, so tested only end to end ({duration(time_us)}): {names}.")
        for key in ("target", "device", "threads", "inputs", "timing"):
            if a.get(key) != b.get(key) and None not in (a.get(key), b.get(key)):
                show = _prose.target_text if key == "target" else str
                shown = (show(a[key]), show(b[key])) if show(a[key]) != show(b[key]) else (a[key], b[key])
                lines.append(f"They differ in {key}: {shown[0]} in A, {shown[1]} in B.")
        if evidence.whole_is_node_sum:
            lines.append("End to end is the node sum, as nothing could run the whole model on the device.")
        samples = min(each.samples for pair in evidence.pairs for each in pair)
        place = f"{b['device']} at {b['remote']}" if b.get("remote") else b.get("device")
        threads = f", {counted(b['threads'], 'thread')}" if b.get("threads") else ""
        return [
            *lines,
            f"Timing: {b.get('timing')}, on {place}{threads}. {len(evidence.pairs)} pairs of processes; "
            f"each gives a node's median of at least {counted(samples, 'sample')}.",
            f"Slower means by more than {100 * criteria.min_effect:g}% and {duration(criteria.min_effect_us)}, in a "
            f"paired t-test at {criteria.alpha:.3g} with Holm's correction for "
            f"{counted(len(evidence.estimates), 'test')}. Each interval is for one ratio, without that correction.",
        ]


def _figures(estimate: Estimate) -> Record:
    return {name: value for name, value in estimate._asdict().items() if name != "suspect"}


def _interval(row: Record) -> str:
    return f"{row['low']:.3f} to {row['high']:.3f}"
