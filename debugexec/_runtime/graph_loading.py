"""A classic graph and its kernels as a program."""

from collections.abc import Sequence
from typing import Any

from debugexec._model.classic_graph import ClassicGraph
from debugexec._runtime import library
from debugexec._runtime.compat import Device, Module
from debugexec._runtime.graph_program import GraphProgram
from debugexec._runtime.program import Program
from debugexec.errors import InputError


def load_graph_program(graph: ClassicGraph | None, lib: Any, module: Module, devices: Sequence[Device]) -> Program:
    """`lib` is what the user passed, and `module` is that loaded, on the device's side."""
    if graph is None:
        raise InputError(
            f"{library.path_of(lib) or 'The library'} holds kernels but no Relax executable. Give its graph JSON too: "
            "create(graph_json, lib, ...), or `debugexec profile graph.json --lib FILE`."
        )
    return GraphProgram(graph, module, devices)
