"""Reads both sides of a plan, and compares them namespace by namespace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import typer

from headrace.analysis.folder import check_manifests
from headrace.analysis.impact import Finding, Namespace
from headrace.analysis.impact.preview import Preview, preview
from headrace.analysis.manifests import Manifests, Problem, load_manifests
from headrace.api.kinds import USER_KINDS
from headrace.api.resource import Key, Resource
from headrace.api.wording import printable
from headrace.cli.planning import live
from headrace.cli.target import NamespaceClient, Where, run_on
from headrace.gitops.git import GitError
from headrace.gitops.local import manifests_at


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    base: str | None
    prune: bool | None
    where: Where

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


def make_report(request: Request) -> Report:
    if request.base is None:
        sides = run_on(request.where, lambda target: _with_live(request, target))
    else:
        sides = _with_files(request, request.base)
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


async def _with_live(request: Request, target: NamespaceClient) -> _Sides:
    manifests = load_manifests(request.paths, target.namespace)
    given = {each.key: each.body for each in manifests.entries if each.sound}
    stored = await live.read_all(target.store, sorted({key.namespace for key in given}))
    bodies = (live.applied(stored[key], body) if key in stored else body for key, body in given.items())
    if request.prune:
        prunable = {
            key for key, body in stored.items() if key.kind in USER_KINDS and "backfill" not in body["spec"]
        }
    else:
        prunable = (
            live.tracked(stored, given) if request.prune is None and request.has_whole_folders else set()
        )
    base = f"the state in {request.where.state}" if request.where.state else "the cluster"
    return _Sides(
        base, manifests, list(live.readable(stored.values())), list(live.readable(bodies)), prunable, True
    )


def _with_files(request: Request, base: str) -> _Sides:
    namespace = request.where.namespace or "default"
    manifests = load_manifests(request.paths, namespace)
    is_path = os.path.exists(base)  # noqa: PTH110  Unlike Path.exists, it refuses no name.
    if not is_path and Path("-") in request.paths:
        _fail(f"--base {base} is no folder, and a git ref holds nothing to compare standard input with")
    try:
        earlier = (
            load_manifests([base], namespace) if is_path else manifests_at(base, request.paths, namespace)
        )
    except GitError as error:
        _fail(f"--base {base} is no folder, and as a git ref: {error}")
    if is_path and not earlier.entries and not earlier.errors:
        _fail(f"--base {base} holds no Headrace resource")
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


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {printable(message)}", err=True)
    raise typer.Exit(1)
