"""A device and a target that go together, where the user gave one, both or neither."""

import json

import tvm

from debugexec._build.foreign_types import Target
from debugexec._build.targets import parse_target
from debugexec._runtime import compat, devices
from debugexec._runtime.compat import Device
from debugexec._runtime.remote.connection import RpcSession
from debugexec.errors import InputError


def choose(
    device: Device | str | None, target: Target | str | None, session: RpcSession | None = None
) -> tuple[Device, Target]:
    """A `device` that is text is a name such as "cuda:1"."""
    target = None if target is None else parse_target(target)
    if device is None or isinstance(device, str):
        device = devices.choose(device, target and str(target), session)
    if not compat.is_device(device):
        raise InputError(f"ctx must be a TVM device such as tvm.cpu(), not {device!r}.")
    devices.available(device)
    kind = compat.device_type(device) % compat.SESSION_MASK
    if target is None:
        return device, parse_target("llvm") if kind == compat.CPU else tvm.target.Target.from_device(device)
    if target.get_target_device_type() != kind:
        raise InputError(
            f"Code for the target {json.loads(str(target))['kind']} cannot run on {compat.device_label(device)}. "
            "Give a target and a device of one kind, or only one of them."
        )
    return device, target
