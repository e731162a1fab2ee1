import contextlib

import pytest

from debugexec._measure.live.native import attachment
from debugexec._measure.live.native.vm_internals import UnavailableError
from debugexec.errors import DebugExecWarning


@pytest.fixture(params=["native", "instrument"])
def method(request, monkeypatch):
    """Runs a test as it is, and again as on a TVM whose VM cannot be read."""

    def gone():
        raise UnavailableError("this is a test")

    if request.param == "instrument":
        monkeypatch.setattr(attachment, "internals", gone)
    with pytest.warns(DebugExecWarning, match="instrument") if request.param != "native" else contextlib.nullcontext():
        yield request.param
