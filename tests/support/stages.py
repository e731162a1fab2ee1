"""Import this fixture into a test file whose faults are not about the stage, to spare a second or two for each."""

import pytest

from debugexec._workflows.check.stages.finder import StageFinder


@pytest.fixture(autouse=True)
def without_stage_search(monkeypatch):
    monkeypatch.setattr(StageFinder, "add_stage", lambda self, first, *_: first)
