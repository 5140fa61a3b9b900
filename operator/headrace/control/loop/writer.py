"""Carries out what a pass decided.

Each answer goes into the cache before the next step, so no pass decides on less than the loop
itself has written, however far the watch lags.
"""

import time
from dataclasses import dataclass
from typing import assert_never

import structlog

from headrace.api.checkpoint import Checkpoint, checkpoint_name
from headrace.api.resource import Key, Status
from headrace.control.loop import metrics
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Stored
from headrace.control.ports import ENGINE, ConflictError, Launcher, Store, StoreError
from headrace.reconcile.outcome import (
    Annotate,
    Change,
    Create,
    Delete,
    Event,
    RemoveEngine,
    Replace,
    StartEngine,
    StopEngine,
)

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class Writer:
    store: Store
    launcher: Launcher
    cache: Cache

    async def make(self, change: Change, namespace: str) -> None:
        metrics.WRITES.labels(type(change).__name__).inc()
        match change:
            case Create() | Replace():
                await self._write(change)
            case Annotate(resource, annotations):
                patch = {"metadata": {"annotations": dict(annotations)}}
                self.cache.put(Stored(await self.store.patch(resource.key, patch)))
            case Delete(resource):
                await self.store.delete(resource.key, resource.metadata.uid or "")
                self.cache.drop(resource.key, resource.metadata.uid or "")
            case StartEngine():
                self.cache.put(await self.launcher.start(change))
            case StopEngine(engine, grace_seconds):
                await self._stop(Key(ENGINE, namespace, engine.name), grace_seconds)
            case RemoveEngine(engine):
                await self.launcher.remove(key := Key(ENGINE, namespace, engine.name))
                self._forget(key)
            case _:
                assert_never(change)

    async def write_status(self, stored: Stored, status: Status) -> None:
        """Writes it only if it differs."""
        known = getattr(stored.parsed, "status", None)
        if status == known:
            return
        wanted = status.dump()
        if (known and wanted == known.dump()) or wanted == stored.body.get("status"):
            return
        metrics.WRITES.labels("Status").inc()
        try:
            self.cache.put(Stored(await self.store.write_status(stored.key, stored.uid, wanted)))
        except ConflictError:
            await self.refresh(stored.key)
            raise

    async def announce(self, stored: Stored, event: Event) -> None:
        # The pass may have begun a new run.
        run = self.run_of(stored.key)
        (log.warning if event.warning else log.info)(event.message, reason=event.reason, **run)
        metrics.WRITES.labels("Event").inc()
        try:
            await self.store.record(stored.body, event)
        except StoreError as error:
            log.warning("could not record an Event", error=str(error))

    def run_of(self, key: Key) -> dict[str, str]:
        """For log lines: the current or latest run, if this is a Job that has had one."""
        if key.kind == "Job":
            first = self.cache.get(Key("Checkpoint", key.namespace, checkpoint_name(key.name, 0)))
            if isinstance(first, Stored) and isinstance(first.parsed, Checkpoint):
                return {"run": first.parsed.spec.run.id}
        return {}

    async def refresh(self, key: Key) -> None:
        asked_at = time.monotonic()
        body = await self.store.get(key)
        self.cache.correct(key, Stored(body) if body else None, asked_at)

    async def _write(self, change: Create | Replace) -> None:
        write = self.store.create if isinstance(change, Create) else self.store.replace
        try:
            self.cache.put(Stored(await write(change.resource.dump())))
        except ConflictError:
            await self.refresh(change.resource.key)
            raise

    async def _stop(self, key: Key, grace_seconds: int | None) -> None:
        if observation := await self.launcher.stop(key, grace_seconds):
            self.cache.put(observation)
        else:
            self._forget(key)

    def _forget(self, key: Key) -> None:
        if known := self.cache.get(key):
            self.cache.drop(key, known.uid)
