"""Both back ends, behind the same ports."""

import asyncio
from contextlib import closing
from dataclasses import dataclass

import pytest

from headrace.backends.embedded.database import Database
from headrace.backends.embedded.engines import StateLogs
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.backends.embedded.store import SqliteStore
from headrace.backends.kube.api import connect
from headrace.backends.kube.launcher import PodLauncher, PodLogs
from headrace.backends.kube.pod import EngineImage
from headrace.backends.kube.store import KubeStore
from headrace.control.ports import Launcher, Logs, Store


@dataclass
class BackEnd:
    store: Store
    launcher: Launcher
    logs: Logs
    namespace: str


@pytest.fixture
async def embedded(tmp_path):
    with (
        closing(Database(tmp_path)) as database,
        closing(ProcessLauncher(database, tmp_path, tmp_path)) as launcher,
    ):
        yield BackEnd(SqliteStore(database), launcher, StateLogs(tmp_path, database), "default")


@pytest.fixture
async def api(kube):
    async with connect(kube.cluster.kubeconfig) as connected:
        yield connected


@pytest.fixture
def kubernetes(kube, api):
    launcher = PodLauncher(api, EngineImage("localhost/headrace:none"), [kube.name])
    return BackEnd(KubeStore(api, [kube.name]), launcher, PodLogs(api), kube.name)


@pytest.fixture
async def background():
    """Runs coroutines until the test ends, and fails it if one of them failed."""
    tasks = []
    yield lambda coroutine: tasks.append(asyncio.create_task(coroutine))
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(result, asyncio.CancelledError), result
