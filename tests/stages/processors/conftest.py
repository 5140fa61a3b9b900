import pytest

from headrace.engines.standard import throttle
from headrace.stages import registry
from tests.support.engine import with_test_stages


@pytest.fixture(autouse=True, scope="module")
def _test_stages():
    with pytest.MonkeyPatch.context() as monkeypatch:
        with_test_stages(monkeypatch)
        monkeypatch.setitem(registry.STAGE_TYPES, "test.feed", "tests.stages.processors.harness:Feed")
        # Watermarks move after every batch, however fast the machine is.
        monkeypatch.setattr(throttle, "RECORDS_BETWEEN", 0)
        yield
