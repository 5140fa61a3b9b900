import os
import uuid
from contextlib import closing

import pytest

from tests.stages.snowflake.warehouse import Warehouse
from tests.support.engine import CAPTURED, with_test_stages
from tests.support.servers import free_port, serving
from tests.support.tools import tool


@pytest.fixture(scope="session")
def fakesnow(tmp_path_factory):
    """It is a tool of its own, since it needs an older SQLGlot."""
    folder, port = tmp_path_factory.mktemp("fakesnow"), free_port()
    command = [tool("fakesnow") / "uvicorn", "fakesnow.server:app", "--host", "127.0.0.1", "--port", port]
    with serving(command, port, folder / "log", cwd=folder, env=os.environ | {"TMPDIR": str(folder)}):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def snow(fakesnow, tmp_path, monkeypatch):
    monkeypatch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    monkeypatch.setenv("SNOWFLAKE_HOME", str(tmp_path))
    with_test_stages(monkeypatch)
    CAPTURED.clear()
    warehouse = Warehouse(tmp_path, fakesnow, f"db{uuid.uuid4().hex}")
    with closing(warehouse.session):
        yield warehouse
