"""Small manifests, and fetches of them."""

from headrace.api.gitsource import GitSource
from headrace.gitops.git import Bounds
from headrace.gitops.remote import Remote, fetch
from tests.support.manifests import resource


def pipeline(name="copy", count=3):
    stages = [
        {"name": "in", "type": "generate", "config": {"count": count}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    return resource("Pipeline", name, stages=stages)


def connection(name):
    return resource("Connection", name, type="generic")


def remote(url, secret=None, *, is_trusted=False, **spec):
    source = GitSource.model_validate(resource("GitSource", "source", url=url, **spec))
    return Remote(source, secret and {key: value.encode() for key, value in secret.items()}, is_trusted)


def snapshot_of(repository, files=None, **spec):
    repository.push(files)
    return fetch(remote(repository.url, is_trusted=True, **spec), Bounds())


def names(snapshot):
    return [f"{key.kind}/{key.name}" for key in snapshot.wanted]
