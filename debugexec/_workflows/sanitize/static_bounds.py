"""TVM's static bounds checker, on the TIR in a build's description. It sees an overrun that stays inside a buffer."""

import ast
import contextlib
import re

import tvm

from debugexec._base import reraised_as
from debugexec._build.costs import loop_nests
from debugexec._build.foreign import PrimFunc, Refusal
from debugexec._process import logs
from debugexec._types.memory_faults import Buffer, Finding
from debugexec._workflows.sanitize.plain_indices import has_plain_indices

_REPORT = re.compile(r"access on buffer (\S+) dimension (\d+)\. index (.*?) with bounds (\[.*?\]) is outside the range")


def check_bounds(tir: str) -> list[Finding] | None:
    """None where this TVM cannot read the text, or has no checker. A finding's buffer has no shape."""
    if has_plain_indices(tir):
        return []
    with logs.quiet(), contextlib.suppress(Refusal):
        function = _parse(tir)
        parameters = [str(each.name) for each in loop_nests.parameters(function)]
        reports = _run_checker(function)
        if reports is None:
            return []
        findings: dict[tuple[str, str], Finding] = {}
        for name, axis, index, bounds in _REPORT.findall(reports):
            buffer = Buffer(parameters.index(name)) if name in parameters else Buffer(None, name=name)
            detail = f"on axis {axis}, the index {index} takes the values {bounds}"
            findings.setdefault((name, axis), Finding("static_bounds", buffer, detail=detail))
        return list(findings.values()) or None
    return None


def _parse(tir: str) -> PrimFunc:
    with reraised_as(Refusal):
        from tvm.script import tirx

        # The description leaves out the lines above the function, which declare its symbolic sizes.
        names = [node for node in ast.walk(ast.parse(tir)) if isinstance(node, (ast.Name, ast.arg))]
        used = {node.id for node in names if isinstance(node, ast.Name)}
        bound = {node.arg for node in names if isinstance(node, ast.arg)}
        bound |= {node.id for node in names if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        sizes = {name: tvm.tirx.Var(name, "int64") for name in used - bound - {"range"}}
        return tvm.script.from_source(tir, {**sizes, "T": tirx})


def _run_checker(function: PrimFunc) -> str | None:
    """It has no other way to report than the text of an error."""
    with reraised_as(Refusal):
        try:
            tvm.s_tir.analysis.OOBChecker()(tvm.IRModule({"main": function}))
        except tvm.s_tir.ScheduleError as error:
            return str(error)
    return None
