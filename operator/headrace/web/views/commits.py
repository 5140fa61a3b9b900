"""The commit behind a resource or a version, with a link to it where the git host has pages."""

import re
from urllib.parse import quote

from headrace.api.commit import Commit, noted_commit
from headrace.api.connection import Connection
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.resource import GIT_SOURCE_LABEL, Resource
from headrace.web.snapshot import NamespaceSnapshot

_WEB = re.compile(r"(https?://[\w.:-]+)/([\w./~%-]+)", re.ASCII)
_SSH = re.compile(r"(?:ssh://)?[\w.-]+@([\w.-]+)(?::[0-9]+/|[:/])([\w./~%-]+)", re.ASCII)


def commit_url(repository: str, commit: str) -> str | None:
    """In the form that GitHub, GitLab and Gitea share."""
    found = _WEB.fullmatch(repository) or _SSH.fullmatch(repository)
    if found is None:
        return None
    site = found[1] if found.re is _WEB else f"https://{found[1]}"
    return f"{site}/{found[2].strip('/').removesuffix('.git')}/commit/{quote(commit, safe='')}"


def commit_view(snapshot: NamespaceSnapshot, commit: Commit | None, owner: Resource | None) -> Json:
    if commit is None:
        return None
    source = (
        snapshot.catalog.get(GitSource, owner.metadata.labels.get(GIT_SOURCE_LABEL, "")) if owner else None
    )
    return commit.dump() | {"url": source and commit_url(source.spec.url, commit.id)}


def last_commit(snapshot: NamespaceSnapshot, resource: Job | Connection) -> Json:
    return commit_view(snapshot, noted_commit(resource.metadata, resource.spec), resource)
