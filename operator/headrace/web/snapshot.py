"""One namespace at one moment, as far as one visitor may read it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from headrace.api.checkpoint import Checkpoint, CheckpointSpec
from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.resource import Key, Resource
from headrace.api.revision import Revision
from headrace.api.topology import Topology
from headrace.control.loop.entries import Stored
from headrace.control.summary import Standing, standing
from headrace.operations.answer import CommandError
from headrace.operations.catalog import Snapshot, whole_namespace
from headrace.reconcile.topology.survey import Survey, stays_on_its_version, survey
from headrace.reconcile.view import R
from headrace.web.lineages import Lineages


@dataclass(frozen=True)
class Structure:
    """What follows from the specs alone. It is costly, so it is kept while only counts change."""

    survey: Survey
    lineages: Lineages


@dataclass
class NamespaceSnapshot:
    namespace: str
    now: datetime
    stored: Mapping[Key, Stored]
    # The kinds that the visitor may not list.
    hidden: Sequence[str] = ()
    # By Topology; that of the whole namespace is under "".
    structures: dict[str, Structure] = field(default_factory=dict)

    @cached_property
    def catalog(self) -> Snapshot:
        return Snapshot(each.parsed for each in self.stored.values() if not isinstance(each.parsed, str))

    def require(self, kind: type[R], name: str) -> R:
        if found := self.catalog.get(kind, name):
            return found
        raise CommandError(f"there is no {kind.__name__} '{name}' in the namespace '{self.namespace}'")

    def standing(self, resource: Resource) -> Standing:
        return standing(self.stored[resource.key].body)

    def checkpoints(self, job: Job) -> list[CheckpointSpec]:
        return self._checkpoints.get(job.name, [])

    def structure(self, topology: str = "") -> Structure:
        if topology not in self.structures:
            spec = self.require(Topology, topology).spec if topology else whole_namespace(self.catalog)
            found = survey(spec, self.catalog)
            connections = {each.name: each.spec for each in self.catalog.all(Connection)}
            self.structures[topology] = Structure(found, Lineages(found, connections))
        return self.structures[topology]

    @cached_property
    def shape(self) -> Hashable:
        """Two Scenes of one shape have the same Structures."""
        specs = [each for kind in (Job, Connection, Revision, Topology) for each in self.catalog.all(kind)]
        return (
            *((each.metadata.uid, each.metadata.generation, *each.metadata.labels.items()) for each in specs),
            *map(_version_in_force, self.catalog.all(Job)),
        )

    @cached_property
    def _checkpoints(self) -> dict[str, list[CheckpointSpec]]:
        by_job: dict[str, list[CheckpointSpec]] = {}
        for each in self.catalog.all(Checkpoint):
            by_job.setdefault(each.spec.job, []).append(each.spec)
        return by_job


def _version_in_force(job: Job) -> int | None:
    return job.status.version if stays_on_its_version(job) else None
