"""Spaces out the requests of all stages that share a Connection. They run on different threads."""

import asyncio
import threading
import time


class Throttle:
    def __init__(self, per_second: float | None = None) -> None:
        self._interval = 1 / per_second if per_second else 0.0
        self._lock = threading.Lock()
        self._next_turn = self._paused_until = 0.0
        # How many requests the service has answered for good. Only a change of it means anything.
        self.served = 0

    def pause(self, seconds: float) -> None:
        """Holds back every request, also those that already have a turn."""
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def turn(self) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                turn = max(now, self._next_turn, self._paused_until)
                self._next_turn = turn + self._interval
            if turn > now:
                await asyncio.sleep(turn - now)
            if self._paused_until <= turn:
                return
