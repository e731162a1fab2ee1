"""Relax modules, which need only their shapes set."""

from collections.abc import Mapping

from tvm import relax

from debugexec._build.foreign import IRModule
from debugexec._build.importers.source import Imported
from debugexec._build.shapes import Shape, bind_symbols, substitute
from debugexec._build.signature import declared_shape, entry_functions
from debugexec.errors import InputError


def import_model(model: IRModule, input_shapes: Mapping[str, Shape]) -> Imported:
    return Imported(bind_shapes(model.clone(), input_shapes))


def bind_shapes(module: IRModule, given: Mapping[str, Shape]) -> IRModule:
    """Fixes the symbolic dimensions to which `given` gives a size."""
    entries = entry_functions(module)
    if not entries:
        raise InputError("The module has no public Relax function to run.")
    inputs = {name: {str(p.name): declared_shape(p) for p in function.params} for name, function in entries.items()}
    bind_symbols({name: shape for shapes in inputs.values() for name, shape in shapes.items()}, given)
    for function_name, declared in inputs.items():
        wanted = {name: shape for name, shape in given.items() if name in declared}
        bound = bind_symbols(declared, wanted)
        for name, shape in wanted.items():
            own = declared[name]
            if own is None or substitute(own, bound) != shape:
                raise InputError(
                    f"Input {name!r} is declared as {list(own) if own is not None else 'of unknown shape'}, "
                    f"which cannot become {list(shape)}. In a torch program or a Relax module, only "
                    "symbolic dimensions can be set, each to one size."
                )
        sizes = {name: size for name, size in bound.items() if isinstance(size, int) and name.isidentifier()}
        if sizes:
            module = relax.transform.BindSymbolicVars(sizes, function_name)(module)
    return module
