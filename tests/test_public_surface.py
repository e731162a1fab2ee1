"""The public names, arguments and flags. Lines may be added to the fixture, or gain optional arguments; none may go."""

import dataclasses
import inspect
from pathlib import Path

import debugexec
from debugexec._analysis.numerics.nonfinite import NonFinite
from debugexec._classic.profile_report import ProfileReport
from debugexec._cli.main import COMMANDS, make_parser
from debugexec._session.stepping import Step
from debugexec._types.nodes import Argument, Node, TensorInfo, TensorStats
from debugexec._types.run import Conditions
from debugexec.report._comparison import Comparison
from debugexec.report._divergence import DivergenceReport

PINNED = Path(__file__).parent / "fixtures" / "public-surface.txt"
# Users never import these, but public functions hand them out.
RESULTS = (
    Argument,
    Comparison,
    Conditions,
    DivergenceReport,
    Node,
    NonFinite,
    ProfileReport,
    Step,
    TensorInfo,
    TensorStats,
)


def signature(function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters))


def describe(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield f"{name}({', '.join(base.__name__ for base in value.__bases__)})"
    elif inspect.isclass(value):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in {*dir(value), *fields}:
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", None if member in fields else getattr(value, member))
    else:
        yield name + (signature(value) if callable(value) else "")


def surface():
    lines = list(describe("debugexec", debugexec))
    lines = [line for line in lines if not line.startswith("debugexec.debug_executor.")]  # graph_executor again
    lines += [line for result in RESULTS for line in describe(result.__name__, result)]
    for name, parser in make_parser(list(COMMANDS))._subparsers._group_actions[0].choices.items():
        for action in parser._actions[1:]:
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            lines.append(f"debugexec {name} {' '.join(action.option_strings) or action.metavar}{choices}")
    return sorted(lines)


def test_the_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()
