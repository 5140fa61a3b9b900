"""Gives each GitSource a follower, and wakes it when a spec in its namespace changes."""

import asyncio
from collections import defaultdict

import structlog

from headrace.api.gitsource import GitSource
from headrace.api.kinds import USER_KINDS
from headrace.api.model import Json
from headrace.api.resource import Key
from headrace.control.git.follower import FINALIZER, Follower
from headrace.control.git.host import Host
from headrace.control.loop.controller import Controller
from headrace.control.loop.entries import Entry, Stored

log = structlog.get_logger(__name__)


class GitSources:
    def __init__(self, controller: Controller, host: Host) -> None:
        self._controller = controller
        self._host = host
        # By namespace and UID.
        self._followers: dict[str, dict[str, Follower]] = defaultdict(dict)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._arrivals: asyncio.Queue[Key] = asyncio.Queue()
        self._last_seen: dict[Key, list[Json]] = {}
        controller.listeners.append(self._hear)

    @property
    def idle(self) -> bool:
        followers = (each for namespace in self._followers.values() for each in namespace.values())
        return self._arrivals.empty() and all(each.is_idle for each in followers)

    async def run(self) -> None:
        """Until cancelled."""
        # What has not been listed yet would look deleted.
        await self._controller.listed.wait()
        async with asyncio.TaskGroup() as tasks:
            while True:
                stored = self._controller.cache.get(await self._arrivals.get())
                if isinstance(stored, Stored) and self._needs_follower(stored):
                    namespace = stored.key.namespace
                    follower = Follower(stored, self._controller, self._host, self._turns[namespace])
                    self._followers[namespace][stored.uid] = follower
                    tasks.create_task(self._follow(follower, stored))

    def _needs_follower(self, stored: Stored) -> bool:
        if not isinstance(stored.parsed, GitSource):
            log.warning("cannot read a GitSource", **stored.key._asdict(), error=stored.parsed)
            return False
        metadata = stored.body["metadata"]
        is_done_with = "deletionTimestamp" in metadata and FINALIZER not in metadata.get("finalizers", ())
        return not is_done_with and stored.uid not in self._followers[stored.key.namespace]

    async def _follow(self, follower: Follower, stored: Stored) -> None:
        await follower.run()
        del self._followers[stored.key.namespace][stored.uid]

    def _hear(self, entry: Entry) -> None:
        key = entry.key
        if key.kind not in USER_KINDS:
            return
        before = self._last_seen.pop(key, None)
        if isinstance(stored := self._controller.cache.get(key), Stored):
            self._last_seen[key] = _essentials(stored)
        if self._last_seen.get(key) != before:
            if key.kind == "GitSource":
                self._arrivals.put_nowait(key)
            for follower in self._followers.get(key.namespace, {}).values():
                follower.wake()


def _essentials(stored: Stored) -> list[Json]:
    """All that a decision depends on. The status of a Job, which changes all the time, is not among it."""
    fields = ("uid", "generation", "labels", "annotations", "deletionTimestamp")
    body = stored.body
    return [*map(body["metadata"].get, fields), body.get("status", {}).get("inventory")]
