"""The writes that bring a namespace in line with a snapshot."""

from dataclasses import dataclass

from headrace.api.gitsource import PRUNE_ANNOTATION
from headrace.api.kinds import USER_KINDS
from headrace.api.resource import GIT_SOURCE_LABEL, Key
from headrace.gitops.fields import TRACKING_ANNOTATIONS, Body, Statement, stated_fields
from headrace.gitops.observe import ObservedSource
from headrace.gitops.snapshot import Snapshot
from headrace.gitops.trackers import rival_owner


@dataclass(frozen=True)
class Apply:
    key: Key
    statement: Statement
    # Empty if the object is missing.
    fields: list[str]


@dataclass(frozen=True)
class Prune:
    key: Key
    uid: str


@dataclass(frozen=True)
class Release:
    """Takes the source's marks off an object that stays, so that commands may edit it again."""

    key: Key

    @property
    def patch(self) -> Body:
        marks = {"labels": {GIT_SOURCE_LABEL: None}, "annotations": dict.fromkeys(TRACKING_ANNOTATIONS)}
        return {"metadata": marks}


Change = Apply | Prune | Release


def applies(observed: ObservedSource, snapshot: Snapshot) -> list[Apply]:
    found = []
    for key, manifest in snapshot.wanted.items():
        live = observed.bodies.get(key)
        statement = Statement.of(manifest.body, observed.source.name, live)
        fields = statement.differences(live) if live else []
        if fields or live is None:
            found.append(Apply(key, statement.noting(snapshot.commit, live), fields))
    return found


def removals(observed: ObservedSource, snapshot: Snapshot) -> list[Prune | Release]:
    leaving = [key for key in observed.owned if key not in snapshot.wanted]
    return _let_go(observed, leaving, delete=observed.source.spec.prune)


def last_changes(observed: ObservedSource) -> list[Prune | Release]:
    """For a GitSource that has been deleted."""
    others = [key for key in observed.owned if key != observed.source.key]
    spec = observed.source.spec
    taken_over = [
        key for key in others if rival_owner(observed.bodies[key], stated_fields(observed.bodies[key]))
    ]
    own = [key for key in others if key not in taken_over]
    delete = spec.deletion_policy == "Delete" and not spec.suspend
    return [*_let_go(observed, own, delete=delete), *map(Release, taken_over)]


def _let_go(observed: ObservedSource, keys: list[Key], *, delete: bool) -> list[Prune | Release]:
    def fate(key: Key) -> Prune | Release:
        metadata = observed.bodies[key]["metadata"]
        stays = PRUNE_ANNOTATION in metadata.get("annotations", {}) or key == observed.source.key
        return Prune(key, metadata["uid"]) if delete and not stays else Release(key)

    # A Job goes before the Pipeline and the Connections that it uses.
    return [fate(key) for key in sorted(keys, key=lambda key: -list(USER_KINDS).index(key.kind))]
