import weakref

import pytest
from support import rpc


@pytest.fixture(autouse=True)
def no_peak(monkeypatch):
    monkeypatch.setenv("DEBUGEXEC_PEAK", "off")


@pytest.fixture(scope="package")
def server():
    """For tests that leave it running and free."""
    with rpc.server() as started:
        yield started


@pytest.fixture
def connect(server):
    sessions = weakref.WeakSet()

    def new_session():
        sessions.add(session := server.connect())
        return session

    yield new_session
    for session in sessions:  # an exception's frames may hold one, and with it the server
        session.get_function("CloseRPCConnection")()
