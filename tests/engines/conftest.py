import pytest

from tests.support.engine import with_test_stages


@pytest.fixture(autouse=True, scope="module")
def _test_stages():
    with pytest.MonkeyPatch.context() as monkeypatch:
        with_test_stages(monkeypatch)
        yield
