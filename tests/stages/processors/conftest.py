import pytest

from headrace.engines.standard import throttle
from headrace.stages import registry
from tests.support.stages import stand_in_stages  # noqa: F401


@pytest.fixture(autouse=True, scope="module")
def _feed():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(registry.STAGE_TYPES, "test.feed", "tests.stages.processors.harness:Feed")
        # Watermarks move after every batch, however fast the machine is.
        monkeypatch.setattr(throttle, "RECORDS_BETWEEN", 0)
        yield
