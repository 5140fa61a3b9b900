"""What applying manifests would change, restart and break.

A plan has two sides. The base is a cluster, a state of `headrace up`, a folder or a git ref. The other side
is what the base would hold once the manifests were applied to it, which is not the manifests alone: an apply
keeps the fields that commands have set, and deletes only what it tracks. `analysis.impact` then compares the
two sides, namespace by namespace.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from headrace.analysis.folder import check_manifests
from headrace.analysis.impact import Finding, Namespace
from headrace.analysis.impact.preview import Preview, preview
from headrace.analysis.manifests import Manifests, Problem, load_manifests
from headrace.api.gitsource import PRUNE_ANNOTATION
from headrace.api.kinds import KINDS, USER_KINDS, parse
from headrace.api.last_applied import LAST_APPLIED_ANNOTATION
from headrace.api.resource import GIT_SOURCE_LABEL, Key, Resource
from headrace.backends.embedded.folder import APPLIED_ANNOTATION, edited
from headrace.backends.embedded.repository import is_from_command_line
from headrace.control.ports import Body, Store, key_of
from headrace.gitops.fields import TRACKING_ANNOTATIONS
from headrace.gitops.git import GitError
from headrace.gitops.local import manifests_at
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient

# What commands and autoscalers set on a Job. It outlasts an apply that has never stated it.
_OPERATED = ("state", "instances", "runToken", "resetToken")
# What a GitSource adds to each manifest.
_TRACKING = (GIT_SOURCE_LABEL, *TRACKING_ANNOTATIONS)


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    prune: bool | None

    @property
    def has_whole_folders(self) -> bool:
        return all(map(os.path.isdir, self.paths))


@dataclass(frozen=True)
class Report:
    # What it was compared with.
    base: str
    problems: list[Problem]
    previews: list[Preview] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self.previews for finding in each.findings]

    @property
    def is_breaking(self) -> bool:
        return any(each.blocks for each in self.findings)

    @property
    def is_valid(self) -> bool:
        cannot_run = any(job.effect == "Invalid" for each in self.previews for job in each.jobs)
        return not cannot_run and all(each.severity != "Error" for each in self.problems)


@dataclass(frozen=True)
class _Sides:
    base: str
    manifests: Manifests
    before: list[Resource]
    # The manifests' resources as they would be stored.
    given: list[Resource]
    # What is deleted unless it is among those.
    prunable: set[Key]
    is_live: bool = False


async def plan_against_store(request: Request, client: NamespaceClient, title: str) -> Report:
    """`title` is what the report calls the store."""
    return _compare(request, await _with_live(request, client, title))


def plan_against_files(request: Request, base: str, namespace: str) -> Report:
    """`base` is a folder or a git ref."""
    return _compare(request, _with_files(request, base, namespace))


def _compare(request: Request, sides: _Sides) -> Report:
    after = {each.key: each for each in sides.before if each.key not in sides.prunable}
    after |= {each.key: each for each in sides.given}
    problems = _problems(request, sides, set(after))
    if any(each.severity == "Error" for each in problems):
        return Report(sides.base, problems)
    previews = []
    for name in sorted({each.key.namespace for each in (*sides.before, *sides.given)}):
        old = Namespace(each for each in sides.before if each.key.namespace == name)
        new = Namespace((each for key, each in after.items() if key.namespace == name), old)
        previews.append(preview(name, old, new, is_live=sides.is_live))
    return Report(sides.base, problems, previews)


async def _with_live(request: Request, client: NamespaceClient, base: str) -> _Sides:
    manifests = load_manifests(request.paths, client.namespace)
    given = {each.key: each.body for each in manifests.entries if each.sound}
    stored = await _read_all(client.store, sorted({key.namespace for key in given}))
    bodies = (_applied(stored[key], body) if key in stored else body for key, body in given.items())
    if request.prune:
        prunable = {
            key for key, body in stored.items() if key.kind in USER_KINDS and "backfill" not in body["spec"]
        }
    else:
        prunable = _tracked(stored, given) if request.prune is None and request.has_whole_folders else set()
    prunable -= {key for key, body in stored.items() if is_from_command_line(body)}
    return _Sides(base, manifests, list(_readable(stored.values())), list(_readable(bodies)), prunable, True)


def _with_files(request: Request, base: str, namespace: str) -> _Sides:
    manifests = load_manifests(request.paths, namespace)
    is_path = os.path.exists(base)  # noqa: PTH110  Unlike Path.exists, it refuses no name.
    if not is_path and Path("-") in request.paths:
        raise CommandError(
            f"--base {base} is no folder, and a git ref holds nothing to compare standard input with"
        )
    try:
        earlier = (
            load_manifests([base], namespace) if is_path else manifests_at(base, request.paths, namespace)
        )
    except GitError as error:
        raise CommandError(f"--base {base} is no folder, and as a git ref: {error}") from None
    if is_path and not earlier.entries and not earlier.errors:
        raise CommandError(f"--base {base} holds no Headrace resource")
    # The change may be the very one that mends the base, so this cannot be an error.
    unread = [
        Problem(
            each.file,
            each.line,
            f"in the base, and left out of the comparison: {each.message}",
            "UnreadableBase",
            "Warning",
        )
        for each in earlier.errors
    ]
    manifests.problems += unread
    if not is_path and not earlier.entries and not earlier.errors:
        message = f"{base} has nothing here, so all counts as new; after a move, give --base the old folder"
        manifests.problems.append(Problem(str(request.paths[0]), 1, message, "EmptyBase", "Warning"))
    prunes = (request.has_whole_folders or not is_path) if request.prune is None else request.prune
    prunable = {each.key for each in earlier.resources} if prunes else set()
    return _Sides(base, manifests, earlier.resources, manifests.resources, prunable)


def _problems(request: Request, sides: _Sides, existing: set[Key]) -> list[Problem]:
    manifests = sides.manifests
    if not manifests.entries and not manifests.errors:
        return [Problem(str(request.paths[0]), 1, "found no Headrace resource", "NoResources")]
    others = existing - {each.key for each in manifests.entries}
    kept = {(key.kind, key.name) for key in others if key.kind in USER_KINDS}
    is_whole = request.has_whole_folders and not kept
    problems = check_manifests(manifests, "folders" if is_whole else "partial")
    there = tuple(f"there is no {kind} '{name}' in these files" for kind, name in kept)
    return [each for each in problems if not any(text in each.message for text in there)]


async def _read_all(store: Store, namespaces: Iterable[str]) -> dict[Key, Body]:
    kinds = [kind for kind in KINDS if kind != "Pool"]
    return {
        key_of(body): body for each in namespaces for kind in kinds for body in await store.list(kind, each)
    }


def _readable(bodies: Iterable[Body]) -> Iterator[Resource]:
    """The operator runs nothing from one that does not parse."""
    for body in bodies:
        with suppress(ValidationError):
            yield parse(body)


def _applied(live: Body, manifest: Body) -> Body:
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


def _tracked(live: Mapping[Key, Body], given: Collection[Key]) -> set[Key]:
    """What `up`, or the GitSource that applied the given resources, deletes when its manifest goes."""
    sources = {_source_of(live[key]) for key in given if key in live}
    sources |= {key for key, body in live.items() if is_from_command_line(body)}
    pruning = {key for key in sources if key and key in live and live[key]["spec"].get("prune", True)}

    def is_tracked(body: Body) -> bool:
        notes = body["metadata"].get("annotations", {})
        return APPLIED_ANNOTATION in notes or (_source_of(body) in pruning and PRUNE_ANNOTATION not in notes)

    return {key for key, body in live.items() if is_tracked(body)}


def _source_of(body: Body) -> Key | None:
    name = body["metadata"].get("labels", {}).get(GIT_SOURCE_LABEL)
    return Key("GitSource", key_of(body).namespace, name) if name else None
