"""Reads Scenes, only while someone looks, and no more often than the Store can bear."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from headrace.api.kinds import KINDS
from headrace.api.resource import Key
from headrace.control.loop.entries import Stored
from headrace.control.ports import Body, RefusedError, Store
from headrace.web.authentication import Visitor
from headrace.web.snapshot import NamespaceSnapshot

_FRESH_SECONDS = 1.0
# After a slow reading it rests this many times as long, since the operator has other work.
_REST = 4
_LONGEST_REST_SECONDS = 15.0
_KEPT = 16


@dataclass
class _Latest:
    snapshot: NamespaceSnapshot | None = None
    good_until: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SnapshotCache:
    def __init__(self) -> None:
        # By visitor and namespace, with the most recently used last.
        self._latest: dict[tuple[str, str], _Latest] = {}

    async def of(self, visitor: Visitor, namespace: str) -> NamespaceSnapshot:
        key = visitor.id, namespace
        latest = self._latest.get(key) or _Latest()
        async with latest.lock:
            if latest.snapshot is None or time.monotonic() >= latest.good_until:
                began = time.monotonic()
                latest.snapshot = await read_snapshot(visitor.store, namespace, latest.snapshot)
                rest = min(_REST * (time.monotonic() - began), _LONGEST_REST_SECONDS)
                latest.good_until = time.monotonic() + max(_FRESH_SECONDS, rest)
        # Only now, so that a visitor who was turned away displaces nobody.
        self._latest.pop(key, None)
        self._latest[key] = latest
        if len(self._latest) > _KEPT:
            del self._latest[next(iter(self._latest))]
        return latest.snapshot


async def read_snapshot(
    store: Store, namespace: str, earlier: NamespaceSnapshot | None = None
) -> NamespaceSnapshot:
    known = earlier.stored if earlier else {}
    stored: dict[Key, Stored] = {}
    hidden = []
    for kind in KINDS:
        try:
            bodies = await store.list(kind, namespace)
        except RefusedError:
            hidden.append(kind)
            continue
        for new in map(Stored, map(_without_offsets, bodies)):
            old = known.get(new.key)
            stored[new.key] = old if old and (old.uid, old.version) == (new.uid, new.version) else new
    if len(hidden) == len(KINDS):
        raise RefusedError(f"you may list none of Headrace's resources in the namespace '{namespace}'")
    snapshot = NamespaceSnapshot(namespace, datetime.now(UTC), stored, hidden)
    if earlier and earlier.shape == snapshot.shape:
        snapshot.structures = earlier.structures
    return snapshot


def _without_offsets(body: Body) -> Body:
    """They are most of a Checkpoint's size, and no view shows them."""
    for name in ("payload", "packed") if body["kind"] == "Checkpoint" else ():
        body["spec"].get("state", {}).pop(name, None)
    return body
