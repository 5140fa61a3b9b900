import pytest

from tests.operations.verify.harness import Replication
from tests.support import mysql, postgres


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with mysql.mysql_server(**{"max-allowed-packet": "1M"}) as server:
        yield server


@pytest.fixture(scope="session")
def mysql9_server():
    """The other is MariaDB, unless MYSQL_FLAVOUR says otherwise."""
    with mysql.mysql_server("mysql") as server:
        yield server


@pytest.fixture
def between(request, tmp_path):
    """Makes a source and a target database, each `postgres`, `mysql` or `mysql9`."""
    made = []

    def replication(source, target=None):
        made.extend(
            request.getfixturevalue(f"{each}_server").database() for each in (source, target or source)
        )
        return Replication(*made[-2:], tmp_path)

    yield replication
    for database in made:
        database.drop()


@pytest.fixture
def pg(between):
    return between("postgres")


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("headrace.operations.verify.settling._PAUSE_SECONDS", 0.02)
