"""The chart, installed on an API server without a node."""

import pytest

from tests.support.cluster import CommandError
from tests.support.release import CHART


@pytest.fixture
def install(kube):
    def helm_install(*settings):
        values = [f"--set={each}" for each in ("crds.install=false", *settings)]
        return kube.cluster.helm("install", "headrace", CHART, "--namespace", kube.name, *values)

    yield helm_install
    kube.cluster.helm("uninstall", "headrace", "--namespace", kube.name, "--ignore-not-found")


def may(kube, user, action):
    try:
        return kube.kubectl("auth", "can-i", f"--as={user}", *action.split()).strip() == "yes"
    except CommandError as error:
        assert "\nno" in str(error)
        return False
