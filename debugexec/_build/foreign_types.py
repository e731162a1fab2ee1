"""Names for the objects of TVM, ONNX and torch. They are untyped, so these say what is meant and check nothing."""

from typing import Any

IRModule = Any
Target = Any
Pass = Any
PassInfo = Any
Executable = Any
Expr = Any  # of Relax or of TIR
Var = Any
VarBinding = Any
RelaxType = Any
RelaxFunction = Any
BlockBuilder = Any
PrimFunc = Any
Stmt = Any
Buffer = Any
Schedule = Any
Block = Any  # this and Loop are as a Schedule refers to them
Loop = Any
ModelProto = Any
GraphProto = Any
NodeProto = Any
ValueInfoProto = Any
ExportedProgram = Any
FxNode = Any
SourceModel = Any  # a path, or an object of one of the formats in importers/formats.py


def identity(node: Expr | Stmt | Buffer) -> int:
    """A key for a live TVM object: it gets a new Python wrapper on each access, and `==` builds an expression."""
    return int(node.__chandle__())
