"""Compiled code that finds NaN and Inf in a tensor, from its bits alone.

Without the sign, an Inf has greater bits than any number, and a NaN greater still. So one maximum tells both.
"""

from typing import NamedTuple

from debugexec._measure.live.native import ir
from debugexec._measure.live.native.ir import Word, choose, compiled, each, give, load, value, when
from debugexec._measure.live.native.layout import Row
from debugexec._measure.live.native.values import NATIVE, data_of, dtype_of, host_bytes, tensor_in

HAS_INF, HAS_NAN = 1, 2
_VECTOR_BYTES = 64


class _Format(NamedTuple):
    code: int
    """DLPack's."""
    bits: int
    inf: int | None
    """None for a format that has only a NaN, whose bits are then the greatest that `mask` lets through."""
    mask: int
    flip: int = 0


_FORMATS = {
    "float32": _Format(2, 32, 0x7F80_0000, 0x7FFF_FFFF),
    "float16": _Format(2, 16, 0x7C00, 0x7FFF),
    "bfloat16": _Format(4, 16, 0x7F80, 0x7FFF),
    "float64": _Format(2, 64, 0x7FF << 52, (1 << 63) - 1),
    "float8_e3m4": _Format(7, 8, 0x70, 0x7F),
    "float8_e4m3": _Format(8, 8, 0x78, 0x7F),
    "float8_e4m3fn": _Format(10, 8, None, 0x7F),
    "float8_e5m2": _Format(12, 8, 0x7C, 0x7F),
    "float8_e8m0fnu": _Format(14, 8, None, 0xFF),
    # Their one NaN is 0x80, which the flip turns into 0xFF.
    "float8_e4m3b11fnuz": _Format(9, 8, None, 0xFF, 0x7F),
    "float8_e4m3fnuz": _Format(11, 8, None, 0xFF, 0x7F),
    "float8_e5m2fnuz": _Format(13, 8, None, 0xFF, 0x7F),
}


def _greatest_in_vectors(bits: int, start: Word, end: Word, mask: Word, flip: Word) -> Word:
    """Of the whole vectors from `start` to `end`, the greatest element after flipping and masking it."""
    lanes = _VECTOR_BYTES * 8 // bits
    vector, suffix = f"<{lanes} x i{bits}>", f"v{lanes}i{bits}"
    ir.declare(f"umax.{suffix}", f"{vector} @llvm.umax.{suffix}({vector}, {vector})")
    ir.declare(f"reduce.{suffix}", f"i{bits} @llvm.vector.reduce.umax.{suffix}({vector})")

    def in_every_lane(word: Word) -> Word:
        element = word if bits == 64 else value(f"trunc i64 {word} to i{bits}")
        first = value(f"insertelement {vector} undef, i{bits} {element}, i32 0")
        return value(f"shufflevector {vector} {first}, {vector} undef, <{lanes} x i32> zeroinitializer")

    masks, flips, greatest = in_every_lane(mask), in_every_lane(flip), ir.pointer(ir.local(vector))
    ir.emit(f"store {vector} zeroinitializer, {greatest}")
    for address in each(start, end, _VECTOR_BYTES):
        loaded = value(f"load {vector}, {ir.pointer(address)}, align 1")
        masked = value(f"and {vector} {value(f'xor {vector} {loaded}, {flips}')}, {masks}")
        so_far = value(f"load {vector}, {greatest}")
        larger = value(f"call {vector} @llvm.umax.{suffix}({vector} {so_far}, {vector} {masked})")
        ir.emit(f"store {vector} {larger}, {greatest}")
    reduced = value(f"call i{bits} @llvm.vector.reduce.umax.{suffix}({vector} {value(f'load {vector}, {greatest}')})")
    return reduced if bits == 64 else value(f"zext i{bits} {reduced} to i64")


def _maximum_of_width(bits: int) -> compiled:
    def maximum(data: Word, nbytes: Word, mask: Word, flip: Word) -> None:
        ir.declare("umax", "i64 @llvm.umax.i64(i64, i64)")
        tail = data + (nbytes & -_VECTOR_BYTES)
        greatest = ir.Variable(_greatest_in_vectors(bits, data, tail, mask, flip))
        for address in each(tail, data + nbytes, bits // 8):
            element = (load(address, bits) ^ flip) & mask
            greatest.set(value(f"call i64 @llvm.umax.i64(i64 {greatest.get()}, i64 {element})"))
        give(greatest.get())

    return compiled(maximum, f"debugexec_maximum_{bits}")


_MAXIMUM = {bits: _maximum_of_width(bits) for bits in (8, 16, 32, 64)}


@compiled
def note_peak(at: Word, tensor: Word) -> None:
    """Puts the largest magnitude of a float tensor of 16 bits or more into the row. A bfloat16 is widened."""
    row, element = Row(at, NATIVE), dtype_of(tensor) & 0xFFFF
    for name, form in _FORMATS.items():
        if form.bits >= 16:
            with when(element == form.code | form.bits << 8):
                padding = 16 if name == "bfloat16" else 0
                row.peak = _MAXIMUM[form.bits](data_of(tensor), host_bytes(tensor), form.mask, form.flip) << padding
                row.peak_bits = form.bits + padding


@compiled
def has_positive_inf(argument: Word) -> None:
    """For a value with no NaN. Flipping the sign puts the positive numbers above the negative ones."""
    tensor = tensor_in(argument)
    nbytes = host_bytes(tensor)
    with when(nbytes):
        for form in _FORMATS.values():
            if form.inf is not None:
                with when(dtype_of(tensor) & 0xFFFF == form.code | form.bits << 8):
                    sign = form.mask + 1
                    give(_MAXIMUM[form.bits](data_of(tensor), nbytes, sign | form.mask, sign) == sign | form.inf)


@compiled
def scan(argument: Word) -> None:
    """`HAS_NAN`; else `HAS_INF`; else 0, which is also the answer for anything but a float tensor on the host."""
    tensor = tensor_in(argument)
    nbytes = host_bytes(tensor)
    with when(nbytes):
        element = dtype_of(tensor) & 0xFFFF
        for form in _FORMATS.values():
            with when(element == form.code | form.bits << 8):
                greatest = _MAXIMUM[form.bits](data_of(tensor), nbytes, form.mask, form.flip)
                if form.inf is None:
                    give(choose(greatest == form.mask, HAS_NAN, 0))
                else:
                    give(choose(greatest > form.inf, HAS_NAN, choose(greatest == form.inf, HAS_INF, 0)))
