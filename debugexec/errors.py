"""The errors and the warning that debugexec raises on purpose."""

__all__ = ["DebugExecError", "DebugExecWarning", "DeviceError", "DumpError", "InputError", "KernelError"]


class DebugExecError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(DebugExecError, ValueError):
    """A model, an input or an argument cannot be used as given."""


class DumpError(DebugExecError):
    """A dump cannot be read or written."""


class KernelError(DebugExecError, RuntimeError):
    """The model raised, crashed or hung. The message names the node."""


class DeviceError(DebugExecError, RuntimeError):
    """The device is unreachable, or was lost during the run."""


class DebugExecWarning(UserWarning):
    """Something was converted, assumed or left out, and the run goes on."""
