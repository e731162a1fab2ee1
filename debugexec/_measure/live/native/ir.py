"""Writing LLVM IR as Python. Every value is a 64-bit word, and so is every pointer.

A function decorated with `@compiled` runs once, on symbolic words, and each thing that it does is written down.
"""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Union

Operand = Union["Word", int]


class _Text:
    """The module that is being written, and the body of its present function."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.lines: list[str] = []
        self.numbers = itertools.count()


_text = _Text()


def emit(line: str) -> None:
    _text.lines.append(line)


def value(instruction: str) -> "Word":
    """Writes an instruction, and returns its result. Only raw IR can make one that is no 64-bit word."""
    result = Word(f"%v{next(_text.numbers)}")
    emit(f"{result} = {instruction}")
    return result


def _arithmetic(opcode: str) -> Callable[["Word", Operand], "Word"]:
    return lambda left, right: value(f"{opcode} i64 {left}, {right}")


def _comparison(predicate: str) -> Callable[["Word", object], "Word"]:
    return lambda left, right: value(f"zext i1 {value(f'icmp {predicate} i64 {left}, {right}')} to i64")


class Word:
    """A signed value. A comparison gives 0 or 1; test it with `when`, and join tests with & and |."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __str__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        raise TypeError("A word has no value until the compiled code runs. Use `with when(...)`.")

    __add__, __sub__, __mul__, __floordiv__ = map(_arithmetic, ["add", "sub", "mul", "sdiv"])
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_arithmetic, ["and", "or", "xor", "shl", "lshr"])
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["slt", "sle", "sgt", "sge"])
    __eq__, __ne__ = map(_comparison, ["eq", "ne"])  # type: ignore[assignment]


def constant(number: int) -> Word:
    return Word(str(number))


def pointer(address: Operand) -> str:
    return f"ptr {value(f'inttoptr i64 {address} to ptr')}"


def load(address: Word, bits: int = 64) -> Word:
    loaded = value(f"load i{bits}, {pointer(address)}, align 1")
    return loaded if bits == 64 else value(f"zext i{bits} {loaded} to i64")


def store(address: Word, word: Operand) -> None:
    emit(f"store i64 {word}, {pointer(address)}")


def fetch_and_add(address: Word, amount: Operand) -> Word:
    """Atomically; it returns the value from before."""
    return value(f"atomicrmw add {pointer(address)}, i64 {amount} monotonic")


def choose(condition: object, chosen: Operand, otherwise: Operand) -> Word:
    return value(f"select i1 {value(f'icmp ne i64 {condition}, 0')}, i64 {chosen}, i64 {otherwise}")


def lesser(left: Word, right: Operand) -> Word:
    return choose(left < right, left, right)


def greater(left: Word, right: Operand) -> Word:
    return choose(left > right, left, right)


def local(kind: str) -> Word:
    """The address of uninitialised memory on the stack, of an LLVM type."""
    name = f"%v{next(_text.numbers)}"
    _text.lines.insert(0, f"{name} = alloca {kind}")
    return value(f"ptrtoint ptr {name} to i64")


class Variable:
    def __init__(self, initial: Operand) -> None:
        self._address = local("i64")
        self.set(initial)

    def get(self) -> Word:
        return load(self._address)

    def set(self, word: Operand) -> None:
        store(self._address, word)


def _label() -> str:
    return f"b{next(_text.numbers)}"


@contextlib.contextmanager
def when(condition: object, *, rarely: bool = False) -> Iterator[None]:
    """Runs the block if the word is not 0. A block that runs `rarely` is placed out of the way."""
    body, after = _label(), _label()
    weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
    emit(f"br i1 {value(f'icmp ne i64 {condition}, 0')}, label %{body}, label %{after}{weights}\n{body}:")
    yield
    emit(f"br label %{after}\n{after}:")


@contextlib.contextmanager
def as_long_as(condition: Callable[[], object]) -> Iterator[None]:
    top = _label()
    emit(f"br label %{top}\n{top}:")
    with when(condition()):
        yield
        emit(f"br label %{top}\n{_label()}:")


def each(start: Operand, stop: Operand, step: int = 1) -> Iterator[Word]:
    """As `range`, for a `for` loop in compiled code."""
    before, top, latch = _label(), _label(), _label()
    following = f"%{latch}.next"
    emit(f"br label %{before}\n{before}:\nbr label %{top}\n{top}:")
    index = value(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
    with when(index < stop):
        yield index
        emit(f"br label %{latch}\n{latch}:\n{following} = add i64 {index}, {step}\nbr label %{top}\n{_label()}:")


def give(word: Operand = 0) -> None:
    """Returns from the compiled function."""
    emit(f"ret i64 {word}\n{_label()}:")


def call(target: str, args: Sequence[Operand]) -> Word:
    return value(f"call i64 {target}({', '.join(f'i64 {arg}' for arg in args)})")


def call_address(function: Word, *args: Operand) -> Word:
    return call(pointer(function).removeprefix("ptr "), args)


def jump_to(function: Word, *args: Operand) -> None:
    """Leaves the compiled function for another with as many parameters, which returns in its stead."""
    target = pointer(function).removeprefix("ptr ")
    give(value(f"musttail call i64 {target}({', '.join(f'i64 {arg}' for arg in args)})"))


def as_int32(word: Word) -> Word:
    """A C `int` that came in a 64-bit register, whose upper half is undefined."""
    return value(f"sext i32 {value(f'trunc i64 {word} to i32')} to i64")


def declare(name: str, declaration: str) -> None:
    _text.definitions.setdefault(name, f"declare {declaration}")


def c_function(name: str) -> Callable[..., Word]:
    """A function of the process whose parameters and result are pointers or integers."""

    def call_it(*args: Operand) -> Word:
        declare(name, f"i64 @{name}({', '.join(['i64'] * len(args))})")
        return call(f"@{name}", args)

    return call_it


class compiled:
    """Makes a function of words into a native one. It returns 0 where it does not `give` something else."""

    def __init__(self, body: Callable[..., None], name: str | None = None) -> None:
        self._body = body
        self.name = name or f"debugexec_{body.__name__}"

    def __call__(self, *args: Operand) -> Word:
        self._define()
        return call(f"@{self.name}", args)

    def address(self) -> Word:
        self._define()
        return value(f"ptrtoint ptr @{self.name} to i64")

    def _define(self) -> None:
        if self.name in _text.definitions:
            return
        _text.definitions[self.name] = ""
        parameters = [Word(f"%{name}.") for name in inspect.signature(self._body).parameters]
        outer, _text.lines = _text.lines, []
        self._body(*parameters)
        head = f"define i64 @{self.name}({', '.join(f'i64 {each}' for each in parameters)}) #0 {{"
        _text.definitions[self.name] = "\n".join([head, *_text.lines, "ret i64 0", "}"])
        _text.lines = outer


def module_text(root: compiled, features: str) -> str:
    """`root` and all that it uses, for a processor with these extra features. One thread at a time may call it."""
    _text.definitions, _text.lines = {}, []
    root.address()
    return "\n\n".join(
        [*_text.definitions.values(), f'attributes #0 = {{ nounwind "target-features"="{features}" }}\n']
    )
