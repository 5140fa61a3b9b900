"""Everything that the loop knows, in memory, and which pass has read what.

News arrives in any order from three sides: the watch, the answers to our own writes, and full lists.
Versions keep an entry from going back in time, and remembered UIDs keep a deleted one from returning.
"""

import time
from collections.abc import Callable, Iterable

from headrace.api.resource import Key
from headrace.control.loop.entries import Entry, Topic, topics_of

_REMEMBER_DELETIONS_SECONDS = 900


class _Index:
    """Many keys to many topics."""

    def __init__(self) -> None:
        self._keys: dict[Topic, set[Key]] = {}
        self._topics: dict[Key, set[Topic]] = {}

    def keys(self, topic: Topic) -> Iterable[Key]:
        return self._keys.get(topic, ())

    def file(self, key: Key, topics: set[Topic]) -> set[Topic]:
        """Returns the topics that the key had before."""
        before = self._topics.pop(key, set())
        for topic in before - topics:
            self._keys[topic].remove(key)
            if not self._keys[topic]:
                del self._keys[topic]
        for topic in topics - before:
            self._keys.setdefault(topic, set()).add(key)
        if topics:
            self._topics[key] = topics
        return before


class Cache:
    def __init__(self, changed: Callable[[Entry], None], wake: Callable[[Key], None]) -> None:
        """`changed` hears of each entry that comes, changes or goes; `wake`, of each pass that read it."""
        self._changed = changed
        self._wake = wake
        self._entries: dict[Key, Entry] = {}
        self._heard_at: dict[Key, float] = {}
        self._deleted_at: dict[str, float] = {}
        self._contents = _Index()
        self._readers = _Index()

    def get(self, key: Key) -> Entry | None:
        return self._entries.get(key)

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def find(self, topic: Topic) -> list[Entry]:
        return [self._entries[key] for key in sorted(self._contents.keys(topic))]

    def subscribe(self, reader: Key, topics: set[Topic]) -> None:
        self._readers.file(reader, topics)

    def put(self, entry: Entry) -> None:
        known = self._entries.get(entry.key)
        if entry.uid not in self._deleted_at and (known is None or known.version < entry.version):
            self._set(entry)

    def drop(self, key: Key, uid: str) -> None:
        self._deleted_at[uid] = time.monotonic()
        if (known := self._entries.get(key)) and known.uid == uid:
            del self._entries[key], self._heard_at[key]
            self._announce(known, set())

    def correct(self, key: Key, truth: Entry | None, asked_at: float) -> None:
        """Takes the answer of a get or list. It overrules all that was heard before it was asked for.

        That holds even for a lower version, which is what a restored etcd gives.
        """
        known = self._entries.get(key)
        overrules = self._heard_at.get(key, 0) < asked_at
        if truth is None:
            if known and overrules:
                self.drop(key, known.uid)
            return
        if self._deleted_at.get(truth.uid, asked_at) < asked_at:
            del self._deleted_at[truth.uid]
        if known and overrules and known.version > truth.version:
            self._set(truth)
        else:
            self.put(truth)

    def correct_all(self, listed: Iterable[Entry], asked_at: float) -> None:
        truths = {entry.key: entry for entry in listed}
        for key in [*truths, *(self._entries.keys() - truths.keys())]:
            self.correct(key, truths.get(key), asked_at)
        horizon = asked_at - _REMEMBER_DELETIONS_SECONDS
        self._deleted_at = {uid: at for uid, at in self._deleted_at.items() if at > horizon}

    def _set(self, entry: Entry) -> None:
        self._entries[entry.key] = entry
        self._heard_at[entry.key] = time.monotonic()
        self._announce(entry, topics_of(entry))

    def _announce(self, entry: Entry, topics: set[Topic]) -> None:
        self._changed(entry)
        for topic in topics | self._contents.file(entry.key, topics):
            for reader in self._readers.keys(topic):
                self._wake(reader)
