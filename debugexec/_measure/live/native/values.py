"""Compiled code that reads tvm-ffi's values and DLPack's tensors, and takes memory from the log."""

from debugexec._measure.live.native import ir
from debugexec._measure.live.native.ir import Operand, Variable, Word, choose, compiled, each, give, load, store, when
from debugexec._measure.live.native.layout import (
    ALIGNMENT,
    ANY,
    DLTENSOR,
    OBJECT_HEAD,
    SHAPE,
    TENSOR,
    WORD,
    Description,
    Header,
    Memory,
)

NATIVE = Memory(load, store)
memcpy = ir.c_function("memcpy")

_CPU = 1
_DEVICE, _RANK, _DTYPE, _SHAPE, _BYTE_OFFSET = 8, 16, 20, 24, 40


@compiled
def allocate(log: Word, nbytes: Word) -> None:
    """Zeroed memory, or 0 when the log is full."""
    header, nbytes = Header(log, NATIVE), (nbytes + ALIGNMENT - 1) & -ALIGNMENT
    with when(header.free + nbytes > header.limit):
        give(0)
    address = ir.fetch_and_add(log, nbytes)
    give(choose(address + nbytes > header.limit, 0, address))


def tensor_in(value: Word) -> Word:
    """The address of the DLTensor that a value holds, or 0."""
    kind, payload = load(value, 32), load(value + WORD)
    return choose(kind == TENSOR, payload + OBJECT_HEAD, choose(kind == DLTENSOR, payload, 0))


def dtype_of(tensor: Word) -> Word:
    """Its code is the lowest byte, its bits the next, and its lanes the two after that."""
    return load(tensor + _DTYPE, 32)


def dimensions_of(tensor: Word) -> tuple[Word, Word]:
    """Their address, and their size in bytes."""
    return load(tensor + _SHAPE), load(tensor + _RANK, 32) * WORD


def data_of(tensor: Word) -> Word:
    return load(tensor) + load(tensor + _BYTE_OFFSET)


@compiled
def host_bytes(tensor: Word) -> None:
    """The size of a tensor's data; 0 if there is no tensor, or it is not in this process's memory."""
    with when(tensor == 0):
        give(0)
    with when(load(tensor + _DEVICE, 32) != _CPU):
        give(0)
    dtype = dtype_of(tensor)
    bits = Variable((dtype >> 8 & 0xFF) * (dtype >> 16))
    for axis in each(0, load(tensor + _RANK, 32)):
        bits.set(bits.get() * load(load(tensor + _SHAPE) + axis * WORD))
    give((bits.get() + 7) >> 3)


@compiled
def description_bytes(value: Word) -> None:
    tensor = tensor_in(value)
    with when(tensor):
        give(load(tensor + _RANK, 32) * WORD + Description.SIZE)
    with when(load(value, 32) == SHAPE):
        give(load(load(value + WORD) + OBJECT_HEAD + WORD) * WORD + Description.SIZE)
    give(Description.SIZE)


@compiled
def describe(value: Word, address: Word) -> None:
    """Writes the value's description at the address, and returns where that ends."""

    def finish(kind: Operand, payload: Operand, rank: Word, dimensions: Word) -> None:
        description = Description(address, NATIVE)
        description.type_index, description.payload, description.rank = kind, payload, rank
        for axis in each(0, rank):
            store(address + Description.SIZE + axis * WORD, load(dimensions + axis * WORD))
        give(address + Description.SIZE + rank * WORD)

    tensor, kind, payload = tensor_in(value), load(value, 32), load(value + WORD)
    with when(tensor):
        finish(TENSOR, dtype_of(tensor), load(tensor + _RANK, 32), load(tensor + _SHAPE))
    with when(kind == SHAPE):
        finish(SHAPE, 0, load(payload + OBJECT_HEAD + WORD), load(payload + OBJECT_HEAD))
    finish(kind, payload, ir.constant(0), payload)


@compiled
def describe_all(log: Word, values: Word, count: Word) -> None:
    """Their descriptions in new memory, one after the other; or 0 when the log is full."""
    nbytes = Variable(0)
    for index in each(0, count):
        nbytes.set(nbytes.get() + description_bytes(values + index * ANY))
    first = allocate(log, nbytes.get())
    with when(first):
        end = Variable(first)
        for index in each(0, count):
            end.set(describe(values + index * ANY, end.get()))
    give(first)
