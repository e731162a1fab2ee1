"""TVM's .params files, read here because TVM's own loader passes a cut file and misreads bool."""

import io
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from debugexec._base import Array, dtypes, file_kinds, foreign_files
from debugexec._dump import layout

LIST_MAGIC = 0xF7E58D4F05049CB7
TENSOR_MAGIC = 0xDD5E40F096B4A13F
# Magic, reserved, device type and id, rank, then the dtype's code, bits and lanes.
TENSOR_HEADER = struct.Struct("<QQiiiBBH")

SIZED_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMED = ("bool", *(f"float8_{kind}" for kind in _FLOAT8), "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
NAMED_CODES = dict(enumerate(_NAMED, start=6))
CLASSIC_CODES = {6: "float8_e4m3fn", 7: "float8_e5m2"}


@dataclass(frozen=True)
class Param:
    name: str
    shape: tuple[int, ...]
    dtype: str
    offset: int


def read_index(file: BinaryIO, classic_float8: bool = False) -> list[Param]:
    """Where each tensor lies. Raises ValueError for a file that is cut or is not a .params file.

    Classic TVM used for float8 the code that now means bool, and the file does not say which wrote it.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)

    def take(count: int) -> bytes:
        if not 0 <= count <= size - file.tell():
            raise ValueError("it is cut short")
        return file.read(count)

    def integer() -> int:
        return int.from_bytes(take(8), "little")

    if size < 8 or integer() != LIST_MAGIC:
        file.seek(0)
        found = foreign_files.explain(file_kinds.kind_of_contents(file.read(file_kinds.HEAD_BYTES)), "weights")
        raise ValueError("it is not a TVM .params file" + (f". It is {found.rstrip('.')}" if found else ""))
    integer()
    names = [take(integer()).decode(errors="replace") for _ in range(min(integer(), size))]
    if integer() != len(names):
        raise ValueError("it has not as many tensors as names")
    params = []
    for name in names:
        magic, _, _, _, rank, code, bits, lanes = TENSOR_HEADER.unpack(take(TENSOR_HEADER.size))
        if magic != TENSOR_MAGIC or not 0 <= rank <= layout.MAX_DIMENSIONS:
            raise ValueError(f"the header of {name!r} is damaged")
        shape = struct.unpack(f"<{rank}q", take(8 * rank))
        dtype, nbytes = _dtype_name(code, bits, lanes, classic_float8), integer()
        if min(shape, default=0) < 0 or math.prod(max(dim, 1) for dim in shape) >= 1 << 42:
            raise ValueError(f"{name!r} has an impossible shape")
        if nbytes != dtypes.device_bytes(shape, dtype) and not (bits < 8 and nbytes == math.prod(shape)):
            raise ValueError(f"the size of {name!r} does not match its shape")
        params.append(Param(name, shape, dtype, file.tell()))
        if file.seek(nbytes, io.SEEK_CUR) > size:
            raise ValueError(f"it is cut short inside {name!r}")
    return params


def classic_dtype(dtype: str) -> tuple[int, int] | None:
    """The code and bits by which classic TVM knows an element type, if it does."""
    element, bits, _ = dtypes.split(dtype)
    known = {f"{name}{bits}": code for code, name in SIZED_CODES.items()}
    known |= {name: code for code, name in CLASSIC_CODES.items()}
    if element == "bool":
        return 1, 1
    return (known[element], bits) if element in known else None


def list_header(names: Sequence[str], reserved: int = 0) -> bytes:
    encoded = [name.encode(errors="backslashreplace") for name in names]
    count = struct.pack("<Q", len(names))
    listed = b"".join(struct.pack("<Q", len(name)) + name for name in encoded)
    return struct.pack("<QQ", LIST_MAGIC, reserved) + count + listed + count


def classic_tensor_header(shape: Sequence[int], dtype: str) -> tuple[bytes, int]:
    """A tensor's header, and how many bytes must follow it. Classic TVM counts at least a byte an element."""
    code, bits = classic_dtype(dtype) or (1, 8)
    nbytes = math.prod(shape) * ((bits + 7) // 8)
    header = TENSOR_HEADER.pack(TENSOR_MAGIC, 0, 1, 0, len(shape), code, bits, 1)
    return header + struct.pack(f"<{len(shape) + 1}q", *shape, nbytes), nbytes


def _dtype_name(code: int, bits: int, lanes: int, classic_float8: bool) -> str:
    named = {**NAMED_CODES, **CLASSIC_CODES} if classic_float8 else NAMED_CODES
    element = named.get(code) or dtypes.canonical(f"{SIZED_CODES.get(code, 'unknown')}{bits}")
    dtype = element if lanes == 1 else f"{element}x{lanes}"
    dtypes.numpy_dtype(dtype)
    if dtypes.split(dtype)[1] != bits and element != "bool":
        raise ValueError(f"{dtype} does not have {bits} bits")
    return dtype


def read_values(file: BinaryIO, param: Param) -> Array:
    raw = np.empty(dtypes.device_bytes(param.shape, param.dtype), np.uint8)
    file.seek(param.offset)
    if file.readinto(raw) != raw.size:  # type: ignore[attr-defined]
        raise ValueError(f"it is cut short inside {param.name!r}")
    return dtypes.unpack(raw, param.shape, param.dtype)
