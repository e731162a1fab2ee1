"""Reaching a device on TVM's RPC server, directly or through its tracker, and never waiting past a deadline."""

import contextlib
import gc
import queue
import re
import socket
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from debugexec._base import cause, listing, suggestion
from debugexec._types import Node
from debugexec.errors import DebugExecError, DeviceError, InputError

DEFAULT_DEADLINE_S = 15.0
# A server that the tracker calls free answers at once, so after this long the next one is tried.
_HANDSHAKE_S = 4.0
# A server that has just been started takes a moment to register.
_REGISTRATION_S = 3.0
_POLL_S = 0.1
_LOSS = re.compile(
    r"kShutdown|code == RPCCode::k|== RPCCode::kCopyAck|SockChannel::|Channel closes|"
    r"connection was previously closed|RPCSessionTimeoutError"
)

Address = tuple[str, int]
RpcSession = Any


@dataclass(frozen=True)
class RemoteSpec:
    """Exactly one of `rpc` and `tracker` is set, as "HOST:PORT"."""

    rpc: str | None = None
    tracker: str | None = None
    key: str = ""
    deadline_s: float = DEFAULT_DEADLINE_S

    def __post_init__(self) -> None:
        if (self.rpc is None) == (self.tracker is None):
            raise InputError("Give either --rpc HOST:PORT, or --tracker HOST:PORT with --key KEY.")
        _parse_address(self.rpc or self.tracker or "")
        if self.tracker and not self.key:
            raise InputError("--tracker needs --key KEY: the key that the device's server was started with.")
        if any(character.isspace() for character in self.key):
            raise InputError(f"A key holds no spaces, and {self.key!r} does.")
        if not 0 < self.deadline_s <= 1e6:
            raise InputError(f"--connect-timeout must be above 0 and at most 1,000,000 s, not {self.deadline_s:g}.")

    def __str__(self) -> str:
        return self.rpc or f"{self.key} at tracker {self.tracker}"


def _parse_address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([^\s\]]+)\]|([^\s:/]+)):([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise InputError(f"{text!r} is not an address. Write it as HOST:PORT, such as 127.0.0.1:9090.")
    return match[1] or match[2], int(match[3])


def connect(spec: RemoteSpec) -> RpcSession:
    """TVM's own session, or a DeviceError within `spec.deadline_s`. Dropping it frees the device."""
    gc.collect()  # a session that only garbage holds, such as an old traceback, keeps its server busy
    if spec.tracker:
        return _request(spec, _parse_address(spec.tracker))
    try:
        return _open(_parse_address(str(spec.rpc)), spec.key, spec.deadline_s)
    except TimeoutError:
        raise DeviceError(
            f"The RPC server at {spec} did not answer within {spec.deadline_s:g} s. It is busy with another session, "
            "frozen, out of reach, or stuck since a kernel crashed. Restart it, or raise --connect-timeout."
        ) from None
    except ConnectionError as error:
        raise DeviceError(f"Cannot connect to {spec}: {error}") from None


def label(session: RpcSession) -> str:
    """The server's own address, even where a tracker chose it."""
    return getattr(session, "debugexec_label", "an RPC server")


def _open(address: Address, key: str, seconds: float) -> RpcSession:
    from tvm import rpc

    answers: queue.SimpleQueue[RpcSession | str] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            answers.put(rpc.connect(*address, key=key))
        except Exception as error:
            answers.put(_refusal(cause(error), key))

    # TVM's handshake has no timeout. If it ends late, its session is dropped with the queue.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        answer = answers.get(timeout=max(seconds, 0))
    except queue.Empty:
        raise TimeoutError from None
    if isinstance(answer, str):
        raise ConnectionError(answer)
    answer.debugexec_label = "{}:{}".format(*address)
    return answer


def _refusal(reason: str, key: str) -> str:
    if "matches key" in reason:
        return f"its key is not {key!r}. Give the right --key; a server that has a tracker needs --tracker."
    if "Connect to" in reason:
        return "nothing accepts connections there. Start `python -m tvm.exec.rpc_server` on the device."
    if "is not TVM RPC server" in reason or "RecvAll" in reason:
        return "what listens there is no RPC server. For a tracker, use --tracker with --key."
    return f"{reason}. Check the address."


class _Tracker:
    """TVM's own client retries a dead tracker for a minute, and waits for a device for ever."""

    def __init__(self, channel: socket.socket, expiry: float) -> None:
        from tvm.rpc import base

        self._channel, self._expiry, self._base = channel, expiry, base
        greeting = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        channel.sendall(greeting)
        if base.recvall(channel, len(greeting)) != greeting:
            raise ConnectionError("it is no tracker")

    def _ask(self, *question: object) -> Any:
        self._channel.settimeout(max(self._expiry - time.monotonic(), _POLL_S))
        self._base.sendjson(self._channel, question)
        return self._base.recvjson(self._channel)[1]

    def keys(self) -> list[str]:
        """One for each registered server."""
        servers = self._ask(self._base.TrackerCode.SUMMARY)["server_info"]
        return [server["key"].removeprefix("server:") for server in servers]

    def request(self, key: str) -> tuple[Address, str]:
        host, port, match_key = self._ask(self._base.TrackerCode.REQUEST, key, "", 1)
        return (host, port), match_key


def _request(spec: RemoteSpec, address: Address) -> RpcSession:
    import tvm.rpc  # noqa: F401 - it takes seconds, which are not the tracker's

    expiry = time.monotonic() + spec.deadline_s
    try:
        with socket.create_connection(address, spec.deadline_s) as channel:
            tracker = _Tracker(channel, expiry)
            _require_key(tracker, spec)
            return _first_that_answers(tracker, spec, expiry)
    except TimeoutError:
        raise DeviceError(
            f"The tracker at {spec.tracker} did not answer within {spec.deadline_s:g} s. Check that it is running."
        ) from None
    except (OSError, UnicodeError) as error:
        raise DeviceError(
            f"Cannot use the tracker at {spec.tracker}: {getattr(error, 'strerror', None) or error}. "
            "Start `python -m tvm.exec.rpc_tracker` there; for a server's own address, use --rpc."
        ) from None


def _require_key(tracker: _Tracker, spec: RemoteSpec) -> None:
    expiry = time.monotonic() + min(_REGISTRATION_S, spec.deadline_s / 2)
    while spec.key not in (keys := tracker.keys()):
        if time.monotonic() > expiry:
            raise DeviceError(
                f"The tracker at {spec.tracker} has no device with the key {spec.key!r}.{suggestion(spec.key, keys)} "
                f"Its keys: {listing(sorted(set(keys)))}."
            )
        time.sleep(_POLL_S)


def _first_that_answers(tracker: _Tracker, spec: RemoteSpec, expiry: float) -> RpcSession:
    silent = set()
    with contextlib.suppress(TimeoutError):
        while time.monotonic() < expiry:
            address, match_key = tracker.request(spec.key)
            with contextlib.suppress(TimeoutError, ConnectionError):
                return _open(address, match_key, min(_HANDSHAKE_S, spec.deadline_s / 2, expiry - time.monotonic()))
            silent.add("{}:{}".format(*address))
    reason = f"{', '.join(sorted(silent))} did not answer" if silent else "All are busy or frozen"
    raise DeviceError(
        f"The tracker at {spec.tracker} had no free device with the key {spec.key!r} within {spec.deadline_s:g} s. "
        f"{reason}. Free or restart one, or raise --connect-timeout."
    )


def loss(error: BaseException, node: Node | None = None) -> DeviceError | None:
    """The error to tell, if `error` says that a session's connection is gone."""
    if isinstance(error, DebugExecError) or not _LOSS.search(f"{type(error).__name__} {error}"):
        return None
    where = f" in {node.describe()}" if node else ""
    if "RPCSessionTimeoutError" in f"{type(error).__name__} {error}":
        return DeviceError(f"The RPC session expired{where}. Connect with a longer session_timeout.", node)
    reason = "That kernel crashed its server, or the" if node else "The"
    return DeviceError(
        f"The device was lost{where}. {reason} server or the network went down. Restart the server.", node
    )


@contextlib.contextmanager
def reporting_loss() -> Iterator[None]:
    """Turns TVM's failed checks on a closed connection into a DeviceError."""
    try:
        yield
    except Exception as error:
        if explained := loss(error):
            raise explained from error
        raise
