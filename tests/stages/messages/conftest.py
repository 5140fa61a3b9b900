import pytest
import trustme

from headrace.engines.standard import session
from tests.stages.messages.flows import Authority


@pytest.fixture(autouse=True)
def _quick_checkpoints(monkeypatch):
    monkeypatch.setattr(session, "_SHORTEST_INTERVAL", 0.05)


@pytest.fixture(scope="session")
def authority():
    return Authority(trustme.CA())
