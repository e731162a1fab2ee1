"""`torch.export` programs: loading them, naming their nodes and importing them into Relax."""

from __future__ import annotations

import logging
import os
import warnings
import weakref
import zipfile
from collections.abc import Callable
from typing import Any

from debugexec._base.messages import cause, listing
from debugexec._build.importers.source import Imported, Layer, hook_missing, require
from debugexec._process import logs
from debugexec.errors import InputError

# Decomposing a program again takes seconds, and may rename its nodes.
_decomposed: weakref.WeakSet[Any] = weakref.WeakSet()


def load_program(model: Any) -> Any:
    """A `.pt2` file's program or an ExportedProgram, decomposed as TVM imports it.

    Layers and values are named after the nodes of the result's graph.
    """
    torch = require("torch", "torch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not isinstance(model, torch.export.ExportedProgram):
            model = _read(torch, os.fspath(model))
        try:
            program = model if model in _decomposed else model.run_decompositions()
        except Exception as error:
            raise InputError(f"torch cannot decompose the program: {cause(error)}") from None
    _decomposed.add(program)
    return program


def _read(torch: Any, path: str) -> Any:
    advice = "Save it again with torch.export.save."
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path!r} is not a torch.export archive, or is cut short. {advice}")
    logger = logging.getLogger("torch.export")  # it logs a traceback before it tries an older format
    was_disabled, logger.disabled = logger.disabled, not logs.is_verbose()
    try:
        return torch.export.load(path)
    except Exception as error:
        raise InputError(f"torch {torch.__version__} finds no exported program in {path!r}. {advice}") from error
    finally:
        logger.disabled = was_disabled


def layer_name(node: Any) -> str:
    """`<module path>/<node name>`, or the node's name alone in the root module."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = stack[-1][0] if stack else ""
    return f"{path}/{node.name}" if path else str(node.name)


def operator_name(node: Any) -> str:
    return str(node.target.__name__).removesuffix(".default")


def value_names(node: Any) -> tuple[str, ...]:
    example = node.meta.get("val")
    if isinstance(example, (list, tuple)):
        return tuple(f"{node.name}:{i}" for i in range(len(example)))
    return (node.name,)


def import_program(model: Any) -> Imported:
    program = load_program(model)
    try:
        return _convert(program)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"TVM cannot import the torch program: {cause(error)}") from None


def _convert(program: Any) -> Imported:
    from tvm.relax.frontend.torch import exported_program_translator as translator

    importer: Any = getattr(translator, "ExportedProgramImporter", object)()
    if not hasattr(importer, "convert_map"):
        module = translator.from_exported_program(program, run_ep_decomposition=False)
        return Imported(module, [], names_note=hook_missing("ExportedProgramImporter.convert_map"))
    _refuse_unsupported(program, importer.convert_map)
    branches = {part.graph: name for name, part in program.graph_module.named_modules() if hasattr(part, "graph")}
    layers: list[Layer] = []

    def recording(convert: Callable[..., Any]) -> Callable[..., Any]:
        def convert_and_record(node: Any, *rest: Any) -> Any:
            try:
                result = convert(node, *rest)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"TVM cannot import node {layer_name(node)!r} ({node.target.__name__}): {cause(error)}"
                ) from None
            layers.append(_layer(node, result, branches.get(node.graph, "")))
            return result

        return convert_and_record

    importer.convert_map = {name: recording(convert) for name, convert in importer.convert_map.items()}
    module = importer.from_exported_program(program, False, False, False, None)
    return Imported(module, layers, emitted=importer.block_builder.get())


def _layer(node: Any, result: Any, branch: str) -> Layer:
    op = operator_name(node)
    if branch:  # Node names start again in each branch of a `cond`.
        return Layer(f"{branch}/{layer_name(node)}", op, result)
    return Layer(layer_name(node), op, result, value_names(node))


def _refuse_unsupported(program: Any, supported: dict[str, Any]) -> None:
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    if nodes := [node for node in calls if node.target.__name__ not in supported]:
        operators = dict.fromkeys(node.target.__name__ for node in nodes)
        raise InputError(
            f"TVM cannot import the operator {listing(operators)}, "
            f"used by node {listing(map(layer_name, nodes), 4)}. Export the model without it."
        )
