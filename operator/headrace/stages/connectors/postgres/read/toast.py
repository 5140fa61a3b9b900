"""Asks the source for the TOAST values that the log left out of an update, as they were unchanged.

The source has only its present rows. For a replica those will do, where the row is still as the update left
it. Any other destination records each change, so it gets a value only if the log proves that nothing has
changed the value since. For that proof `Lookahead` reads the log ahead of the change that is being delivered.
A slot has one reader and cannot go back, so what is read ahead waits on the scratch disk for its turn.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import psycopg

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.quoting import listed, literal, quote
from headrace.stages.connectors.postgres.read import pgoutput
from headrace.stages.connectors.postgres.read.pgoutput import UNCHANGED, LoggedColumn, Transaction
from headrace.stages.connectors.postgres.read.progress import Snapshot
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.slots import LogEnd, lsn_text

# In place of the value of a column that the table no longer has.
DROPPED = object()

_IS_RUNNING = "SELECT true FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = %s"

_SCHEMA = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE messages (number INTEGER PRIMARY KEY, message BLOB);
    CREATE TABLE changes (row TEXT, number INTEGER, lsn INTEGER, xid INTEGER, kept TEXT, new_key TEXT,
                          PRIMARY KEY (row, number)) WITHOUT ROWID;
"""
_NEXT = "SELECT number, lsn, xid, kept, new_key FROM changes WHERE row = ? AND number > ? ORDER BY number"


class LatestValues:
    """For replicas. A row that is not found has changed again, and that change is further on in the log."""

    def __init__(self, reader: Reader, transaction: Callable[[], Transaction]) -> None:
        self._reader = reader
        self._transaction = transaction
        self._visible: int | None = None
        self._dropped: dict[int, set[str]] = {}

    def find(
        self, relation: Relation, keys: Sequence[str], known: Mapping[str, object], columns: Collection[str]
    ) -> dict[str, object]:
        """Those columns of the row that has the `known` values, its keys among them."""
        if (xid := self._transaction().xid) != self._visible:
            _await_commit(self._reader, xid)
            self._visible = xid
        dropped = self._dropped.setdefault(relation.oid, set())

        def select() -> dict[str, object]:
            like = {name: value for name, value in known.items() if name not in dropped}
            wanted = [name for name in columns if name not in dropped]
            found = _select(self._reader.session, relation, keys, like, wanted)
            return found | dict.fromkeys(dropped, DROPPED)

        try:
            return select()
        except psycopg.errors.UndefinedTable:
            return {}
        except psycopg.errors.UndefinedColumn:
            dropped |= {*known, *columns} - {*self._reader.catalog.describe(relation).columns, *keys}
            return select()

    def rest(self) -> None:
        self._dropped.clear()

    def close(self) -> None:
        pass


class PastValues:
    """Reads a row in a snapshot, and the log up to that snapshot for what has happened to the row since."""

    def __init__(
        self,
        reader: Reader,
        transaction: Callable[[], Transaction],
        ahead: Lookahead,
        connect: Callable[[], Session],
    ) -> None:
        self._reader = reader
        self._transaction = transaction
        self._ahead = ahead
        self._connect = connect
        self._session: Session | None = None
        self._snapshot: Snapshot | None = None

    def find(
        self, relation: Relation, keys: Sequence[str], known: Mapping[str, object], columns: Collection[str]
    ) -> dict[str, object]:
        """Those of the columns whose value is still the one that the update left."""
        session = self._session = self._session or self._connect()
        if not (self._snapshot and self._snapshot.includes(*self._transaction())):
            self.rest()
            self._snapshot = self._begin(session)
        key, intact = self._ahead.follow(
            relation.oid, [known[name] for name in keys], columns, self._snapshot
        )
        if not intact:
            return {}
        try:
            return _select(session, relation, keys, dict(zip(keys, key, strict=True)), intact)
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
            return {}
        finally:
            # That gives up the lock on the table, for which DDL would wait, and writers behind it.
            session.run("ROLLBACK TO unlocked")

    def rest(self) -> None:
        """A snapshot holds up vacuum, so none is kept while the engine is busy with a batch."""
        if self._session and self._snapshot:
            self._session.run("ROLLBACK")
        self._snapshot = None

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._ahead.close()

    def _begin(self, session: Session) -> Snapshot:
        _await_commit(self._reader, self._transaction().xid)
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SAVEPOINT unlocked")
        taken, end = session.value("SELECT pg_current_snapshot()::text"), LogEnd.now(session)
        self._ahead.read_to(min(end.flushed(session), end.lsn))
        return Snapshot(taken, lsn_text(end.lsn))


def _await_commit(reader: Reader, xid: int) -> None:
    """The log has a commit before queries see it: for long, if it waits for a synchronous standby."""
    while reader.session.value(_IS_RUNNING, str(xid)):
        if reader.context.stopping.wait(0.01):
            raise StageError("stopped while a commit was not visible", reason="Stopped", retryable=True)


def _select(
    session: Session,
    relation: Relation,
    keys: Sequence[str],
    like: Mapping[str, object],
    wanted: Sequence[str],
) -> dict[str, object]:
    tests = " AND ".join(_test(name, value, is_key=name in keys) for name, value in like.items())
    only = "" if relation.kind == "p" else "ONLY "
    result = session.raw(f"SELECT {listed(wanted)} FROM {only}{relation.quoted} WHERE {tests}")
    values = {name: result.get_value(0, at) for at, name in enumerate(wanted)} if result.ntuples else {}
    # The log leaves out no NULL, so one is the value of a later time.
    return {name: value for name, value in values.items() if value is not None}


def _test(name: str, value: object, *, is_key: bool) -> str:
    if not isinstance(value, bytes):
        return f"num_nulls({quote(name)}) = 1"
    # Not every type has an equality, but a key's has, and its index needs that.
    column = quote(name) if is_key else f"format('%s', {quote(name)})"
    return f"{column} = {literal(value.decode())}"


@dataclass
class StreamPosition:
    """Where a reader of the stream is."""

    # All that committed before this has been read.
    lsn: int
    transaction: Transaction | None = None
    columns: dict[int, list[LoggedColumn]] = field(default_factory=dict)


class Lookahead:
    def __init__(
        self,
        live: Iterator[memoryview | None],
        place: Callable[[], StreamPosition],
        keys: Callable[[int], Sequence[str]],
        context: Context,
    ) -> None:
        """`place` says where the reader of `messages` is, and `keys` gives those of a followed table."""
        self._live = live
        self._behind = place
        self._keys = keys
        self._context = context
        self._place = StreamPosition(0)
        self._store: sqlite3.Connection | None = None
        # How many messages were put aside, and how many of those were taken since.
        self._stored = self._taken = 0

    def messages(self) -> Iterator[memoryview | None]:
        for message in self._live:
            yield message
            while self._taken < self._stored:
                self._taken += 1
                one = "FROM messages WHERE number = ?"
                (stored,) = self._db.execute(f"SELECT message {one}", [self._taken]).fetchone()
                self._db.execute(f"DELETE {one}", [self._taken])
                yield memoryview(stored)

    def read_to(self, lsn: int) -> None:
        if self._taken == self._stored:
            behind = self._behind()
            self._place = replace(behind, columns=dict(behind.columns))
            self._db.execute("DELETE FROM changes")
        while self._place.transaction or self._place.lsn < lsn:
            message = next(self._live, b"")
            if message:
                self._stored += 1
                self._db.execute("INSERT INTO messages VALUES (?, ?)", [self._stored, bytes(message)])
                self._note(memoryview(message))
            elif message is not None or self._context.stopping.is_set():
                raise StageError("the replication stream ended", reason="DatabaseFailed", retryable=True)

    def follow(
        self, oid: int, key: Sequence[object], columns: Collection[str], snapshot: Snapshot
    ) -> tuple[Sequence[object], list[str]]:
        """The key that a row has in the snapshot, and those of the columns that no change has touched."""
        truncates = self._db.execute(_NEXT, [_row(oid, ()), self._taken])
        if any(snapshot.includes(lsn, xid) for _, lsn, xid, _, _ in truncates):
            return key, []
        intact, after = list(columns), self._taken
        while intact and (change := self._db.execute(_NEXT, [_row(oid, key), after]).fetchone()):
            after, lsn, xid, kept, new_key = change
            if not snapshot.includes(lsn, xid):
                break
            intact = [name for name in intact if name in json.loads(kept)]
            key = [part.encode() for part in json.loads(new_key)] if new_key else key
        return key, intact

    def close(self) -> None:
        if self._store:
            self._store.close()

    @property
    def _db(self) -> sqlite3.Connection:
        if self._store is None:
            path = self._context.scratch / "lookahead"
            path.unlink(missing_ok=True)
            self._store = sqlite3.connect(path, check_same_thread=False)
            self._store.executescript(_SCHEMA)
        return self._store

    def _note(self, framed: memoryview) -> None:
        place = self._place
        if framed[0] == pgoutput.KEEPALIVE:
            place.lsn = place.lsn if place.transaction else max(place.lsn, pgoutput.keepalive(framed))
            return
        message = bytes(framed[pgoutput.HEADER_BYTES :])
        match message[0]:
            case pgoutput.BEGIN:
                place.transaction = Transaction(*pgoutput.begin(message)[:2])
            case pgoutput.COMMIT:
                place.lsn, place.transaction = pgoutput.commit(message)[0], None
            case pgoutput.RELATION:
                place.columns[pgoutput.oid_of(message)] = pgoutput.columns(message)
            case pgoutput.TRUNCATE:
                for oid in pgoutput.truncated(message):
                    self._insert(_row(oid, ()), "[]", None)
            case pgoutput.UPDATE | pgoutput.DELETE:
                self._note_change(pgoutput.oid_of(message), *pgoutput.rows(message))

    def _note_change(self, oid: int, before: pgoutput.Row | None, after: pgoutput.Row | None) -> None:
        names, keys = [column.name for column in self._place.columns[oid]], self._keys(oid)
        if not keys or not set(keys) <= set(names):
            # Without its keys, this may be a change to any row.
            self._insert(_row(oid, ()), "[]", None)
            return
        old, new = (dict(zip(names, row or (), strict=False)) for row in (before or after, after))
        key = [old[name] for name in keys]
        moved = [new[name] for name in keys] if new and any(new[name] != old[name] for name in keys) else None
        kept = json.dumps(_kept(old if before else {}, new))
        latest = self._db.execute(f"{_NEXT} DESC LIMIT 1", [_row(oid, key), 0]).fetchone()
        # A run of like updates is one entry, or a busy row would be walked through again for each.
        if moved or not latest or latest[0] <= self._taken or latest[3:] != (kept, None):
            self._insert(_row(oid, key), kept, json.dumps(_texts(moved)) if moved else None)
        if moved:
            # That ends the run of any row which had the key before.
            self._insert(_row(oid, moved), kept, None)

    def _insert(self, row: str, kept: str, new_key: str | None) -> None:
        assert self._place.transaction
        values = [row, self._stored, *self._place.transaction, kept, new_key]
        self._db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)", values)


def _kept(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """The columns that an update leaves as they are. Once the identity is FULL, the log has them twice."""
    return [name for name, value in new.items() if value is UNCHANGED or (value and value == old.get(name))]


def _row(oid: int, key: Sequence[object]) -> str:
    return json.dumps([oid, *_texts(key)])


def _texts(values: Sequence[object]) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else "" for value in values]
