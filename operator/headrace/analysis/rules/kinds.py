"""Mistakes that the API server would accept in a GitSource, a podTemplate, a Topology or a DataSLA."""

import re
from collections.abc import Iterator, Mapping
from posixpath import normpath

from headrace.analysis.issues import issue
from headrace.api.gitsource import LONGEST_TIMEOUT, SHORTEST_INTERVAL, URL_FORMS, GitSourceSpec, transport_of
from headrace.api.job import ENGINE_CONTAINER
from headrace.api.model import Json, seconds
from headrace.api.pipeline import Issue
from headrace.api.sla import DataSLASpec
from headrace.api.topology import TopologySpec

_AT = ("spec", "podTemplate")
_OF_A_CONTAINER = ("env", "image", "resources", "volumeMounts")
_PLACE = f"podTemplate.spec.containers, in the one named {ENGINE_CONTAINER}"
_PROMETHEUS_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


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


def check_pod_template(template: Mapping[str, Json]) -> Iterator[Issue]:
    for name, value in template.items():
        if name not in ("metadata", "spec"):
            hint = f"; put it under {_PLACE}" if name in _OF_A_CONTAINER else ""
            message = f"podTemplate has only metadata and spec, not '{name}'{hint}"
            yield issue("UnknownField", (*_AT, name), message)
        elif not isinstance(value, dict):
            yield issue("InvalidValue", (*_AT, name), f"podTemplate.{name} must be a map")
        elif name == "spec":
            yield from _check_containers(value.get("containers") or [])


def _check_containers(containers: Json) -> Iterator[Issue]:
    at = (*_AT, "spec", "containers")
    if not isinstance(containers, list) or not all(isinstance(each, dict) for each in containers):
        yield issue("InvalidValue", at, "podTemplate.spec.containers must be a list of maps")
        return
    for index, container in enumerate(containers):
        if container.get("name") != ENGINE_CONTAINER and "image" not in container:
            message = f"name this container {ENGINE_CONTAINER} to change the engine's; another needs an image"
            yield issue("InvalidValue", (*at, index), message)


def check_topology(spec: TopologySpec) -> Iterator[Issue]:
    for index, test in enumerate(spec.selector.match_expressions if spec.selector else ()):
        if bool(test.values) != (test.operator in ("In", "NotIn")):
            message = f"the operator {test.operator} {'takes no' if test.values else 'needs'} values"
            yield issue("InvalidValue", ("spec", "selector", "matchExpressions", index), message)


def check_sla(spec: DataSLASpec) -> Iterator[Issue]:
    for name, bound in (("min", spec.min), ("max", spec.max)):
        if bound is not None and bound < 0:
            yield issue("InvalidValue", ("spec", name), f"{spec.metric} is never below 0")
        elif bound is not None and bound > 1 and spec.metric == "ErrorRatio":
            message = f"ErrorRatio is a fraction: for {bound:g}%, write {bound / 100:g}"
            yield issue("InvalidValue", ("spec", name), message, "Warning")
    if seconds(spec.window) < 1:
        yield issue("InvalidValue", ("spec", "window"), "a window under 1s counts as 1s", "Warning")
    first = {each.connection: index for index, each in reversed(list(enumerate(spec.notify)))}
    for index, recipient in enumerate(spec.notify):
        if first[recipient.connection] != index:
            message = f"the Connection '{recipient.connection}' is notified twice"
            yield issue("DuplicateRecipient", ("spec", "notify", index), message)
        for label in recipient.labels if recipient.format == "Alertmanager" else ():
            if label in ("namespace", "sla"):
                message = (
                    f"the label '{label}' names the DataSLA, so this value is not sent: use another name"
                )
                yield issue("InvalidValue", ("spec", "notify", index, "labels"), message, "Warning")
            elif not _PROMETHEUS_LABEL.fullmatch(label):
                message = f"an older Alertmanager refuses the label '{label}': use letters, digits and _"
                yield issue("InvalidValue", ("spec", "notify", index, "labels"), message, "Warning")
