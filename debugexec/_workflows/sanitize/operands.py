"""The memory that a call's tensors take up. Tensors that overlap stay together, so that a copy aliases as they do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from debugexec._base import Array, dtypes
from debugexec._runtime import compat, tensors
from debugexec._runtime.compat import Tensor, Value
from debugexec._runtime.program import Call
from debugexec._types.memory_faults import Buffer
from debugexec._workflows.sanitize.guards import ALIGNMENT, bytes_at


@dataclass
class Operand:
    buffer: Buffer
    """The first of its tensors, in whose terms a finding is given."""
    values: Array
    """The bytes that the kernel finds there."""
    misalignment: int
    offsets: dict[int, int] = field(default_factory=dict)
    """By argument position, where each tensor starts."""
    outputs: int = 0
    """How many of the tensors are for the kernel to fill."""

    @property
    def is_fresh(self) -> bool:
        """Whether the kernel is to fill it and has nothing to read there."""
        return self.outputs == len(self.offsets)


def operands_of(call: Call) -> list[Operand]:
    """In the order of the arguments. Their `values` are the live memory."""
    spans = [(compat.address(arg), -_nbytes(arg), i) for i, arg in enumerate(call.args) if compat.is_tensor(arg)]
    found: list[Operand] = []
    start = end = 0
    for address, negated_size, position in sorted(spans):
        if address >= end or not negated_size:
            tensor = call.args[position]
            buffer = Buffer(position, compat.shape_of(tensor), compat.dtype_of(tensor))
            operand = Operand(buffer, bytes_at(address, 0), address % ALIGNMENT)
            found.append(operand)
            if not negated_size:  # an empty tensor overlaps nothing, wherever it points
                operand.offsets[position], operand.outputs = 0, call.node.args[position].role == "output"
                continue
            current, start = operand, address
        end = max(end, address - negated_size)
        current.values = bytes_at(start, end - start)
        current.offsets[position] = address - start
        current.outputs += call.node.args[position].role == "output"
    return sorted(found, key=lambda operand: min(operand.offsets))


def moved(tensor: Tensor, address: int) -> Tensor:
    """A tensor of the same type at another address. The memory there is not touched."""
    shape, dtype = compat.shape_of(tensor), compat.dtype_of(tensor)
    offset = address % ALIGNMENT
    memory = bytes_at(address - offset, offset + max(compat.storage_bytes(shape, dtype), 1))
    return compat.view(tensors.sharing(memory), shape, dtype, offset)


def copy_back(operand: Operand, values: Array, args: Sequence[Value]) -> None:
    """Gives the operand's tensors among `args` their part of `values`."""
    for position, offset in operand.offsets.items():
        if nbytes := _nbytes(args[position]):
            bytes_at(compat.address(args[position]), nbytes)[:] = values[offset : offset + nbytes]


def element_bytes(buffer: Buffer) -> int:
    """A byte, where an element is smaller."""
    return dtypes.device_bytes((), buffer.dtype or "uint8")


def _nbytes(tensor: Tensor) -> int:
    return dtypes.device_bytes(compat.shape_of(tensor), compat.dtype_of(tensor))
