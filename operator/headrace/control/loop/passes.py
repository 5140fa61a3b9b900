"""One pass over one resource: observe, decide, apply. Whatever goes wrong stays with that resource.

A reconciler cannot wait, but Secrets and claims are not in the cache. So the pass decides, fetches what the
reconciler asked about in vain, and decides again. Only the last decision is applied.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any

from pydantic import ValidationError

from headrace.api.checkpoint import Checkpoint, checkpoint_name
from headrace.api.resource import Key, Resource, Status
from headrace.control.history import HistoryWriter
from headrace.control.loop.entries import Stored
from headrace.control.loop.view import Found, Lookups, RecordingView
from headrace.control.loop.writer import Writer
from headrace.control.ports import RefusedError, StoreError
from headrace.reconcile.conditions import Stalled, Verdict, Waiting, conclude
from headrace.reconcile.outcome import Change, Event, Outcome, RemoveEngine, StopEngine
from headrace.reconcile.view import Engine, View

Reconciler = Callable[[Any, View, datetime], Outcome]


def retire(engines: Sequence[Engine]) -> list[Change]:
    """What becomes of the engines of a Job that is gone."""
    over = [each for each in engines if each.state in ("Ended", "Lost")]
    running = [each for each in engines if each not in over and each.stopping_since is None]
    return [*map(RemoveEngine, over), *map(StopEngine, running)]


class Passes:
    def __init__(self, writer: Writer, reconcilers: Mapping[str, Reconciler]) -> None:
        self.lookups = Lookups(writer.launcher)
        self.history = HistoryWriter(writer.store, writer.cache)
        self._writer = writer
        self._cache = writer.cache
        self._reconcilers = reconcilers
        self._outdated: dict[Key, set[Key]] = {}

    def reread_before(self, key: Key, outdated: Key) -> None:
        """The next decision on `key` waits until `outdated` has been read from the store."""
        self._outdated.setdefault(key, set()).add(outdated)

    async def run(self, key: Key) -> datetime | None:
        """Returns when to run again even if nothing changes."""
        try:
            return await self._run(key)
        except RefusedError as error:
            await self._explain(key, Waiting("ChangeRefused", str(error)))
            raise
        except StoreError:
            raise
        except Exception as error:
            message = f"a fault in Headrace ({type(error).__name__}); the operator's log has the details"
            await self._explain(key, Stalled("InternalError", message))
            raise

    async def _run(self, key: Key) -> datetime | None:
        found: dict[Key, Found] = {}
        while True:
            while self._outdated.get(key):
                await self._reread(key)
            now = datetime.now(UTC)
            view = RecordingView(self._cache, key.namespace, found, now)
            stored = self._stored(key)
            try:
                outcome = self._decide(key, stored, view, now)
            finally:
                self._cache.subscribe(key, view.topics)
            if not view.unanswered:
                break
            for unknown in view.unanswered:
                found[unknown] = await self.lookups.fetch(unknown)
        await self._apply(key, stored, outcome)
        return min(filter(None, [outcome.wake_at, *view.expiries]), default=None)

    async def _reread(self, key: Key) -> None:
        outdated = self._outdated.pop(key)
        try:
            for each in outdated:
                await self._writer.refresh(each)
        except StoreError:
            self._outdated.setdefault(key, set()).update(outdated)
            raise

    def _stored(self, key: Key) -> Stored | None:
        entry = self._cache.get(key)
        if isinstance(entry, Stored) and not entry.is_being_deleted:
            return entry
        return None

    def _decide(self, key: Key, stored: Stored | None, view: View, now: datetime) -> Outcome:
        if stored is None:
            return Outcome(Status(), retire(view.engines(key.name)) if key.kind == "Job" else ())
        if isinstance(stored.parsed, str):
            return Outcome(_status_with(stored, Stalled("Invalid", stored.parsed)))
        return self._reconcilers[key.kind](stored.parsed, view, now)

    async def _apply(self, key: Key, stored: Stored | None, outcome: Outcome) -> None:
        if outcome.history:
            await self.history.tell(outcome.history)
        for change in outcome.changes:
            await self._writer.make(change, key.namespace)
        if stored:
            await self._writer.write_status(stored, outcome.status)
            for event in outcome.events:
                await self._writer.announce(stored, event)
        elif key.kind == "Job" and not outcome.changes:
            await self._tell_what_is_left(key)

    async def _tell_what_is_left(self, job: Key) -> None:
        """A deleted Job can have no Events, so they go to the Checkpoint that outlives it."""
        for instance in count():
            stored = self._stored(Key("Checkpoint", job.namespace, checkpoint_name(job.name, instance)))
            if stored is None or not isinstance(stored.parsed, Checkpoint):
                return
            for text in stored.parsed.spec.state.left_behind:
                event = Event("LeftBehind", f"the Job '{job.name}' is deleted, but {text}", warning=True)
                await self._writer.announce(stored, event)

    async def _explain(self, key: Key, verdict: Verdict) -> None:
        # The failure that led here is the one to report, not a second one.
        with suppress(StoreError):
            if stored := self._stored(key):
                await self._writer.write_status(stored, _status_with(stored, verdict))


class _AnyStatus(Status, extra="allow"):
    """The status of any kind, with the kind's own fields passed through."""


def _status_with(stored: Stored, verdict: Verdict) -> Status:
    try:
        status = _AnyStatus.model_validate(stored.body.get("status", {}))
    except ValidationError:
        status = _AnyStatus()
    return conclude(Resource.model_validate(stored.body), status, verdict, datetime.now(UTC))
