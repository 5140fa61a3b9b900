import pytest

from tests.stages.postgres.harness import Pair
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def newest_postgres():
    with postgres_server("newest") as server:
        yield server


@pytest.fixture(params=["postgres", "newest_postgres"])
def either_postgres(request):
    """For what differs between versions."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def pair(postgres, tmp_path):
    with Pair.on(postgres, tmp_path) as both:
        yield both
