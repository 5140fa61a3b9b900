"""What a cluster or an `up` state holds, and what applying a manifest would make of it."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from pydantic import ValidationError

from headrace.api.gitsource import PRUNE_ANNOTATION
from headrace.api.kinds import KINDS, parse
from headrace.api.last_applied import LAST_APPLIED_ANNOTATION
from headrace.api.resource import GIT_SOURCE_LABEL, Key, Resource
from headrace.backends.embedded.folder import APPLIED_ANNOTATION, edited
from headrace.control.ports import Body, Store, key_of
from headrace.gitops.fields import TRACKING_ANNOTATIONS

# What commands and autoscalers set on a Job. It outlasts an apply that has never stated it.
_OPERATED = ("state", "instances", "runToken", "resetToken")
# What a GitSource adds to each manifest.
_TRACKING = (GIT_SOURCE_LABEL, *TRACKING_ANNOTATIONS)


async def read_all(store: Store, namespaces: Iterable[str]) -> dict[Key, Body]:
    return {
        key_of(body): body for each in namespaces for kind in KINDS for body in await store.list(kind, each)
    }


def readable(bodies: Iterable[Body]) -> Iterator[Resource]:
    """The operator runs nothing from one that does not parse."""
    for body in bodies:
        with suppress(ValidationError):
            yield parse(body)


def applied(live: Body, manifest: Body) -> Body:
    metadata = live["metadata"]
    notes = metadata.get("annotations", {})
    if APPLIED_ANNOTATION in notes:
        body = edited(live, manifest)
        body["metadata"]["annotations"][APPLIED_ANNOTATION] = notes[APPLIED_ANNOTATION]
        return body
    marks = {
        part: _unstated(live, metadata.get(part, {}), "metadata", part) | manifest["metadata"].get(part, {})
        for part in ("labels", "annotations")
    }
    operated = {
        name: live["spec"][name] for name in _OPERATED if live["kind"] == "Job" and name in live["spec"]
    }
    return live | {"metadata": metadata | marks, "spec": _unstated(live, operated, "spec") | manifest["spec"]}


def _unstated(live: Body, values: Body, *path: str) -> Body:
    """Those that no earlier apply has set, on the client's side or on the server's."""
    by_kubectl = json.loads(live["metadata"].get("annotations", {}).get(LAST_APPLIED_ANNOTATION) or "{}")
    managers = live["metadata"].get("managedFields", [])
    by_server = [each.get("fieldsV1", {}) for each in managers if each["operation"] == "Apply"]
    for step in path:
        by_kubectl, by_server = by_kubectl.get(step) or {}, [each.get(f"f:{step}", {}) for each in by_server]
    stated = {*by_kubectl, *(name.removeprefix("f:") for each in by_server for name in each)}
    return {name: value for name, value in values.items() if name not in stated or name in _TRACKING}


def tracked(live: Mapping[Key, Body], given: Collection[Key]) -> set[Key]:
    """What `up`, or the GitSource that applied the given resources, deletes when its manifest goes."""
    sources = {_source_of(live[key]) for key in given if key in live}
    pruning = {key for key in sources if key and key in live and live[key]["spec"].get("prune", True)}

    def is_tracked(body: Body) -> bool:
        notes = body["metadata"].get("annotations", {})
        return APPLIED_ANNOTATION in notes or (_source_of(body) in pruning and PRUNE_ANNOTATION not in notes)

    return {key for key, body in live.items() if is_tracked(body)}


def _source_of(body: Body) -> Key | None:
    name = body["metadata"].get("labels", {}).get(GIT_SOURCE_LABEL)
    return Key("GitSource", key_of(body).namespace, name) if name else None
