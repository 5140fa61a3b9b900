import pytest

from headrace.stages import registry
from tests.support.engine import with_test_stages


@pytest.fixture(autouse=True)
def _test_stages(monkeypatch):
    with_test_stages(monkeypatch)
    monkeypatch.setitem(registry.STAGE_TYPES, "test.changes", "tests.stages.singer.harness:CaptureChanges")
