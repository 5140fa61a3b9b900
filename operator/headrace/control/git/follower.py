"""The rounds of one GitSource: observe, decide, note the inventory, make the changes, report.

The inventory is stored before any change, so an object that a dying round creates is never forgotten. Applies
come before removals, and the first that fails ends the round, so nothing is pruned for a half-applied commit.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from headrace.api.backoff import backoff
from headrace.api.gitsource import GitSource
from headrace.api.kinds import USER_KINDS
from headrace.api.resource import GROUP, Key
from headrace.control.git.fetcher import Fetcher
from headrace.control.git.host import Host
from headrace.control.loop import metrics
from headrace.control.loop.controller import Controller
from headrace.control.loop.entries import Stored, every
from headrace.control.ports import StoreError
from headrace.gitops.changes import Apply, Change, Prune, last_changes
from headrace.gitops.decision import decide, to_recall
from headrace.gitops.observe import ObservedSource
from headrace.gitops.snapshot import Snapshot
from headrace.gitops.status import Progress, report

log = structlog.get_logger(__name__)
# Only with `deletionPolicy: Delete`, so that the deletion waits for an operator that is down.
FINALIZER = f"{GROUP}/prune"
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
# Something that undoes each revert at once must not keep the operator spinning.
_PAUSE_AFTER_REVERT = 0.5


class Follower:
    def __init__(self, stored: Stored, controller: Controller, host: Host, turn: asyncio.Lock) -> None:
        """The sources of a namespace take turns, so that no two claim one object."""
        self._stored = stored
        self._writer = controller.writer
        self._barrier = controller.barrier
        self._host = host
        self._turn = turn
        self._fetcher: Fetcher | None = None
        self._in_force: Snapshot | None = None
        # Fetches the applied commit while nothing is in force, as after a restart under a refused head.
        self._recall: Fetcher | None = None
        self._woken = asyncio.Event()
        self._is_waiting = False

    @property
    def is_idle(self) -> bool:
        fetching = self._fetcher and self._fetcher.head is None and not self._source.spec.suspend
        recalling = self._recall and self._recall.head is None
        return self._is_waiting and not self._woken.is_set() and not (fetching or recalling)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Until the GitSource is gone."""
        structlog.contextvars.bind_contextvars(**self._stored.key._asdict())
        failures = 0
        try:
            while True:
                self._woken.clear()
                is_gone = self._look_again()
                succeeded = await self._attempt(is_gone=is_gone)
                if succeeded and is_gone:
                    return
                failures = 0 if succeeded else failures + 1
                pause = backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF)
                await self._wait(self._look_again_after() if succeeded else pause)
        finally:
            for fetcher in filter(None, (self._fetcher, self._recall)):
                fetcher.close()

    @property
    def _source(self) -> GitSource:
        assert isinstance(self._stored.parsed, GitSource)
        return self._stored.parsed

    def _look_again(self) -> bool:
        """True if the GitSource is gone. What was last seen of it then stays at hand."""
        entry = self._writer.cache.get(self._stored.key)
        if not isinstance(entry, Stored) or entry.uid != self._stored.uid:
            return True
        if isinstance(entry.parsed, GitSource):
            self._stored = entry
        return "deletionTimestamp" in entry.body["metadata"]

    def _look_again_after(self) -> float | None:
        """Whether a commit breaks a Job also depends on the Jobs' statuses, which wake no follower."""
        return _LONGEST_BACKOFF if self._source.status.is_true("Stalled") else None

    async def _wait(self, seconds: float | None) -> None:
        self._is_waiting = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), seconds)
        self._is_waiting = False

    async def _attempt(self, *, is_gone: bool) -> bool:
        succeeded = False
        try:
            async with self._turn:
                succeeded = await (self._leave() if is_gone else self._round())
        except StoreError as error:
            log.warning("could not make a change", error=str(error))
        except Exception:
            log.exception("could not reconcile")
        metrics.PASSES.labels("GitSource", "success" if succeeded else "error").inc()
        return succeeded

    async def _round(self) -> bool:
        observed = self._observe()
        recalled = self._recall.head if self._recall else None
        # Checking a commit takes long enough to starve the control loop.
        decision = await asyncio.to_thread(decide, observed, self._fetching().head, self._in_force, recalled)
        if decision.in_force and decision.in_force is not self._in_force:
            self._host.admitted(decision.in_force)
        self._in_force = decision.in_force
        self._recall = self._serving(self._recall, to_recall(observed.source, decision))
        await self._set_finalizer(wanted=observed.source.spec.deletion_policy == "Delete")
        await self._writer.write_status(
            self._stored, observed.source.status.but(inventory=decision.inventory)
        )
        with self._barrier.closed_in(self._stored.key.namespace):
            progress = await self._make(decision.applies, decision.removals)
        # The status is about the spec that was decided on, whatever has been edited since.
        noted = observed.source.but(status=observed.source.status.but(inventory=decision.inventory))
        outcome = report(self._observe(noted), decision, progress, datetime.now(UTC))
        await self._writer.write_status(self._stored, outcome.status)
        for event in outcome.events:
            await self._writer.announce(self._stored, event)
        if decision.reverts and progress.made:
            await asyncio.sleep(_PAUSE_AFTER_REVERT)
        return not progress.failures

    async def _leave(self) -> bool:
        observed = self._observe()
        progress = await self._make((), last_changes(observed))
        for key, why in progress.failures.items():
            log.warning("could not let go of an object", object=f"{key.kind}/{key.name}", error=why)
        if not progress.failures:
            await self._set_finalizer(wanted=False)
        return not progress.failures

    def _fetching(self) -> Fetcher:
        self._fetcher = self._serving(self._fetcher, self._source)
        assert self._fetcher
        return self._fetcher

    def _serving(self, fetcher: Fetcher | None, source: GitSource | None) -> Fetcher | None:
        if fetcher and source and fetcher.serves(source):
            fetcher.update(source)
            return fetcher
        if fetcher:
            fetcher.close()
        return Fetcher(source, self._host, self.wake) if source else None

    def _observe(self, source: GitSource | None = None) -> ObservedSource:
        self._look_again()
        topics = (every(kind, self._stored.key.namespace) for kind in (*USER_KINDS, "Revision"))
        found = [
            each for topic in topics for each in self._writer.cache.find(topic) if isinstance(each, Stored)
        ]
        resources = [each.parsed for each in found if not isinstance(each.parsed, str)]
        return ObservedSource(
            source or self._source, {each.key: each.body for each in found}, resources, self._host.in_cluster
        )

    async def _make(self, applies: Sequence[Change], removals: Sequence[Change]) -> Progress:
        made: list[Change] = []
        failures: dict[Key, str] = {}
        for change in (*applies, *removals):
            try:
                await self._write(change)
                made.append(change)
            except StoreError as error:
                failures[change.key] = str(error)
                # What follows an apply may rely on it. One refused removal holds up no other.
                if isinstance(change, Apply):
                    break
        return Progress(made, failures)

    async def _write(self, change: Change) -> None:
        store, cache = self._writer.store, self._writer.cache
        metrics.WRITES.labels(type(change).__name__).inc()
        if isinstance(change, Apply):
            cache.put(Stored(await store.enforce(change.statement.manifest, change.statement.over)))
        elif isinstance(change, Prune):
            await store.delete(change.key, change.uid)
            cache.drop(change.key, change.uid)
        else:
            cache.put(Stored(await store.patch(change.key, change.patch)))

    async def _set_finalizer(self, *, wanted: bool) -> None:
        current = self._writer.cache.get(self._stored.key)
        if not isinstance(current, Stored) or current.uid != self._stored.uid:
            return
        metadata = current.body["metadata"]
        if (FINALIZER in metadata.get("finalizers", ())) != wanted:
            others = [each for each in metadata.get("finalizers", ()) if each != FINALIZER]
            patch = {
                "resourceVersion": metadata["resourceVersion"],
                "finalizers": others + [FINALIZER] * wanted,
            }
            await self._writer.store.patch(current.key, {"metadata": patch})
