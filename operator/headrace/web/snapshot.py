"""One namespace at one moment, as far as one visitor may read it.

The page has no watch and no shared cache, since each visitor reads with their own rights. A snapshot is read
only while someone looks, and no more often than the Store can bear. Counts change with each checkpoint and
specs seldom do, so the graph and the column lineage pass from one snapshot to the next.
"""

import asyncio
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from headrace.analysis.discovery import job_names
from headrace.analysis.lineage import Deployment, Lineage, trace
from headrace.api.checkpoint import Checkpoint, CheckpointSpec
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.job import Job
from headrace.api.kinds import KINDS
from headrace.api.resource import Key, Resource
from headrace.api.revision import Revision
from headrace.api.topology import Topology
from headrace.control.health import Health, health_of, job_summary, without_offsets
from headrace.control.loop.entries import Stored
from headrace.control.ports import RefusedError, Store
from headrace.operations.answer import CommandError
from headrace.operations.namespace import ResourceIndex, whole_namespace
from headrace.reconcile.topology.survey import Survey, stays_on_its_version, survey
from headrace.reconcile.view import R
from headrace.web.authentication import Visitor

_FRESH_SECONDS = 1.0
# After a slow reading it rests this many times as long, since the operator has other work.
_REST = 4
_LONGEST_REST_SECONDS = 15.0
_KEPT = 16


class Lineages:
    """Traces columns for one System at a time, through only the Jobs that bear on it."""

    def __init__(self, survey: Survey, connections: Mapping[str, ConnectionSpec]) -> None:
        self._flow = survey.flow
        self._deployments = {
            each.job.name: Deployment(each.job, each.revision.spec.pipeline, connections)
            for each in survey.members
            if each.revision and each.revision.spec.pipeline
        }
        tasks = (each.job for each in survey.members if each.job.spec.task)
        self._deployments |= {job.name: Deployment.of_task(job, connections) for job in tasks}
        self._traced: dict[str, Lineage] = {}

    def around(self, system: str) -> Lineage:
        if system not in self._traced:
            names = job_names([*self._flow.upstream(system), *self._flow.fed(system)])
            self._traced[system] = trace(
                {name: self._deployments[name] for name in names if name in self._deployments}, self._flow
            )
        return self._traced[system]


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
    def index(self) -> ResourceIndex:
        return ResourceIndex(each.parsed for each in self.stored.values() if not isinstance(each.parsed, str))

    def require(self, kind: type[R], name: str) -> R:
        if found := self.index.get(kind, name):
            return found
        raise CommandError(f"there is no {kind.__name__} '{name}' in the namespace '{self.namespace}'")

    def health(self, resource: Resource) -> Health:
        return health_of(self.stored[resource.key].body)

    def job_health(self, job: Job) -> dict[str, str]:
        word, message = job_summary(job, self.health(job))
        return {"health": word, "message": message}

    def checkpoints(self, job: Job) -> list[CheckpointSpec]:
        return self._checkpoints.get(job.name, [])

    def structure(self, topology: str = "") -> Structure:
        if topology not in self.structures:
            spec = self.require(Topology, topology).spec if topology else whole_namespace(self.index)
            found = survey(spec, self.index)
            connections = {each.name: each.spec for each in self.index.all(Connection)}
            self.structures[topology] = Structure(found, Lineages(found, connections))
        return self.structures[topology]

    @cached_property
    def shape(self) -> Hashable:
        """Two snapshots of one shape have the same Structures."""
        specs = [each for kind in (Job, Connection, Revision, Topology) for each in self.index.all(kind)]
        return (
            *((each.metadata.uid, each.metadata.generation, *each.metadata.labels.items()) for each in specs),
            *map(_version_in_force, self.index.all(Job)),
        )

    @cached_property
    def _checkpoints(self) -> dict[str, list[CheckpointSpec]]:
        by_job: dict[str, list[CheckpointSpec]] = {}
        for each in self.index.all(Checkpoint):
            by_job.setdefault(each.spec.job, []).append(each.spec)
        return by_job


def _version_in_force(job: Job) -> int | None:
    return job.status.version if stays_on_its_version(job) else None


@dataclass
class _Latest:
    snapshot: NamespaceSnapshot | None = None
    good_until: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SnapshotCache:
    def __init__(self) -> None:
        # By visitor and namespace, with the most recently used last.
        self._latest: dict[tuple[str, str], _Latest] = {}

    async def of(self, visitor: Visitor, namespace: str) -> NamespaceSnapshot:
        key = visitor.id, namespace
        latest = self._latest.get(key) or _Latest()
        async with latest.lock:
            if latest.snapshot is None or time.monotonic() >= latest.good_until:
                began = time.monotonic()
                latest.snapshot = await read_snapshot(visitor.store, namespace, latest.snapshot)
                rest = min(_REST * (time.monotonic() - began), _LONGEST_REST_SECONDS)
                latest.good_until = time.monotonic() + max(_FRESH_SECONDS, rest)
        # Only now, so that a visitor who was turned away displaces nobody.
        self._latest.pop(key, None)
        self._latest[key] = latest
        if len(self._latest) > _KEPT:
            del self._latest[next(iter(self._latest))]
        return latest.snapshot


async def read_snapshot(
    store: Store, namespace: str, earlier: NamespaceSnapshot | None = None
) -> NamespaceSnapshot:
    known = earlier.stored if earlier else {}
    stored: dict[Key, Stored] = {}
    hidden = []
    for kind in KINDS:
        try:
            bodies = await store.list(kind, namespace)
        except RefusedError:
            hidden.append(kind)
            continue
        for new in map(Stored, map(without_offsets, bodies)):
            old = known.get(new.key)
            stored[new.key] = old if old and (old.uid, old.version) == (new.uid, new.version) else new
    if len(hidden) == len(KINDS):
        raise RefusedError(f"you may list none of Headrace's resources in the namespace '{namespace}'")
    snapshot = NamespaceSnapshot(namespace, datetime.now(UTC), stored, hidden)
    if earlier and earlier.shape == snapshot.shape:
        snapshot.structures = earlier.structures
    return snapshot
