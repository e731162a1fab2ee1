"""Compiled code that looks at a kernel's outputs: for the watch, and to copy a captured call's onto the tape."""

from debugexec._measure.live.native import ir
from debugexec._measure.live.native.digest import add_result
from debugexec._measure.live.native.ir import Variable, Word, choose, compiled, each, give, when
from debugexec._measure.live.native.layout import (
    ANY,
    KEY_VALUE,
    LAST_BIT,
    TAPE_BYTES,
    WORD,
    Header,
    Row,
    Site,
    State,
    Step,
    Tally,
    Taped,
)
from debugexec._measure.live.native.scan import HAS_INF, HAS_NAN, has_positive_inf, scan
from debugexec._measure.live.native.values import (
    NATIVE,
    data_of,
    describe,
    description_bytes,
    host_bytes,
    memcpy,
    tensor_in,
)

_TAPES_FREE = 3 * WORD


def _bit(index: Word) -> Word:
    return ir.constant(1) << ir.lesser(index, LAST_BIT)


@compiled
def inspect(vm: Word, at: Word, args: Word, count: Word, result: Word) -> None:
    """For a step that the VM itself called, once it has ended."""
    state = State(vm, NATIVE)
    site = Site(state.sites + (Step(at, NATIVE).key & KEY_VALUE) * Site.SIZE, NATIVE)
    outputs, results = site.outputs, site.results
    with when(results, rarely=True):
        for index in each(0, ir.lesser(count, LAST_BIT)):
            with when(results & _bit(index)):
                add_result(state.row, args + index * ANY)
        with when(results >> LAST_BIT):
            add_result(state.row, result)
    with when(state.is_taping):
        for index in each(0, count):
            _tape(vm, at, index, args + index * ANY, outputs & _bit(index))
        _tape(vm, at, -1, result, outputs == 0)
        state.tape_step = state.cursor
    with when(state.watches):
        found = Variable(0)
        for index in each(0, count):
            with when(outputs & _bit(index)):
                found.set(found.get() | scan(args + index * ANY))
        with when(outputs == 0):
            found.set(scan(result))
        with when(found.get(), rarely=True):
            _note(vm, at, args, count, outputs, found.get())


@compiled
def _note(vm: Word, at: Word, args: Word, count: Word, outputs: Word, found: Word) -> None:
    state, step = State(vm, NATIVE), Step(at, NATIVE)
    position = Row(state.row, NATIVE).position
    with when(found & HAS_NAN):
        state.nan_step, state.nan_position, state.nan_tick = at, position, state.last_end
        state.nan_arguments = _tainted_inputs(args, count, outputs)
        state.watches = 0
        give()
    with when((step.first_made_inf == 0) & (found == HAS_INF)):
        for index in each(0, count):
            with when(outputs & _bit(index)):
                step.had_positive_inf |= has_positive_inf(args + index * ANY)
        tainted = _tainted_inputs(args, count, outputs)
        step.first_made_inf = choose(tainted, 0, position + 1)
        with when(step.first_inf == 0):
            step.first_inf, step.inf_arguments = position + 1, tainted


@compiled
def _tainted_inputs(args: Word, count: Word, outputs: Word) -> None:
    tainted = Variable(0)
    for index in each(0, count):
        with when((outputs & _bit(index)) == 0):
            tainted.set(tainted.get() | choose(scan(args + index * ANY), _bit(index), 0))
    give(tainted.get())


@compiled
def begin_inspecting(vm: Word, registers: Word) -> None:
    """At the start of a call: tapes it if it is the chosen one, or if it may turn out to be the first bad one."""
    state = State(vm, NATIVE)
    tally, header, row = Tally(state.tally, NATIVE), Header(state.log, NATIVE), Row(state.row, NATIVE)
    row.digest = row.integer_digest = row.peak = row.peak_bits = 0
    position = row.position
    state.is_taping = (position == tally.taped_position) | (state.tapes_first_nan & state.watches)
    with when(state.is_taping):
        with when(state.tape == 0):
            tape = ir.fetch_and_add(state.log + _TAPES_FREE, TAPE_BYTES)
            with when(tape + TAPE_BYTES > header.tapes_limit):
                state.is_taping = 0
                give()
            state.tape = tape
        state.tape_end, state.tape_position, state.tape_step, state.tape_is_cut = state.tape, position, tally.root, 0
        for index in each(0, ir.lesser(tally.arity, LAST_BIT)):
            with when(tally.taped_parameters & _bit(index)):
                _tape(vm, 0, index, registers + index * ANY, 1)


@compiled
def _tape(vm: Word, step: Word, argument: Word, value: Word, with_data: Word) -> None:
    state, tensor = State(vm, NATIVE), tensor_in(value)
    nbytes = choose(with_data, host_bytes(tensor), 0)
    end = state.tape_end + Taped.SIZE + description_bytes(value) + ((nbytes + WORD - 1) & -WORD)
    with when(end > state.tape + TAPE_BYTES):
        state.tape_is_cut, state.is_taping = 1, 0
        give()
    item = Taped(state.tape_end, NATIVE)
    item.step, item.argument, item.nbytes = step, argument, nbytes
    data = describe(value, item.address + Taped.SIZE)
    with when(nbytes):
        memcpy(data, data_of(tensor), nbytes)
    state.tape_end = end
