import pytest

from tests.reconcile.estate import Estate
from tests.reconcile.world import World
from tests.support.folder import Folder


@pytest.fixture
def world():
    return World()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def estate():
    return Estate()
