import pytest

from tests.oracles.databases import Databases
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def _databases():
    with postgres_server(synchronous_commit="off", autovacuum="off") as server:
        yield Databases.on(server)


@pytest.fixture
def databases(_databases):
    yield _databases
    _databases.clear()
