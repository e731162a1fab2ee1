"""The descriptions of the executables that this process built, to be found again from a loaded module."""

from collections import deque
from dataclasses import replace

from debugexec._build.foreign import Executable, identity
from debugexec._types import BuildInfo

_AMBIGUOUS = "Several models with the same bytecode were built, and the layer names are those of the last one."
# With the address of each one's module. A tuning loop may build thousands.
_built: deque[tuple[BuildInfo, int]] = deque(maxlen=64)


def remember(info: BuildInfo, lib: Executable) -> None:
    _built.append((info, identity(lib.mod)))


def recall(fingerprint: str, module: Executable) -> BuildInfo | None:
    alike = [(info, address) for info, address in reversed(list(_built)) if info.fingerprint == fingerprint]
    if not alike:
        return None
    if own := next((info for info, address in alike if address == identity(module)), None):
        return own
    last = alike[0][0]
    return last if all(info.functions == last.functions for info, _ in alike) else replace(last, names_note=_AMBIGUOUS)
