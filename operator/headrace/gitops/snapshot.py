"""What one commit asks for, validated as a whole."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from headrace.analysis.folder import check_manifests
from headrace.analysis.issues import issue
from headrace.analysis.manifests import Manifest, Manifests, Problem
from headrace.api.commit import Commit
from headrace.api.gitsource import PRUNE_ANNOTATION, GitSource, GitSourceStatus
from headrace.api.job import Job
from headrace.api.kinds import USER_KINDS
from headrace.api.pipeline import Issue, Pipeline, PipelineSpec
from headrace.api.resource import HOLD_ANNOTATION, Key
from headrace.gitops.selection import Selection

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
# Says why a spec must not be analysed in this process, if so.
Objection = Callable[[PipelineSpec], Issue | None]


@dataclass(frozen=True)
class Snapshot:
    commit: Commit
    paths: list[str]
    manifests: Manifests = field(repr=False)
    # What is referred to comes before what refers to it.
    wanted: dict[Key, Manifest] = field(repr=False)
    # Errors first.
    problems: list[Problem]
    missing_paths: list[str]
    # Submodules and the like, in which a checkout may have further manifests.
    unread_paths: list[str]
    # What a kustomization lists, and leaves out as local-config.
    local: set[Key]

    def is_applied(self, status: GitSourceStatus) -> bool:
        return (self.commit.id, self.paths) == (status.applied_commit, status.applied_paths)


def take_snapshot(
    source: GitSource, commit: Commit, selection: Selection, objection: Objection | None = None
) -> Snapshot:
    namespace = source.metadata.namespace
    manifests = selection.load(namespace)
    problems = [
        entry.place.problem(found)
        for entry in manifests.entries
        if objection and isinstance(entry.resource, Pipeline) and (found := objection(entry.resource.spec))
    ]
    # What the commit refers to may have been made by hand, or come from another source.
    problems = problems or check_manifests(manifests, "partial")
    for entry in manifests.entries:
        problems += map(entry.place.problem, _unfit_for_git(entry, namespace))
    in_order = sorted(manifests.entries, key=lambda entry: list(USER_KINDS).index(entry.key.kind))
    return Snapshot(
        commit=commit,
        paths=source.spec.paths,
        manifests=manifests,
        wanted={entry.key: entry for entry in in_order},
        problems=sorted(problems, key=lambda each: (each.severity != "Error", each)),
        missing_paths=selection.missing,
        unread_paths=selection.unread,
        local=selection.local,
    )


def _unfit_for_git(entry: Manifest, namespace: str) -> Iterator[Issue]:
    if entry.key.namespace != namespace:
        message = f"a GitSource applies only in its own namespace, which is '{namespace}'"
        yield issue("OtherNamespace", ("metadata", "namespace"), message)
    annotations = entry.resource.metadata.annotations if entry.resource else {}
    if HOLD_ANNOTATION in annotations:
        message = f"{HOLD_ANNOTATION} is for a person to set and lift; in git, write `state: Stopped`"
        yield issue("HoldInGit", ("metadata", "annotations"), message)
    if annotations.get(PRUNE_ANNOTATION, "disabled") != "disabled":
        message = f"the only value of {PRUNE_ANNOTATION} is `disabled`"
        yield issue("UnknownValue", ("metadata", "annotations"), message)
    pin = entry.resource.spec.pinned_version if isinstance(entry.resource, Job) else None
    if pin is not None and not _DIGEST.fullmatch(str(pin)):
        message = (
            "a version's number differs between clusters: pin its digest, which `headrace history` shows"
        )
        yield issue("NumberedPin", ("spec", "pipeline", "version"), message)
