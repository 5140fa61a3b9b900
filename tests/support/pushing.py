"""A git server on the test node's network, whose pushes reach the chart's webhook Service."""

import json
import secrets
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support import ROOT
from tests.support.git import Repository, github_signature, https_server, secret
from tests.support.manifests import resource
from tests.support.namespace import Namespace

_IN_ITS_NETWORK = (ROOT / "hack/cluster", "exec")
_NODE_ADDRESS = "10.244.0.1"
_PAYLOAD = json.dumps({"ref": "refs/heads/main"})


@dataclass(frozen=True)
class Pusher:
    kube: Namespace
    repository: Repository
    hook_url: str
    token: str

    def push(self):
        """Pushes what is committed, and then tells the Service, as a git host would."""
        self.repository.push()
        [(name, value)] = github_signature(self.token, _PAYLOAD.encode()).items()
        options = ["--silent", "--show-error", "--fail", "--noproxy", "*", "--max-time", "30"]
        request = ["--header", f"{name}: {value}", "--data-binary", _PAYLOAD, self.hook_url]
        self.kube.cluster.run(*_IN_ITS_NETWORK, "curl", *options, *request)


@contextmanager
def followed_repository(release, kube, folder, files):
    """The GitSource polls only once a day, so whatever comes after these files came by the webhook."""
    folder.mkdir(exist_ok=True)
    with https_server(folder, _NODE_ADDRESS, _IN_ITS_NETWORK, kube.cluster.env) as server:
        repository, token = server.repository(), secrets.token_hex(16)
        repository.push(files)
        spec = {"secretRef": {"name": "git"}, "webhook": {"secretRef": {"name": "hook"}}, "interval": "1d"}
        kube.apply(
            secret("git", server.credentials),
            secret("hook", {"token": token}),
            resource("GitSource", "source", url=repository.url, ref={"branch": "main"}, **spec),
        )
        kube.kubectl("wait", "hgit/source", "--for=condition=Ready", "--timeout=60s")
        address = release.home.get("service", "headrace-webhook")["spec"]["clusterIP"]
        yield Pusher(kube, repository, f"http://{address}/hooks/{kube.name}/source", token)
