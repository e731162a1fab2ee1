import pytest


@pytest.fixture(autouse=True)
def no_peak(monkeypatch):
    """Measuring it takes seconds; the one test of the share of peak brings its own."""
    monkeypatch.setenv("DEBUGEXEC_PEAK", "off")
