"""ONNX models: loading them, naming their nodes and importing them into Relax."""

import contextlib
import hashlib
import io
import mmap
import os
import re
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from debugexec._base import cause, reraised_as
from debugexec._build.failures.heartbeat import Importing
from debugexec._build.foreign import (
    Expr,
    GraphProto,
    IRModule,
    ModelProto,
    NodeProto,
    SourceModel,
    StringEntry,
    TensorProto,
    ValueInfoProto,
    require,
)
from debugexec._build.importers.onnx_shapes import as_expressions, set_shapes
from debugexec._build.importers.source import Imported, Layer, hook_missing, unsupported
from debugexec._build.shapes import Shape
from debugexec._process import progress
from debugexec._types import file_sha256
from debugexec.errors import InputError

# How protobuf encodes the key under which a tensor names its file.
_LOCATION_KEY = b"\n\x08location"
_CANNOT_IMPORT = "TVM cannot import the ONNX model: "


def load_onnx(model: SourceModel) -> ModelProto:
    """A private copy of a path's model or of a ModelProto, with its weights and with unique node names."""
    onnx = require("onnx", "onnx")
    if isinstance(model, onnx.ModelProto):
        label, proto = "The ONNX model", onnx.ModelProto()
        proto.CopyFrom(model)
        if any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
            raise InputError("The ONNX model's weights are in another file. Pass the model's path instead.")
    else:
        label, proto = repr(os.fspath(model)), _read(onnx, os.fspath(model))
    # Protobuf accepts a file that is cut between two fields, and the opset comes last.
    if not proto.graph.output or not proto.opset_import:
        raise InputError(f"{label} has no graph outputs or no opset. It may be cut short; export it again.")
    name_nodes(proto)
    return proto


def _read(onnx: ModuleType, path: str) -> ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Cannot read {path!r}: {error.strerror}.") from None
    except Exception as error:
        raise InputError(f"{path!r} is not an ONNX model, or is cut short: {cause(error)}") from None
    with reraised_as(InputError, f"Cannot read the external weights of {path!r}: ", " They must lie in its folder."):
        folder = Path(path).absolute().parent
        for tensor, location in _external_tensors(proto.graph):
            # ONNX refuses links, and a Hugging Face cache consists of them.
            file = _inside(folder, location.value).resolve(strict=True)
            location.value = file.name
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
        onnx.load_external_data_for_model(proto, str(folder))  # those of the model's functions
    return proto


def _external_tensors(graph: GraphProto) -> list[tuple[TensorProto, StringEntry]]:
    """Each tensor that is stored in another file, with the entry that names the file."""
    tensors = list(graph.initializer)
    for node in all_nodes(graph):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.tensors, *attribute.g.initializer]
    external = (tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL)
    return [(tensor, entry) for tensor in external for entry in tensor.external_data if entry.key == "location"]


def _inside(folder: Path, location: str) -> Path:
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"{location!r} is outside the model's folder.")
    return folder / relative


def model_sha256(path: Path) -> str:
    """The hash of a model file of any format. An ONNX file's covers its external weights too."""
    digests = [file_sha256(each) for each in (path, *_weight_files(path))]
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def _weight_files(path: Path) -> list[Path]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(_LOCATION_KEY) < 0:  # spares most models a second parse
                return []
        onnx = require("onnx", "onnx")
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        names = {location.value for _, location in _external_tensors(graph)}
        return [each for name in sorted(names) if (each := _inside(path.parent, name)).is_file()]
    except Exception:  # not ONNX, or whoever loads it will say what is wrong
        return []


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """In the graph's order, with the nodes of a branch before their `If`."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)
        yield node


def name_nodes(model: ModelProto) -> None:
    """Gives each node its layer name, in place."""
    for node, name in list(_layer_names(model.graph)):
        node.name = name


def _layer_names(graph: GraphProto) -> Iterator[tuple[NodeProto, str]]:
    """An unnamed node is called `<operator>_<position>`, and a repeated one `<name>_<position>`."""
    nodes = list(all_nodes(graph))
    taken = {node.name for node in nodes}
    seen = {""}
    for position, node in enumerate(nodes):
        name = node.name
        if name in seen:
            name = f"{node.name or node.op_type}_{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        yield node, name


def real_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """The inputs that are not weights, which old exporters list as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def import_model(model: SourceModel, input_shapes: Mapping[str, Shape]) -> Imported:
    proto = load_onnx(model)
    shapes = set_shapes(real_inputs(proto), input_shapes)
    # The importer prints its operands when it fails, and warns of every symbolic dimension.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module, layers = _convert(proto, as_expressions(shapes))
    parameters = [str(parameter.name) for parameter in module["main"].params]
    source_names = dict(zip(parameters, (value.name for value in real_inputs(proto)), strict=False))
    note = hook_missing("ONNXGraphImporter._convert_operator") if layers is None else None
    return Imported(module, layers or [], source_names=source_names, names_note=note)


def _convert(model: ModelProto, shapes: dict[str, list[Expr]]) -> tuple[IRModule, list[Layer] | None]:
    from tvm.relax.frontend.onnx import onnx_frontend

    stock = getattr(onnx_frontend, "ONNXGraphImporter", None)
    if stock is None or not hasattr(stock, "_convert_operator"):
        with reraised_as(InputError, _CANNOT_IMPORT):
            return onnx_frontend.from_onnx(model), None
    importer = stock(shapes, "float32")
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    try:
        with recording_layers(importer, model.graph, explain_errors=True) as layers:
            return importer.from_onnx(model.graph, opset), layers if layers or not model.graph.node else None
    except InputError:
        raise
    except Exception as error:
        raise _import_error(model, error) from None


@contextlib.contextmanager
def recording_layers(importer: Any, graph: GraphProto, explain_errors: bool = False) -> Iterator[list[Layer]]:
    """Yields a list that gains a layer for each node that TVM's importer converts."""
    convert = importer._convert_operator
    names = {tuple(node.output): name for node, name in _layer_names(graph)}
    unique_names = Counter(node.name for node in all_nodes(graph))
    waiting: dict[tuple[str, str], deque[NodeProto]] = defaultdict(deque)
    for node in _in_import_order(graph):
        waiting[node.name, node.op_type].append(node)
    layers: list[Layer] = []

    def convert_and_record(op_name: str, inputs: list[Expr], attrs: dict[str, Any], *rest: Any, **options: Any) -> Expr:
        namesakes = waiting.get((attrs.get("tvm_custom", {}).get("name"), op_name))
        if not namesakes:
            return convert(op_name, inputs, attrs, *rest, **options)
        node = namesakes.popleft()
        name = node.name if node.name and unique_names[node.name] == 1 else names[tuple(node.output)]
        if explain_errors:
            progress.beat(Importing(f"importing layer {name[:200]!r} ({op_name})"), expected_s=None)
        explained = reraised_as(InputError, f"TVM cannot import node {name!r} ({op_name}): ")
        with explained if explain_errors else contextlib.nullcontext():
            result = convert(op_name, inputs, attrs, *rest, **options)
        layers.append(Layer(name, op_name, result, tuple(output or None for output in node.output)))
        return result

    importer._convert_operator = convert_and_record
    try:
        yield layers
    finally:
        del importer._convert_operator  # A cycle would keep a second copy of the weights alive.


def _in_import_order(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        for attribute in sorted(node.attribute, key=lambda each: each.name != "then_branch"):
            if attribute.HasField("g"):
                yield from _in_import_order(attribute.g)
        yield node


def _import_error(model: ModelProto, error: Exception) -> InputError:
    if isinstance(error, NotImplementedError):
        mentioned = set(re.findall(r"\w+", str(error).rpartition(":")[2]))
        if nodes := [node for node in all_nodes(model.graph) if node.op_type in mentioned]:
            return unsupported([node.op_type for node in nodes], [node.name for node in nodes])
    if isinstance(error, KeyError):
        for node in all_nodes(model.graph):
            if error.args and error.args[0] in list(node.input):
                return InputError(
                    f"Node {node.name!r} reads {error.args[0]!r}, which no earlier node makes. "
                    "An ONNX graph must be complete and in topological order."
                )
    return InputError(_CANNOT_IMPORT + cause(error))
