"""The shapes of an ONNX model's inputs, in a form that TVM's importer takes rightly."""

import keyword
import re
from collections.abc import Mapping, Sequence

from debugexec._build import dimensions
from debugexec._build.foreign import Expr, ValueInfoProto
from debugexec._build.shapes import Shape, bind_symbols, substitute


def set_shapes(inputs: Sequence[ValueInfoProto], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Writes each input's shape as `given` leaves it, and returns those shapes."""
    declared = _with_usable_symbols({value.name: _declared_shape(value) for value in inputs})
    bound = bind_symbols(declared, given)
    shapes = {}
    for value in inputs:
        own = declared[value.name]
        shape = given.get(value.name, own and substitute(own, bound))
        if shape is None:
            continue
        if own and value.name in given:
            # TVM cannot match a size with a formula that other inputs leave open, so that formula stays.
            open_sizes = zip(substitute(own, bound), shape, strict=True)
            shape = tuple(
                left if dimensions.is_formula(left) and isinstance(size, int) else size for left, size in open_sizes
            )
        shapes[value.name] = shape
        target = value.type.tensor_type.shape
        target.Clear()
        target.SetInParent()
        for size in shape:
            # TVM reads dim_value 0 as unknown, and a numeral in dim_param as a size.
            target.dim.add(**{"dim_value": size} if isinstance(size, int) and size else {"dim_param": str(size)})
    return shapes


def as_expressions(shapes: Mapping[str, Shape]) -> dict[str, list[Expr]]:
    """For the importer's `shape_dict`. Its own reading of a formula knows no precedence and no brackets."""
    import tvm

    names = {name for shape in shapes.values() for size in shape for name in dimensions.symbols_in(str(size))}
    variables = {name: tvm.tirx.Var(name, "int64") for name in names}
    return {
        name: [size if isinstance(size, int) else dimensions.evaluate(size, variables) for size in shape]
        for name, shape in shapes.items()
    }


def _declared_shape(value: ValueInfoProto) -> Shape | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    # TVM would take all unnamed dimensions to be equal.
    stem = re.sub(r"\W", "_", value.name)
    named = (
        dim.dim_value if dim.dim_value > 0 else dim.dim_param.strip("? ") for dim in value.type.tensor_type.shape.dim
    )
    return tuple(
        int(size) if str(size).isdecimal() else size if size not in ("", "-1") else f"{stem}_dim{axis}"
        for axis, size in enumerate(named)
    )


def _with_usable_symbols(shapes: Mapping[str, Shape | None]) -> dict[str, Shape | None]:
    """Makes each symbolic dimension an identifier, or a formula of identifiers that are dimensions themselves.

    The VM learns a symbol's size only from a dimension that is that symbol alone. Any other text, such as
    `seq-len` or `2*n` with no `n`, is therefore taken as a name.
    """
    texts = list(dict.fromkeys(size for shape in shapes.values() for size in shape or () if isinstance(size, str)))
    usable = {text: text for text in texts if text.isidentifier() and not keyword.iskeyword(text)}
    # A formula is longer than the names in it.
    for text in sorted((text for text in texts if text not in usable), key=len):
        names = {old: new for old, new in usable.items() if new.isidentifier()}
        formula = _renamed(text, names)
        if dimensions.is_formula(formula) and set(dimensions.symbols_in(formula)) <= set(names.values()):
            usable[text] = formula
            continue
        name = re.sub(r"^(?=\d|$)", "dim_", re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_"))
        while name in usable.values() or keyword.iskeyword(name):
            name += "_"
        usable[text] = name
    return {
        name: shape and tuple(usable[size] if isinstance(size, str) else size for size in shape)
        for name, shape in shapes.items()
    }


def _renamed(text: str, names: Mapping[str, str]) -> str:
    if not names:
        return text
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{longest_first})(?![\w.])", lambda name: names[name[0]], text)
