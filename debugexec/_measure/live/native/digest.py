"""Compiled code that sums up a call's results in a few words, so that two runs can be compared without tensors."""

from debugexec._measure.live.native.ir import Operand, Variable, Word, compiled, each, give, load, when
from debugexec._measure.live.native.layout import WORD, Row
from debugexec._measure.live.native.scan import note_peak
from debugexec._measure.live.native.values import NATIVE, data_of, dimensions_of, dtype_of, host_bytes, tensor_in

# Large odd numbers, with about half of their bits set.
_STRIDE, _FIRST, _SECOND = 0x2545_F491_4F6C_DD1D, 0x5851_F42D_4C95_7F2D, 0x369D_EA0F_31A5_3F85
_INT, _UINT, _BOOL = 0, 1, 6


def _mixed(word: Word) -> Word:
    """One to one, and each bit of the word reaches all bits of the result."""
    word = (word ^ word >> 32) * _FIRST
    word = (word ^ word >> 29) * _SECOND
    return word ^ word >> 32


@compiled
def _hash(data: Word, nbytes: Word) -> None:
    """The words are mixed with their places and then added, so that none waits for the one before it."""
    total, whole = Variable(nbytes), nbytes & -WORD
    for offset in each(0, whole, WORD):
        total.set(total.get() + _mixed(load(data + offset) + (offset + 1) * _STRIDE))
    for offset in each(whole, nbytes):
        total.set(total.get() + _mixed(load(data + offset, 8) + (offset + 1) * _STRIDE))
    give(total.get())


def _followed_by(digest: Word, word: Operand) -> Word:
    return _mixed(digest + _STRIDE) + word


@compiled
def add_result(at: Word, argument: Word) -> None:
    """Takes a value into the digest of the call whose row is `at`, if it is a tensor."""
    row, tensor = Row(at, NATIVE), tensor_in(argument)
    with when(tensor):
        dtype, values = dtype_of(tensor), _hash(data_of(tensor), host_bytes(tensor))
        row.digest = _followed_by(_followed_by(_followed_by(row.digest, dtype), _hash(*dimensions_of(tensor))), values)
        code = dtype & 0xFF
        with when((code == _INT) | (code == _UINT) | (code == _BOOL)):
            row.integer_digest = _followed_by(row.integer_digest, values)
        note_peak(at, tensor)
