"""Which proxy leads to the API server. Nothing here connects."""

import os

import pytest
import yaml

from headrace.backends.kube.api import connect

OWN, AMBIENT = "http://127.0.0.1:1", "http://127.0.0.1:2"


@pytest.mark.parametrize(
    ("cluster", "variables", "proxy"),
    [
        ({}, {}, None),
        ({}, {"HTTPS_PROXY": AMBIENT}, AMBIENT),
        ({}, {"HTTP_PROXY": AMBIENT}, None),
        ({}, {"HTTPS_PROXY": AMBIENT, "NO_PROXY": "localhost"}, None),
        ({"proxy-url": OWN}, {"HTTPS_PROXY": AMBIENT}, OWN),
    ],
)
async def test_the_kubeconfig_decides_and_then_the_environment(
    tmp_path, monkeypatch, cluster, variables, proxy
):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "users": [{"name": "it", "user": {}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://localhost:3", **cluster}}],
    }
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))
    async with connect(path) as api:
        assert api.client.configuration.proxy == proxy
