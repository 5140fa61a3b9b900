"""Rewrites the log's messages for two kinds of table, so that they read like those of any other."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from headrace.stages.connectors.postgres.read import pgoutput
from headrace.stages.connectors.postgres.read.pgoutput import (
    DELETE,
    HEADER_BYTES,
    INSERT,
    ROWS,
    LoggedColumn,
    Row,
)

Messages = Iterator[memoryview | None]

_HEADER = b"w".ljust(HEADER_BYTES, b"\0")
_SCHEMA = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE held (number INTEGER PRIMARY KEY, row INTEGER, message BLOB);
    CREATE TABLE rows (row INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB);
    CREATE INDEX by_digest ON rows (digest);
"""


def as_roots(messages: Messages, roots: Mapping[int, int]) -> Messages:
    """Changes to these partitions as changes to their tables.

    A truncate keeps its oid, and so counts for nothing. It gives the partition a new file, which is noticed.
    """
    described: dict[int, tuple[bytes, list[LoggedColumn]]] = {}
    # The columns that each table was last said to have, and where each of its partitions has them.
    current: dict[int, list[LoggedColumn]] = {}
    orders: dict[int, list[int] | None] = {}
    for framed in messages:
        kind = _kind(framed)
        if framed is None or kind not in (pgoutput.RELATION, *ROWS):
            yield framed
            continue
        message = bytes(framed[HEADER_BYTES:])
        root = roots.get(oid := pgoutput.oid_of(message))
        if kind == pgoutput.RELATION:
            described[oid] = message, pgoutput.columns(message)
            current.pop(oid, None)
            orders.clear()
        if root is None:
            yield framed
        elif kind != pgoutput.RELATION:
            if oid not in orders:
                relation, columns = described[oid]
                if sorted(columns) != sorted(current.get(root, ())):
                    current[root] = columns
                    orders.clear()
                    yield _framed(pgoutput.with_oid(relation, root))
                orders[oid] = None if columns == current[root] else [*map(columns.index, current[root])]
            yield _framed(pgoutput.with_oid(_reordered(message, orders[oid]), root))


def _reordered(message: bytes, order: Sequence[int] | None) -> bytes:
    if order is None:
        return message
    before, after = (row and [row[at] for at in order] for row in pgoutput.rows(message))
    return pgoutput.change(message[0], 0, before, after)


def arrivals_last(
    messages: Messages,
    keys: Mapping[int, Sequence[str]],
    logged: Mapping[int, list[LoggedColumn]],
    path: Path,
) -> Messages:
    """In these tables, a row gets its key only at the commit. Until then, another row may still have it.

    `UPDATE t SET id = id + 1` would otherwise delete each row that it has just moved. `logged` has the
    columns that the reader of the messages knows by now.
    """
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, check_same_thread=False)) as store:
        store.executescript(_SCHEMA)
        held = _Held(store)
        for framed in messages:
            kind = _kind(framed)
            message = bytes(framed[HEADER_BYTES:]) if framed and kind else b""
            if kind in ROWS and (oid := pgoutput.oid_of(message)) in keys:
                places = [at for at, each in enumerate(logged[oid]) if each.name in keys[oid]]
                if passed := held.take(message, oid, places):
                    yield _framed(passed)
                continue
            if kind == pgoutput.COMMIT or _ends_rows(kind, message, keys, logged):
                yield from map(_framed, held.release())
            yield framed


def _ends_rows(
    kind: int | None, message: bytes, keys: Mapping[int, object], logged: Mapping[int, list[LoggedColumn]]
) -> bool:
    """The server checks deferred keys before it truncates or alters their table."""
    if kind == pgoutput.TRUNCATE:
        return not keys.keys().isdisjoint(pgoutput.truncated(message))
    if kind == pgoutput.RELATION and (oid := pgoutput.oid_of(message)) in keys.keys() & logged.keys():
        return logged[oid] != pgoutput.columns(message)
    return False


class _Held:
    """The rows that got their key in this transaction, with their changes since. They may be many."""

    def __init__(self, store: sqlite3.Connection) -> None:
        self._store = store
        self._is_empty = True

    def take(self, message: bytes, oid: int, keys: Sequence[int]) -> bytes | None:
        """Returns what happens to the row that had the key before the transaction."""
        before, after = pgoutput.rows(message)
        if before is None:
            if after is None or message[0] != INSERT:
                return message
            self._hold(None, oid, after, message)
            return None
        row = self._remove(oid, before)
        if after is not None and all(before[at] == after[at] for at in keys):
            if row is None:
                return message
            self._hold(row, oid, after, message)
            return None
        if after is not None:
            self._hold(None, oid, after, pgoutput.change(INSERT, oid, None, after))
        return pgoutput.change(DELETE, oid, before, None) if row is None else None

    def release(self) -> Iterator[bytes]:
        if not self._is_empty:
            living = self._store.execute(
                "SELECT message FROM held CROSS JOIN rows USING (row) ORDER BY number"
            )
            yield from (message for (message,) in living)
            self._store.execute("DELETE FROM held")
            self._store.execute("DELETE FROM rows")
            self._is_empty = True

    def _hold(self, row: int | None, oid: int, values: Row, message: bytes) -> None:
        row = self._store.execute("INSERT INTO rows VALUES (?, ?)", [row, _digest(oid, values)]).lastrowid
        self._store.execute("INSERT INTO held (row, message) VALUES (?, ?)", [row, message])
        self._is_empty = False

    def _remove(self, oid: int, values: Row) -> int | None:
        if self._is_empty:
            return None
        found = self._store.execute(
            "SELECT row FROM rows WHERE digest = ?", [_digest(oid, values)]
        ).fetchone()
        if found:
            self._store.execute("DELETE FROM rows WHERE row = ?", found)
        return found[0] if found else None


def _digest(oid: int, values: Row) -> bytes:
    return hashlib.blake2b(pgoutput.change(INSERT, oid, None, values), digest_size=16).digest()


def _kind(framed: memoryview | None) -> int | None:
    return None if framed is None or framed[0] == pgoutput.KEEPALIVE else framed[HEADER_BYTES]


def _framed(message: bytes) -> memoryview:
    return memoryview(_HEADER + message)
