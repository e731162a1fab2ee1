"""The formats that can be built. To add one, write its importer in this folder and give it a line in FORMATS."""

from typing import NamedTuple


class SourceFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    class_names: tuple[str, ...]
    """Names, so that telling a model's format imports no framework."""
    importer: str
    """A module of this folder, with a function `import_model(model, input_shapes) -> Imported`."""
    description: str


# A file whose suffix is in no line is taken for the first format.
FORMATS = (
    SourceFormat("onnx", (".onnx",), ("ModelProto",), "onnx_model", "an ONNX file or ModelProto"),
    SourceFormat(
        "torch", (".pt2",), ("ExportedProgram",), "torch_program", "a .pt2 file or the result of torch.export.export"
    ),
    SourceFormat("relax", (), ("IRModule",), "relax_module", "a Relax IRModule"),
)
