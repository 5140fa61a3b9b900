"""Both back ends, behind the same ports."""

import pytest

from headrace.backends.kube.api import connect
from headrace.backends.kube.launcher import PodLauncher, PodLogs
from headrace.backends.kube.pod import EngineImage
from headrace.backends.kube.store import KubeStore
from tests.support.backends import BackEnd, background, embedded  # noqa: F401
from tests.support.replicas import replica  # noqa: F401


@pytest.fixture
async def api(kube):
    async with connect(kube.cluster.kubeconfig) as connected:
        yield connected


@pytest.fixture
def kubernetes(kube, api):
    launcher = PodLauncher(api, EngineImage("localhost/headrace:none"), [kube.name])
    return BackEnd(KubeStore(api, [kube.name]), launcher, PodLogs(api), kube.name)
