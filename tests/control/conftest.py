import pytest

from tests.support.backends import background, embedded  # noqa: F401
from tests.support.live import namespaces  # noqa: F401
from tests.support.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server
