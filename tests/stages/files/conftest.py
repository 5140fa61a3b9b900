import pytest

from headrace.stages.connectors.files.read import text_file
from tests.stages.files.harness import Lake
from tests.support.s3 import server  # noqa: F401


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few lines a block, so that what happens at row 900,000 happens at row 9."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 64)
