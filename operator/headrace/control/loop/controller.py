"""Joins a back end, the cache, the queue and a fixed set of workers.

Watches and periodic full lists feed the cache. A change there queues the resource itself, and each one whose
last pass read it. A worker takes a key and runs one pass. Since a pass decides from the present state and not
from the event, a missed or repeated event costs only time.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import structlog

from headrace.api.checkpoint import checkpoint_name
from headrace.api.job import Job
from headrace.api.kinds import KINDS
from headrace.api.resource import Key
from headrace.control.alerts.sender import AlertSender
from headrace.control.alerts.webhook import AllowedHosts
from headrace.control.lineage.reporter import Reporter
from headrace.control.loop import metrics
from headrace.control.loop.barrier import CommitBarrier
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Entry, Stored
from headrace.control.loop.passes import Passes, Reconciler
from headrace.control.loop.queue import WorkQueue
from headrace.control.loop.writer import Writer
from headrace.control.ports import ENGINE, ConflictError, EngineObservation, Launcher, Store, StoreError
from headrace.reconcile.job.breaking import BREAKING_CHANGE

log = structlog.get_logger(__name__)
_LIST_RETRY_SECONDS = 2.0
# Each request has a time limit far below this.
_STUCK_SECONDS = 300.0
# These read many Jobs, and each commit of each asks for a pass. After a costly one they rest in proportion.
_WIDE_KINDS = ("Topology", "DataSLA", "Pool")
_CHEAP_SECONDS, _REST_FACTOR, _LONGEST_REST_SECONDS = 0.02, 8, 5.0
_LONGEST_HELD_REST_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    # Empty for all of them.
    namespaces: Sequence[str] = ()
    workers: int = 8
    # A watch can fall silent or miss a deletion. This bounds how long that goes unnoticed.
    relist_seconds: float = 60.0
    # To which alerts and lineage may be sent. Empty for all of them.
    allowed_hosts: Sequence[str] = ()


class Controller:
    def __init__(
        self, store: Store, launcher: Launcher, reconcilers: Mapping[str, Reconciler], settings: Settings
    ) -> None:
        self.queue = WorkQueue()
        self.cache = Cache(self._changed, self.queue.add)
        self.listed = asyncio.Event()
        self.writer = Writer(store, launcher, self.cache)
        self.barrier = CommitBarrier(self.queue.add)
        # Each hears of every entry that comes, changes or goes.
        self.listeners: list[Callable[[Entry], None]] = []
        self._store = store
        self._launcher = launcher
        self._kinds = set(reconcilers)
        self._settings = settings
        self.sender = AlertSender(launcher, AllowedHosts(settings.allowed_hosts), self.queue.add)
        self.reporter = Reporter(self.cache, self.listed, self.sender.send)
        self.listeners.append(self.reporter.hear)
        self._passes = Passes(self.writer, {**reconcilers, "DataSLA": self.sender.reconcile})
        self._listed_at = time.monotonic()

    async def run(self) -> None:
        """Until cancelled."""
        self._listed_at = time.monotonic()
        metrics.QUEUE_DEPTH.set_function(lambda: len(self.queue))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._store.watch(lambda body, deleted: self._hear(Stored(body), deleted)))
            tasks.create_task(self._launcher.watch(self._hear))
            tasks.create_task(self._keep_listing())
            tasks.create_task(self.sender.run())
            tasks.create_task(self.reporter.run())
            # To a reconciler, what has not been listed yet would look deleted.
            await self.listed.wait()
            tasks.create_task(self._passes.history.run())
            for _ in range(self._settings.workers):
                tasks.create_task(self._work())

    def trouble(self) -> str | None:
        """Why reconciling does not work, if it does not."""
        if (age := time.monotonic() - self._listed_at) > 3 * self._settings.relist_seconds:
            return f"no full list has succeeded for {age:.0f} s"
        if (age := self.queue.longest_pass_seconds) > _STUCK_SECONDS:
            return f"a pass has been running for {age:.0f} s"
        return None

    def reconsider(self) -> None:
        """Gives everything a pass, for when Secrets or claims are known to have changed."""
        self._passes.lookups.forget()
        for entry in self.cache.entries():
            self._changed(entry)

    async def relist(self) -> None:
        asked_at = time.monotonic()
        listed: list[Entry] = []
        scopes: Sequence[str | None] = self._settings.namespaces or [None]
        for namespace in scopes:
            listed += await self._launcher.list(namespace)
            for kind in KINDS:
                listed += map(self._as_known, map(Stored, await self._store.list(kind, namespace)))
        self.cache.correct_all(listed, asked_at)
        self._listed_at = time.monotonic()
        self.listed.set()
        metrics.LISTED_AT.set_to_current_time()
        counts = Counter(entry.key.kind for entry in listed)
        for kind in (*KINDS, ENGINE):
            metrics.RESOURCES.labels(kind).set(counts[kind])

    def _as_known(self, entry: Entry) -> Entry:
        """So that a list does not hold a second copy of everything."""
        known = self.cache.get(entry.key)
        return known if known and (known.uid, known.version) == (entry.uid, entry.version) else entry

    async def _keep_listing(self) -> None:
        while True:
            try:
                await self.relist()
            except StoreError as error:
                log.warning("could not list the resources", error=str(error))
                await asyncio.sleep(max(_LIST_RETRY_SECONDS, error.retry_after))
            else:
                await asyncio.sleep(self._settings.relist_seconds)

    def _hear(self, entry: Entry, gone: bool) -> None:
        if gone:
            self.cache.drop(entry.key, entry.uid)
        else:
            self.cache.put(entry)

    def _changed(self, entry: Entry) -> None:
        for listener in self.listeners:
            listener(entry)
        key = entry.key
        if isinstance(entry, EngineObservation):
            key = Key("Job", entry.namespace, entry.engine.job)
            # An engine's end and its last checkpoint come through different watches, in either order.
            if entry.engine.state == "Ended" and self.listed.is_set() and self.cache.get(entry.key):
                name = checkpoint_name(entry.engine.job, entry.engine.instance)
                self._passes.reread_before(key, Key("Checkpoint", entry.namespace, name))
        elif key.kind == "DataSLA" and self.cache.get(key) is None:
            self.sender.forget(key)
        if key.kind in self._kinds:
            self.queue.add(key)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            if self.barrier.holds_back(self.cache.get(key)):
                self.queue.done(key)
                continue
            with (
                structlog.contextvars.bound_contextvars(**key._asdict(), **self.writer.run_of(key)),
                metrics.PASS_SECONDS.labels(key.kind).time(),
            ):
                metrics.PASSES.labels(key.kind, await self._attempt(key)).inc()
            # A pass that writes nothing never yields, and a long queue of them would starve the rest.
            await asyncio.sleep(0)

    def _generation(self, key: Key) -> tuple[str, int | None] | None:
        entry = self.cache.get(key)
        return (entry.uid, entry.generation) if isinstance(entry, Stored) else None

    def _release(self, key: Key, wake_at: datetime | None, spent: float) -> None:
        if key.kind in _WIDE_KINDS and spent > _CHEAP_SECONDS:
            rest = min((spent - _CHEAP_SECONDS) * _REST_FACTOR, _LONGEST_REST_SECONDS)
            asyncio.get_running_loop().call_later(rest, self.queue.done, key, wake_at)
        elif self._is_breaking(key):
            rest = min(spent * _REST_FACTOR, _LONGEST_HELD_REST_SECONDS)
            asyncio.get_running_loop().call_later(rest, self.queue.done, key, wake_at)
        else:
            self.queue.done(key, wake_at)

    def _is_breaking(self, key: Key) -> bool:
        """Such a Job reads all others too, until what it would break is mended."""
        entry = self.cache.get(key)
        job = entry.parsed if isinstance(entry, Stored) else None
        return isinstance(job, Job) and any(each.reason == BREAKING_CHANGE for each in job.status.conditions)

    async def _attempt(self, key: Key) -> str:
        generation, began = self._generation(key), time.thread_time()
        try:
            wake_at = await self._passes.run(key)
        except ConflictError as error:
            log.debug("deciding again on newer facts", error=str(error))
            result = "conflict"
        except StoreError as error:
            log.warning("could not make a change", error=str(error))
            result = "error"
        except Exception:
            log.exception("could not reconcile")
            result = "error"
        else:
            self._release(key, wake_at, time.thread_time() - began)
            return "success"
        self.queue.failed(key)
        # An edit that came during the pass may be the correction, and does not wait for the back-off.
        if self._generation(key) != generation:
            self.queue.add(key)
        return result
