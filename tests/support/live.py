"""Two namespaces under a real operator, on an API server without a node."""

import pytest

from tests.support.command import headrace
from tests.support.namespace import Namespace
from tests.support.replicas import Replica
from tests.support.waiting import eventually


class Live:
    """A namespace of a real API server, which has no node, under the real operator."""

    def __init__(self, kube):
        self.kube = kube

    def __call__(self, *arguments, **options):
        return headrace(
            *arguments, "-n", self.kube.name, "--kubeconfig", self.kube.cluster.kubeconfig, **options
        )

    def await_status(self, kind, name, **fields):
        def check():
            status = self.kube.get(kind, name)["status"]
            assert {field: status.get(field) for field in fields} == fields, status
            return status

        return eventually(check)


@pytest.fixture
def namespaces(kube, tmp_path):
    other, log = Namespace.create(kube.cluster), tmp_path / "operator.log"
    options = f"--namespace={kube.name}", f"--namespace={other.name}", "--allowed-host=127.0.0.1"
    with Replica(kube, log, *options).process as operator:
        try:
            yield Live(kube), Live(other)
        finally:
            operator.terminate()
    other.remove()
    assert "Traceback" not in log.read_text()
