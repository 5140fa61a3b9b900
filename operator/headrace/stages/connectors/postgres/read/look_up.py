"""Asks the source for large values that the log left out of an update.

The source has only its present rows. For a replica those will do, where the row is still as the update left
it. Any other destination records each change, so it gets a value only if the log proves that nothing has
changed the value since.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import psycopg

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.names import listed, literal, quote
from headrace.stages.connectors.postgres.read.lookahead import Lookahead, Transaction
from headrace.stages.connectors.postgres.read.replica import Snapshot
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.slots import LogEnd, lsn_text

# In place of the value of a column that the table no longer has.
DROPPED = object()

_IS_RUNNING = "SELECT true FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text = %s"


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
