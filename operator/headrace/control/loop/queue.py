"""A queue in which a key waits at most once, and is worked on by at most one worker."""

import asyncio
import time
from datetime import datetime

from headrace.api.backoff import backoff
from headrace.api.resource import Key

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 30.0
# Timers stand still while a machine sleeps, so a long wait looks at the clock again this often.
_LONGEST_TIMER = 30.0


class WorkQueue:
    def __init__(self) -> None:
        self._order: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._taken_at: dict[Key, float] = {}
        self._failures: dict[Key, int] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    @property
    def idle(self) -> bool:
        return not self._wanted and not self._taken_at

    @property
    def failures(self) -> dict[Key, int]:
        """For each key in back-off, how often it has failed in a row."""
        return dict(self._failures)

    @property
    def longest_pass_seconds(self) -> float:
        now = time.monotonic()
        return now - min(self._taken_at.values(), default=now)

    def add(self, key: Key) -> None:
        if key not in self._wanted and key not in self._taken_at:
            self._order.put_nowait(key)
        self._wanted.add(key)

    async def take(self) -> Key:
        key = await self._order.get()
        self._wanted.remove(key)
        self._taken_at[key] = time.monotonic()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: Key, wake_at: datetime | None = None) -> None:
        del self._taken_at[key]
        self._failures.pop(key, None)
        if key in self._wanted:
            self._order.put_nowait(key)
        elif wake_at:
            self._wake(key, wake_at.timestamp())

    def failed(self, key: Key) -> None:
        """Tries again later. A change that arrives meanwhile still gets its pass at once."""
        del self._taken_at[key]
        # The pass's own writes asked for another pass, and would turn the back-off into a spin.
        self._wanted.discard(key)
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self._wake(key, time.time() + backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF))

    def _wake(self, key: Key, at: float) -> None:
        wait = at - time.time()
        if wait <= 0:
            self.add(key)
        else:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(min(wait, _LONGEST_TIMER), self._wake, key, at)
