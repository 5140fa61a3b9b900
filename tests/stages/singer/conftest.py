import pytest

from headrace.stages import registry
from tests.support.stages import stand_in_stages  # noqa: F401


@pytest.fixture(autouse=True)
def _capture_changes(monkeypatch):
    monkeypatch.setitem(registry.STAGE_TYPES, "test.changes", "tests.stages.singer.harness:CaptureChanges")
