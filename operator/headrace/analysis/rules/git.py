"""What can be known to be wrong with a GitSource before anything is fetched."""

from collections.abc import Iterator
from posixpath import normpath

from headrace.analysis.issues import issue
from headrace.api.git_address import URL_FORMS, transport_of
from headrace.api.gitsource import LONGEST_TIMEOUT, SHORTEST_INTERVAL, GitSourceSpec
from headrace.api.model import seconds
from headrace.api.pipeline import Issue


def check_git_source(spec: GitSourceSpec) -> Iterator[Issue]:
    yield from _check_url(spec)
    for index, path in enumerate(spec.paths):
        if normpath(path.lstrip("/")).partition("/")[0] == "..":
            yield issue("InvalidValue", ("spec", "paths", index), f"'{path}' leads out of the repository")
    if seconds(spec.interval) < SHORTEST_INTERVAL:
        yield issue("InvalidValue", ("spec", "interval"), "an interval under 1s counts as 1s", "Warning")
    if seconds(spec.timeout) > LONGEST_TIMEOUT:
        yield issue("InvalidValue", ("spec", "timeout"), "a timeout over 10m counts as 10m", "Warning")
    if not seconds(spec.timeout):
        yield issue("InvalidValue", ("spec", "timeout"), "no fetch can finish in no time")


def _check_url(spec: GitSourceSpec) -> Iterator[Issue]:
    at, transport = ("spec", "url"), transport_of(spec.url)
    if transport is None:
        yield issue("UrlRefused", at, f"the url must be {URL_FORMS}")
    elif transport == "file":
        yield issue("UrlRefused", at, "only `headrace up` takes a local path; a cluster does not", "Warning")
    elif transport == "http" and spec.secret_ref:
        yield issue("UrlRefused", at, "credentials are sent only over HTTPS and SSH")
    elif transport == "ssh" and not spec.secret_ref:
        message = "in a cluster, SSH needs secretRef to name a Secret with identity and known_hosts"
        yield issue("BadSecret", at, message, "Warning")
