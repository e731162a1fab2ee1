"""Frozen dataclasses to JSON values and back, with every type checked on the way in."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_PLAIN = (str, int, float, bool, type(None))


def encode(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return encode(set_fields(value))


def set_fields(record: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, which keeps a 10,000-node index small. For json's `default`."""
    defaults = _defaults(record.__class__)
    return {name: item for name, item in record.__dict__.items() if item != defaults[name]}


def decode(cls: type[T], value: Any) -> T:
    """Raises ValueError where `value` does not fit. Unknown keys are ignored, so fields can be added."""
    return typing.cast(T, _decoder(typing.cast(Any, cls))(value))


@functools.cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


@functools.cache
def _decoder(hint: Any) -> _Decoder:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value: value
    if dataclasses.is_dataclass(hint):
        return _record_decoder(hint)
    if origin is tuple:
        return _tuple_decoder(members[0])
    if origin is dict:
        item = _decoder(members[1])
        return lambda value: {key: item(entry) for key, entry in _exactly(dict, value).items()}
    if origin is typing.Literal:
        return lambda value: value if value in members else _refuse(" or ".join(members), value)
    if origin in (types.UnionType, typing.Union):
        return _union_decoder(members)
    return _union_decoder((hint,))


def _refuse(expected: object, value: Any) -> Any:
    raise ValueError(f"expected {getattr(expected, '__name__', expected)}, found {repr(value)[:40]}")


def _exactly(kind: type, value: Any) -> Any:
    return value if type(value) is kind else _refuse(kind, value)


def _plain_types(hint: Any) -> frozenset[type]:
    """The JSON types that a field with this hint takes as they are."""
    members = typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)
    plain = {member for member in members if member in _PLAIN}
    return frozenset(plain | {int} if float in plain else plain)


def _union_decoder(members: tuple[Any, ...]) -> _Decoder:
    plain = frozenset().union(*map(_plain_types, members))
    nested = [_decoder(member) for member in members if member not in _PLAIN]
    otherwise = nested[0] if nested else functools.partial(_refuse, members[0])
    return lambda value: value if type(value) in plain else otherwise(value)


def _tuple_decoder(hint: Any) -> _Decoder:
    plain, item = _plain_types(hint), _decoder(hint)

    def decode_tuple(value: Any) -> tuple[Any, ...]:
        if type(value) is not list:
            _refuse(list, value)
        return tuple(value) if plain.issuperset(map(type, value)) else tuple(map(item, value))

    return decode_tuple


def _record_decoder(cls: Any) -> _Decoder:
    @functools.cache
    def fields() -> dict[str, tuple[frozenset[type], _Decoder]]:  # lazy, as a record may hold its own type
        return {name: (_plain_types(hint), _decoder(hint)) for name, hint in typing.get_type_hints(cls).items()}

    defaults = _defaults(cls)
    required = {name for name, default in defaults.items() if default is dataclasses.MISSING}
    is_plain = not hasattr(cls, "__post_init__")

    def decode_record(value: Any) -> Any:
        known, found = fields(), {}
        for name, item in _exactly(dict, value).items():
            if field := known.get(name):
                try:
                    found[name] = item if type(item) in field[0] else field[1](item)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        if is_plain and required <= found.keys():  # a frozen class's __init__ takes several times as long
            record = object.__new__(cls)
            record.__dict__.update(defaults, **found)
            return record
        try:
            return cls(**found)
        except TypeError:
            raise ValueError(f"a field of {cls.__name__} is missing") from None

    return decode_record
