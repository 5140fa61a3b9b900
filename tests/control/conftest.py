import pytest

from tests.control.estate import Estate
from tests.control.receiver import receiving


@pytest.fixture
def estate():
    return Estate()


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server
