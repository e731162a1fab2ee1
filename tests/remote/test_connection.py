"""Every way of not getting a device ends in a message."""

import pickle
import socket

import pytest
from support import rpc
from support.cli import cli

from debugexec._runtime.remote.connection import RemoteSpec, connect, label
from debugexec.errors import DeviceError


def _unused_address():
    with socket.create_server((rpc.HOST, 0)) as listener:
        return f"{rpc.HOST}:{listener.getsockname()[1]}"


def _refused(message, **spec):
    with pytest.raises(DeviceError, match=message):
        connect(RemoteSpec(**spec, deadline_s=0.5))


def test_a_spec_pickles_and_has_a_label():
    spec = RemoteSpec(tracker="[::1]:9190", key="board")
    assert str(pickle.loads(pickle.dumps(spec))) == "board at tracker [::1]:9190"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rpc", "board"], "HOST:PORT"),
        (["--rpc", ""], "HOST:PORT"),
        (["--rpc", "127.0.0.1:70000"], "HOST:PORT"),
        (["--tracker", "127.0.0.1:1"], "needs --key"),
        (["--key", "board"], "Add --tracker"),
        (["--rpc", "127.0.0.1:1", "--tracker", "127.0.0.1:1"], "not allowed with"),
        (["--rpc", "127.0.0.1:1", "--jobs", "2"], "Add --tracker"),
        (["--tracker", "127.0.0.1:1", "--key", "board", "--jobs", "0"], "from 1 to"),
        (["--rpc", "127.0.0.1:1", "--timing", "graph"], "needs a local CPU"),
        (["--rpc", "127.0.0.1:1", "--connect-timeout", "nan"], "above 0"),
    ],
)
def test_bad_arguments_are_refused_before_connecting(words, message):
    assert message in cli("profile", "model.so", *words, status=2).err


def test_nothing_listens():
    _refused("nothing accepts connections", rpc=_unused_address())
    _refused("Cannot use the tracker", tracker=_unused_address(), key="board")


def test_a_busy_or_frozen_server_times_out_and_serves_afterwards(server):
    session = server.connect()
    _refused("did not answer within 0.5 s. It is busy", rpc=server.address)
    del session
    server.freeze()
    try:
        _refused("did not answer within 0.5 s", rpc=server.address)
    finally:
        server.thaw()
    assert label(server.connect()) == server.address


def test_a_wrong_key_and_a_server_taken_for_a_tracker(server):
    with pytest.raises(DeviceError, match="its key is not 'board'"):
        server.connect(key="board")
    _refused("for a server's own address, use --rpc", tracker=server.address, key="board")


def test_tracker():
    with rpc.tracker() as tracker, rpc.server(tracker, "board") as board:
        session = connect(RemoteSpec(tracker=tracker.address, key="board"))
        assert label(session) == board.address
        _refused("no device with the key 'bord'. Did you mean 'board'", tracker=tracker.address, key="bord")
        _refused("no free device with the key 'board' within 0.5 s", tracker=tracker.address, key="board")
        tracker.freeze()
        _refused("tracker at .* did not answer", tracker=tracker.address, key="board")
