"""Telling TVM's objects apart."""

from typing import Any


def identity(node: Any) -> int:
    """A key for a live object: it gets a new Python wrapper on each access, and `==` builds an expression."""
    return int(node.__chandle__())
