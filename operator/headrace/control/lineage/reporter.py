"""Posts run events to each http Connection with the label `headrace.dev/openlineage`, beside the workers.

What is due follows from each Job's status, so nothing queues up while a back end is down. What has been told
is kept only in memory: a new operator repeats recent events, under the same run ids.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import structlog

from headrace.analysis.lineage import Deployment
from headrace.api.backoff import backoff
from headrace.api.connection import Connection
from headrace.api.job import Job, RunSummary
from headrace.api.model import Json
from headrace.api.resource import GROUP, Key
from headrace.control.lineage.events import Milestone, next_due, run_event, with_told
from headrace.control.loop import metrics
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Entry, Stored, labelled
from headrace.control.loop.view import RecordingView
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.reconcile.sla.outbox import Receipt

log = structlog.get_logger(__name__)
LABEL = f"{GROUP}/openlineage"
_LOOKS_BACK = timedelta(minutes=10)
_LONGEST_PAUSE_SECONDS = 60
# For heartbeats: the status of a stream that gets no records does not change.
_LOOK_AGAIN_SECONDS = 30
# `is_idle` waits for this many attempts in a row, and no more.
_AWAITED_ATTEMPTS = 3

Send = Callable[[Connection, Json, str], Awaitable[Receipt]]


@dataclass
class _Backend:
    connection: Key
    since: datetime
    # The names of the Jobs to look at, in order.
    waiting: dict[str, None] = field(default_factory=dict)
    told: dict[str, set[Milestone]] = field(default_factory=dict)
    failures: int = 0
    task: asyncio.Task[None] | None = None


class Reporter:
    def __init__(self, cache: Cache, listed: asyncio.Event, send: Send) -> None:
        self._cache = cache
        self._listed = listed
        self._send = send
        self._backends: dict[Key, _Backend] = {}

    @property
    def is_idle(self) -> bool:
        return all(not each.task or each.failures >= _AWAITED_ATTEMPTS for each in self._backends.values())

    async def run(self) -> None:
        """Until cancelled."""
        try:
            while True:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                for connection in self._backends:
                    jobs = self._view(connection.namespace).all(Job)
                    self._look_at(connection, [job.name for job in jobs if job.status.phase == "Running"])
        finally:
            for key in list(self._backends):
                self._forget(key)

    def hear(self, entry: Entry) -> None:
        kind, namespace, name = key = entry.key
        if kind == "Job":
            for each in self._cache.find(labelled("Connection", namespace, LABEL, "true")):
                self._look_at(each.key, [name])
        elif kind == "Connection" and _is_backend(self._cache.get(key)):
            self._look_at(key, [job.name for job in self._view(namespace).all(Job)])
        else:
            self._forget(key)

    def _look_at(self, connection: Key, jobs: list[str]) -> None:
        backend = self._backends.setdefault(connection, _Backend(connection, datetime.now(UTC) - _LOOKS_BACK))
        backend.waiting |= dict.fromkeys(jobs)
        backend.task = backend.task or asyncio.create_task(self._report(backend))

    def _forget(self, connection: Key) -> None:
        if (backend := self._backends.pop(connection, None)) and backend.task:
            backend.task.cancel()

    def _view(self, namespace: str) -> RecordingView:
        return RecordingView(self._cache, namespace, {}, datetime.now(UTC))

    async def _report(self, backend: _Backend) -> None:
        await self._listed.wait()
        while backend.waiting:
            name = next(iter(backend.waiting))
            del backend.waiting[name]
            if await self._tell_next(backend, name):
                # At the back, so that an event that always fails holds up no other Job for good.
                backend.waiting[name] = None
            await asyncio.sleep(backoff(backend.failures, 1, _LONGEST_PAUSE_SECONDS))
        backend.task = None

    async def _tell_next(self, backend: _Backend, name: str) -> bool:
        """False if the Job has nothing to tell."""
        view = self._view(backend.connection.namespace)
        job, connection = view.get(Job, name), view.get(Connection, backend.connection.name)
        if job is None or connection is None:
            backend.told.pop(name, None)
            return False
        runs = {run.id for run in job.status.runs}
        told = backend.told[name] = {each for each in backend.told.get(name, ()) if each.run in runs}
        if (due := next_due(job, told, backend.since, datetime.now(UTC))) is None:
            return False
        milestone, run = due
        receipt = await self._post(connection, job, milestone, run, view)
        is_retried = receipt.error is not None and receipt.retryable
        backend.failures = backend.failures + 1 if is_retried else 0
        result = "sent" if receipt.error is None else "failed" if is_retried else "dropped"
        metrics.LINEAGE_EVENTS.labels(result).inc()
        if receipt.error:
            about = {**job.key._asdict(), "run": run.id, "connection": connection.name, "result": result}
            log.warning("could not send a lineage event", error=receipt.error, **about)
        if not is_retried:
            backend.told[name] = with_told(told, milestone)
        return True

    async def _post(
        self, connection: Connection, job: Job, milestone: Milestone, run: RunSummary, view: RecordingView
    ) -> Receipt:
        connections = {each.name: each.spec for each in view.all(Connection)}
        revision = find_revision(pipeline_revisions(view, job.spec.pipeline_name), milestone.version or 0)
        if job.spec.task:
            deployment = Deployment.of_task(job, connections)
        elif revision and revision.spec.pipeline:
            deployment = Deployment(job, revision.spec.pipeline, connections)
        else:
            return Receipt(f"version {milestone.version} is gone", retryable=False)
        try:
            event = run_event(
                milestone, run, deployment, revision.spec if revision else None, datetime.now(UTC)
            )
        except Exception as error:
            return Receipt(f"a fault in Headrace ({type(error).__name__})", retryable=False)
        key = f"{event['run']['runId']}-{milestone.type}-{milestone.version}"
        return await self._send(
            connection, event, f"{key}-{milestone.beats}" if milestone.type == "RUNNING" else key
        )


def _is_backend(entry: Entry | None) -> bool:
    """From the entry itself, since listeners hear of it before the cache has filed it by label."""
    connection = entry.parsed if isinstance(entry, Stored) else None
    return isinstance(connection, Connection) and connection.metadata.labels.get(LABEL) == "true"
