"""How often watermarks move and checkpoints fall.

A move costs a query for each stage that goes by time, over all that it holds, and a checkpoint stores all
of that. At a fixed rate, a state that keeps growing would take ever more of the engine's time.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

RECORDS_BETWEEN = 400_000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# A move that took long is followed by a pause so many times as long.
_PAUSE_FACTOR = 10
# Going over fewer rows again and again costs little.
LARGE_STATE = 100_000
_MOST_SLOWDOWN = 4


def rest_after(cost: float) -> float:
    """The pause that keeps work which is done over and over to a tenth of the time."""
    return cost * _PAUSE_FACTOR


class Stopwatch:
    def __init__(self) -> None:
        self._began, self._cpu = time.monotonic(), time.thread_time()

    def worked(self) -> float:
        """The seconds since it was made. Waiting for a busy CPU counts, but not a long wait for a server."""
        return min(time.monotonic() - self._began, _MOST_SLOWDOWN * (time.thread_time() - self._cpu))


class WatermarkThrottle:
    def __init__(self) -> None:
        self._next = self._rested = 0.0
        self._read = self._ended = 0

    def is_due(self, read: int, ended: int) -> bool:
        """Given the records read so far, and the number of origins that have ended."""
        if time.monotonic() < self._next and read - self._read < RECORDS_BETWEEN and ended == self._ended:
            return False
        self._read, self._ended = read, ended
        return True

    @property
    def is_resting(self) -> bool:
        """Whether the last move went over so much that stayed, that the next has to wait."""
        return time.monotonic() < self._rested

    @contextmanager
    def passing(self, held: Callable[[], int]) -> Iterator[None]:
        began, stopwatch, before = time.monotonic(), Stopwatch(), held()
        yield
        now = time.monotonic()
        self._next = now + min(max(rest_after(now - began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if (left := min(held(), before)) > LARGE_STATE:
            self._rested = max(self._rested, now + rest_after(stopwatch.worked() * left / before))
