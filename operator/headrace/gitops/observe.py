"""One GitSource and the objects of its namespace: which are its own, and which are another's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from headrace.api.gitsource import GitSource, InventoryEntry
from headrace.api.resource import GIT_SOURCE_LABEL, Key, Resource
from headrace.gitops.fields import FIELDS_ANNOTATION, Body
from headrace.gitops.trackers import rival_owner


@dataclass(frozen=True)
class ObservedSource:
    source: GitSource
    # As stored, so that one which does not parse is still there.
    bodies: Mapping[Key, Body]
    # Those that parse, and the Revisions.
    resources: Sequence[Resource]
    in_cluster: bool = True

    @cached_property
    def owned(self) -> dict[Key, InventoryEntry]:
        """The entries of the inventory whose objects are there."""
        entries = inventory_of(self.source).items()
        return {key: entry for key, entry in entries if _is_meant(entry, self.source, self.bodies.get(key))}

    def other_owner(self, key: Key, manifest: Body) -> str | None:
        body = self.bodies.get(key)
        for other, entry in self._claims.get(key, ()):
            # An object that is missing for the moment, its owner is about to write.
            if body is None or _is_meant(entry, other, body):
                return f"the GitSource '{other.name}'"
        return rival_owner(body, manifest) if body else None

    def how_to_annotate(self, name: str, value: str) -> str:
        if self.in_cluster:
            where = f"-n {self.source.metadata.namespace} hgit/{self.source.name}"
            return f"kubectl annotate --overwrite {where} {name}={value}"
        return f"annotate the GitSource, as by headrace up URL --annotate {name}={value}"

    @cached_property
    def _claims(self) -> dict[Key, list[tuple[GitSource, InventoryEntry]]]:
        claims: dict[Key, list[tuple[GitSource, InventoryEntry]]] = {}
        for other in self.resources:
            if isinstance(other, GitSource) and other.key != self.source.key:
                for key, entry in inventory_of(other).items():
                    claims.setdefault(key, []).append((other, entry))
        return claims


def inventory_of(source: GitSource) -> dict[Key, InventoryEntry]:
    return {Key(each.kind, source.metadata.namespace, each.name): each for each in source.status.inventory}


def _is_meant(entry: InventoryEntry, source: GitSource, body: Body | None) -> bool:
    """By UID, since anyone can copy a label. The marks count only while a write's answer is unknown."""
    if body is None:
        return False
    metadata = body["metadata"]
    if entry.uid:
        return bool(entry.uid == metadata["uid"])
    is_labelled = metadata.get("labels", {}).get(GIT_SOURCE_LABEL) == source.name
    return is_labelled and FIELDS_ANNOTATION in metadata.get("annotations", {})
