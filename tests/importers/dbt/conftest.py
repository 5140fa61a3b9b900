import pytest

from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def server():
    with postgres_server() as running:
        yield running


@pytest.fixture(scope="session")
def postgres(server):
    return server.database()
