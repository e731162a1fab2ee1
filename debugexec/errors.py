"""The errors and the warning that debugexec raises on purpose."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from debugexec._types import Node

__all__ = ["DebugExecError", "DebugExecWarning", "DeviceError", "DumpError", "InputError", "KernelError"]


class DebugExecError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(DebugExecError, ValueError):
    """A model, an input or an argument cannot be used as given."""


class DumpError(DebugExecError):
    """A dump cannot be read or written."""


class KernelError(DebugExecError, RuntimeError):
    """The model raised, crashed or hung. `node` is the one that was running, if one was."""

    def __init__(self, message: str, node: "Node | None" = None) -> None:
        super().__init__(message)
        self.node = node


class DeviceError(DebugExecError, RuntimeError):
    """The device is unreachable, or was lost during the run."""

    def __init__(self, message: str = "", node: "Node | None" = None) -> None:
        super().__init__(message)
        self.node = node


class DebugExecWarning(UserWarning):
    """Something was converted, assumed or left out, and the run goes on."""
