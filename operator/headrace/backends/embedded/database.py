"""The state folder's SQLite file, which `up`, its engines and other commands use at the same time.

Each write takes the next number of one sequence as its resourceVersion, and a deletion leaves its
row behind, so "what changed since n" is one query.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.api.resource import Key
from headrace.control.ports import Body, StoreError

FORMAT_VERSION = 1
FILE_NAME = "state.db"
HISTORY = "RunHistory"
_BUSY_SECONDS = 20
_SCHEMA = (
    """CREATE TABLE objects (
        kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
        version INTEGER NOT NULL UNIQUE, deleted INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (kind, namespace, name))""",
    "CREATE INDEX deletions ON objects (version) WHERE deleted",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# A watcher that lags by more writes than this finds a deletion at its next full list.
_KEEP_DELETIONS = 10_000


class Database:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._lock = threading.RLock()
        with self._guarded():
            state_dir.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            if self._format() != FORMAT_VERSION:
                self._initialise()
            # A checkpoint must be on disk before the output that it covers is published.
            self._db.execute("PRAGMA synchronous = FULL")

    def close(self) -> None:
        self._db.close()

    def get(self, key: Key) -> Body | None:
        rows = self._query(
            "SELECT body FROM objects WHERE (kind, namespace, name) = (?, ?, ?) AND NOT deleted", key
        )
        return json.loads(rows[0][0]) if rows else None

    def all(self, kind: str, namespace: str | None = None) -> list[Body]:
        rows = self._query(
            "SELECT body FROM objects WHERE kind = ? AND namespace = coalesce(?, namespace) AND NOT deleted"
            " ORDER BY namespace, name",
            (kind, namespace),
        )
        return [json.loads(body) for (body,) in rows]

    def changes_since(self, version: int) -> list[tuple[int, Body, bool]]:
        """The version, the body, and whether it was deleted, oldest first."""
        rows = self._query(
            "SELECT version, body, deleted FROM objects WHERE version > ? ORDER BY 1", (version,)
        )
        return [(number, json.loads(body), bool(deleted)) for number, body, deleted in rows]

    def update(self, key: Key, change: Callable[[Body | None], Body]) -> Body:
        """Stores `change(current)` in one transaction, unless it is the same."""
        with self._transaction():
            current = self.get(key)
            body = change(current)
            if body == current:
                return body
            # A Checkpoint can be as large as a Job's state.
            del current
            return self._write(key, body, deleted=False)

    def delete(self, key: Key, uid: str | None = None) -> None:
        with self._transaction():
            if (current := self.get(key)) and uid in (None, current["metadata"]["uid"]):
                version = int(self._write(key, current, deleted=True)["metadata"]["resourceVersion"])
                self._query("DELETE FROM objects WHERE deleted AND version < ?", (version - _KEEP_DELETIONS,))
                if key.kind == "Job":
                    # As a cluster's garbage collector does. Nobody watches these, so no row stays behind.
                    self._query(
                        "DELETE FROM objects WHERE (kind, namespace) = (?, ?)"
                        " AND json_extract(body, '$.metadata.ownerReferences[0].uid') = ?",
                        (HISTORY, key.namespace, current["metadata"]["uid"]),
                    )

    def _write(self, key: Key, body: Body, *, deleted: bool) -> Body:
        [(version,)] = self._query("SELECT coalesce(max(version), 0) + 1 FROM objects")
        text = json.dumps({**body, "metadata": {**body["metadata"], "resourceVersion": str(version)}})
        self._query(
            "INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?)", (*key, version, deleted, text)
        )
        return dict(json.loads(text))

    def _format(self) -> int:
        found = int(self._query("PRAGMA user_version")[0][0])
        if found > FORMAT_VERSION:
            raise StoreError(
                f"{self._path}: written by a newer Headrace (format {found}; this one reads {FORMAT_VERSION})"
            )
        return found

    def _initialise(self) -> None:
        self._query("PRAGMA journal_mode = WAL")
        with self._transaction():
            # Another process may have been quicker.
            if self._format() == 0:
                for statement in _SCHEMA:
                    self._query(statement)

    def _query(self, sql: str, values: tuple[object, ...] = ()) -> list[Any]:
        with self._guarded():
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._path}: {getattr(error, 'strerror', None) or error}") from None
