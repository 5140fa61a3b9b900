"""The Store on a state folder."""

import asyncio
from collections.abc import Callable, Container, Sequence

from headrace.api.kinds import KINDS
from headrace.api.resource import Key
from headrace.backends.embedded import writes
from headrace.backends.embedded.database import HISTORY, Database
from headrace.control.ports import Body, NotFoundError, key_of
from headrace.reconcile.outcome import Event

# SQLite cannot tell one process of another's writes.
POLL_SECONDS = 0.05


async def follow(database: Database, kinds: Container[str], notify: Callable[[Body, bool], None]) -> None:
    seen = 0
    while True:
        for version, body, deleted in database.changes_since(seen):
            seen = version
            if body["kind"] in kinds:
                notify(body, deleted)
        await asyncio.sleep(POLL_SECONDS)


class SqliteStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def list(self, kind: str, namespace: str | None = None) -> Sequence[Body]:
        return self._database.all(kind, namespace)

    async def watch(self, notify: Callable[[Body, bool], None]) -> None:
        await follow(self._database, KINDS, notify)

    async def get(self, key: Key) -> Body | None:
        return self._database.get(key)

    async def create(self, body: Body) -> Body:
        key = key_of(body)

        def created(current: Body | None) -> Body:
            # There is no garbage collector to find it later.
            for owner in body["metadata"].get("ownerReferences", ()) if key.kind == HISTORY else ():
                found = self._database.get(Key(owner["kind"], key.namespace, owner["name"]))
                if found is None or found["metadata"]["uid"] != owner["uid"]:
                    raise NotFoundError(f"the {owner['kind']} '{owner['name']}' was deleted")
            return writes.created(current, body)

        return self._database.update(key, created)

    async def apply(self, body: Body) -> Body:
        return self._database.update(key_of(body), lambda current: writes.applied(current, body))

    async def enforce(self, manifest: Body, merged: Callable[[Body], Body]) -> Body:
        return self._database.update(
            key_of(manifest), lambda current: writes.applied(current, merged(current or {}))
        )

    async def replace(self, body: Body) -> Body:
        return self._database.update(key_of(body), lambda current: writes.replaced(current, body))

    async def patch(self, key: Key, patch: Body) -> Body:
        return self._database.update(key, lambda current: writes.patched(key, current, patch))

    async def write_status(self, key: Key, uid: str, status: Body) -> Body:
        return self._database.update(key, lambda current: writes.with_status(key, current, uid, status))

    async def delete(self, key: Key, uid: str) -> None:
        self._database.delete(key, uid)

    async def record(self, about: Body, event: Event) -> None:
        """The loop logs each Event, and `up` keeps no other copy."""
