"""Fixtures and rules for the whole suite."""

import logging
import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.support.cluster import ClusterUnavailableError, running_cluster
from tests.support.namespace import Namespace

pytest.register_assert_rewrite("tests.stages.any_database")

_NO_NODE = "THIS MACHINE CANNOT START A KUBERNETES NODE"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")

# No test may find the developer's own cluster or cloud account.
os.environ |= {
    "KUBECONFIG": os.devnull,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
os.environ.pop("KUBERNETES_SERVICE_HOST", None)


@pytest.fixture(autouse=True)
def _own_logging():
    """A command that runs within a test sends logs to that test's stderr, which is closed after it."""
    handlers = logging.root.handlers[:]
    yield
    for handler in set(logging.root.handlers).difference(handlers):
        logging.root.removeHandler(handler)
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def api_server():
    """A control plane with the CRDs and no node, so pods stay Pending."""
    try:
        with running_cluster("api-only") as cluster:
            cluster.install_crds()
            yield cluster
    except ClusterUnavailableError as error:
        pytest.skip(f"needs a Kubernetes API server: {error}")


@pytest.fixture
def kube(api_server):
    """A namespace of its own on that API server."""
    namespace = Namespace.create(api_server)
    yield namespace
    namespace.remove()


@pytest.fixture(scope="session")
def node():
    """A whole cluster that runs pods, with nothing installed."""
    try:
        with running_cluster("full") as cluster:
            yield cluster
    except ClusterUnavailableError as error:
        pytest.skip(f"{_NO_NODE}: {error}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests of one server go to one worker, and first, since they take longest."""
    for item in items:
        if fixture := next((name for name in ("node", "api_server") if name in item.fixturenames), None):
            item.add_marker(fixture)
            item.add_marker(pytest.mark.xdist_group(fixture))
        elif (server := item.get_closest_marker("server")) and server.args:
            item.add_marker(pytest.mark.xdist_group(server.args[0]))
    first = ("node", "api_server", "xdist_group", "slow")
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in first])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))


def _refuse_skip_in_ci(report):
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("CI") == "true" and _NO_NODE not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"With CI=true a skip is a failure. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = [each for each in terminalreporter.stats.get("skipped", []) if _NO_NODE in str(each.longrepr)]
    if skipped:
        terminalreporter.write_sep("!", f"{len(skipped)} END-TO-END TESTS DID NOT RUN", red=True, bold=True)
        terminalreporter.write_line(skipped[0].longrepr[2], red=True, bold=True)
