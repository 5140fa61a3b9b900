"""Keeps Jobs from acting on a commit that is only half written.

A Job would otherwise start a new version with its old parameters, or one from which the commit pins it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headrace.api.job import Job
from headrace.api.resource import Key
from headrace.control.loop.entries import Entry, Stored
from headrace.reconcile.stops import is_held


class CommitBarrier:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._waiting: dict[str, set[Key]] = {}

    @contextmanager
    def closed_in(self, namespace: str) -> Iterator[None]:
        """For one writer in a namespace at a time."""
        self._waiting[namespace] = set()
        try:
            yield
        finally:
            for key in sorted(self._waiting.pop(namespace)):
                self._wake(key)

    def holds_back(self, entry: Entry | None) -> bool:
        """Whether the pass over this entry is to wait. A hold never does, since it is the emergency brake."""
        if not isinstance(entry, Stored) or entry.key.namespace not in self._waiting:
            return False
        if not isinstance(entry.parsed, Job) or is_held(entry.parsed):
            return False
        self._waiting[entry.key.namespace].add(entry.key)
        return True
