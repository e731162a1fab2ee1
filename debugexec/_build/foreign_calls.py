"""Calling TVM, ONNX, torch or the user's code, so that their failures can be told from bugs of ours."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

from debugexec._base.messages import cause
from debugexec.errors import DebugExecError, InputError


class Refusal(Exception):
    """Foreign code could not do what it was asked, and a caller decides what follows from that."""


@contextlib.contextmanager
def reraised_as(
    kind: type[Exception], before: str = "", after: str = "", caught: type[Exception] = Exception
) -> Iterator[None]:
    """Gives the block's failure a type, with its cause between the two texts. Keep our own logic out of the block."""
    try:
        yield
    except DebugExecError:
        raise
    except caught as error:
        raise kind(before + cause(error) + after) from error


def require(package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f'This model needs the {package} package. In the debugexec folder, run: pip install ".[{extra}]"'
        ) from None
