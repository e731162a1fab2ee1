"""What a bare Relax executable says about its functions, read from its own listings."""

import ast
import re
from dataclasses import dataclass

from debugexec._base import canonical
from debugexec._types import InputSpec

_FUNCTION = re.compile(r"^@(.+):$", re.MULTILINE)
_TUPLE = re.compile(r"vm\.builtin\.make_tuple +in: (.*?) *dst: (%\d+)")
_CALL = re.compile(r"^ *call +(\S+) +in:.*dst: (%\w+)", re.MULTILINE)
_DESTINATION = re.compile(r"dst: %\w+")
_REGISTER = re.compile(r"%\d+")
_DTYPE = re.compile(r'dtype="(\w+)"')


@dataclass(frozen=True)
class Listing:
    text: str
    """From `as_text()`."""
    constants: str
    """From `stats()`, which holds each checked parameter's annotation."""

    def functions(self) -> list[str]:
        return _FUNCTION.findall(self.text)

    def packed_functions(self) -> list[str]:
        return re.findall(r"^@(\S+) packed_func;", self.text, re.MULTILINE)

    def called_for_effect(self) -> frozenset[str]:
        """The functions whose result no instruction reads."""
        unread, read = set[str](), set[str]()
        for body in _FUNCTION.split(self.text):
            operands = set(_REGISTER.findall(_DESTINATION.sub("", body)))
            for function, register in _CALL.findall(body):
                (read if register in operands else unread).add(function)
        return frozenset(unread - read)

    def is_compiled_to_native(self) -> bool:
        return " vm_tir_func" in self.text

    def depends_on_values(self) -> bool:
        """Whether a tensor's values, and not only its shape, can decide what the VM does next."""
        return bool(re.search(r"read_if_cond|tensor_to_shape|relax\.run\.|debug_func|debug_print", self.text))

    def input_specs(self, function: str, names: list[str]) -> list[InputSpec]:
        pattern = rf"ErrorContext\(fn={re.escape(function)}, loc=param\[(\d+)\], param=.*?, annotation=(.*?)\) \""
        annotations = {int(position): text for position, text in re.findall(pattern, self.constants, re.DOTALL)}
        # The VM checks no parameter beyond num_input, and that is how weights are known.
        last_checked = max(annotations, default=len(names))
        return [
            _spec(name, annotations.get(position, ""), is_weight=position > last_checked)
            for position, name in enumerate(names)
        ]

    def output_count(self, function: str) -> int:
        body = self.text.partition(f"@{function}:\n")[2].partition("\n\n")[0]
        tuples = {register: re.findall(r"[^,\s]+", items) for items, register in _TUPLE.findall(body)}

        def count(register: str) -> int:
            return sum(map(count, tuples[register])) if register in tuples else 1

        returned = re.findall(r"ret +(%\d+)", body)
        return count(returned[-1]) if returned else 1


def _spec(name: str, annotation: str, is_weight: bool) -> InputSpec:
    if not annotation.startswith("R.Tensor"):
        return InputSpec(name, is_weight=is_weight)
    dtype = _DTYPE.search(annotation)
    return InputSpec(name, _shape(annotation), canonical(dtype[1]) if dtype else None, is_weight)


def _shape(annotation: str) -> tuple[int | str, ...] | None:
    try:
        call = ast.parse(annotation, mode="eval").body
    except SyntaxError:
        return None
    if not (isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Tuple)):
        return None
    dimensions = [ast.unparse(item).strip("'") for item in call.args[0].elts]
    plain = [re.sub(r"^T\.int\d+\((\d+)\)$", r"\1", dimension) for dimension in dimensions]
    return tuple(int(dimension) if dimension.isdigit() else dimension for dimension in plain)
