"""The View that one pass gets: it answers from memory, and notes each question."""

import time
from dataclasses import replace
from datetime import datetime

from headrace.api.resource import Key, Resource
from headrace.control.loop import entries
from headrace.control.loop.cache import Cache
from headrace.control.loop.entries import Stored, Topic
from headrace.control.ports import ENGINE, EngineObservation, Launcher
from headrace.reconcile.view import Engine, R

_SECRET = "Secret"
_SECRET_VERSION = "SecretVersion"
_CLAIM = "PersistentVolumeClaim"
# Long enough that a thousand Jobs on one Secret share a few requests.
_TRUST_SECONDS = 2.0

# A Secret's keys or its one version, no keys for a claim, or None for what does not exist.
Found = frozenset[str] | None


class Lookups:
    """Secrets and claims, which the operator may get but neither list nor watch."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._recent: dict[Key, Found] = {}
        self._since = time.monotonic()

    def forget(self) -> None:
        self._recent, self._since = {}, time.monotonic()

    async def fetch(self, key: Key) -> Found:
        if time.monotonic() - self._since > _TRUST_SECONDS:
            self.forget()
        if key in self._recent:
            return self._recent[key]
        if key.kind == _SECRET:
            found = await self._launcher.secret_keys(key.namespace, key.name)
        elif key.kind == _SECRET_VERSION:
            version = await self._launcher.secret_version(key.namespace, key.name)
            found = frozenset([version]) if version else None
        else:
            found = frozenset() if await self._launcher.has_claim(key.namespace, key.name) else None
        if found is not None:
            self._recent[key] = found
        return found


class RecordingView:
    def __init__(self, cache: Cache, namespace: str, found: dict[Key, Found], now: datetime) -> None:
        self._cache = cache
        self._namespace = namespace
        self._found = found
        self._now = now
        self.topics: set[Topic] = set()
        # A reconciler cannot wait. It is told that these are missing, and is asked again once they are known.
        self.unanswered: set[Key] = set()
        # The moments at which an answer will change by the clock alone.
        self.expiries: list[datetime] = []

    def get(self, kind: type[R], name: str) -> R | None:
        return next(iter(self._read(kind, entries.named(Key(kind.__name__, self._namespace, name)))), None)

    def peek(self, kind: type[R], name: str) -> R | None:
        entry = self._cache.get(Key(kind.__name__, self._namespace, name))
        return entry.parsed if isinstance(entry, Stored) and isinstance(entry.parsed, kind) else None

    def all(self, kind: type[R]) -> list[R]:
        return self._read(kind, entries.every(kind.__name__, self._namespace))

    def labelled(self, kind: type[R], label: str, value: str) -> list[R]:
        return self._read(kind, entries.labelled(kind.__name__, self._namespace, label, value))

    def referring(self, kind: type[R], to: type[Resource], name: str) -> list[R]:
        return self._read(kind, entries.referring(kind.__name__, Key(to.__name__, self._namespace, name)))

    def engines(self, job: str) -> list[Engine]:
        topic = entries.referring(ENGINE, Key("Job", self._namespace, job))
        self.topics.add(topic)
        return [
            self._as_of_now(each) for each in self._cache.find(topic) if isinstance(each, EngineObservation)
        ]

    def secret_keys(self, name: str) -> frozenset[str] | None:
        return self._look_up(Key(_SECRET, self._namespace, name))

    def secret_version(self, name: str) -> str | None:
        return min(self._look_up(Key(_SECRET_VERSION, self._namespace, name)) or (), default=None)

    def has_claim(self, name: str) -> bool:
        return self._look_up(Key(_CLAIM, self._namespace, name)) is not None

    def _read(self, kind: type[R], topic: Topic) -> list[R]:
        self.topics.add(topic)
        found = (each.parsed for each in self._cache.find(topic) if isinstance(each, Stored))
        return [each for each in found if isinstance(each, kind)]

    def _look_up(self, key: Key) -> Found:
        if key not in self._found:
            self.unanswered.add(key)
        return self._found.get(key)

    def _as_of_now(self, observation: EngineObservation) -> Engine:
        if observation.lost_at is None:
            return observation.engine
        if observation.lost_at <= self._now:
            return replace(observation.engine, state="Lost")
        self.expiries.append(observation.lost_at)
        return observation.engine
