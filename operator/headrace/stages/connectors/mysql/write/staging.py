"""Where rows wait, and the record of what has been committed: tables in the Connection's database.

A session cannot be given a name here, so each holds a named lock. By that lock a later engine finds the
sessions of one that is frozen, and ends them before it drops their tables.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from headrace.plugin.context import Context
from headrace.stages.connectors.mysql.catalog import OWN_PREFIX
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import literal, quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.ddl import definition, index_parts, table_options
from headrace.stages.database.write.segment import (
    SEQUENCE,
    Commit,
    Segment,
    is_abandoned,
    short_hash,
)
from headrace.stages.database.write.staging import RUN_COLUMNS, StagingArea, staged_rows_lost
from headrace.stages.database.write.writer_table import WRITERS_COLUMNS

COMMITS, WRITERS, _SEGMENTS = f"{OWN_PREFIX}commits", f"{OWN_PREFIX}writers", f"{OWN_PREFIX}segments"
_OWN_TABLES = {
    COMMITS: (
        "checkpoint_id varchar(255), stage varchar(255), instance int, epoch bigint NOT NULL, "
        "sequence bigint NOT NULL, committed_at datetime NOT NULL, "
        "PRIMARY KEY (checkpoint_id, stage, instance)"
    ),
    WRITERS: WRITERS_COLUMNS.format("longtext"),
    _SEGMENTS: "staging varchar(64) PRIMARY KEY, segment longtext NOT NULL",
}


def _name(commit: Commit, number: int) -> str:
    return OWN_PREFIX + commit.table(number)


def _mark(session: str, table: str) -> str:
    """The lock by which a later engine finds a session. It is the same for all tables of one stage."""
    return literal(f"headrace {session} {short_hash(table.rpartition('_')[0])}")


class Staging(StagingArea):
    def __init__(self, session: Session, context: Context) -> None:
        super().__init__(context, COMMITS, session.value, literal)
        self._session = session
        self._indexable: set[str] = set()

    def set_up(self) -> None:
        """Makes the lasting tables if need be, and drops what this instance's earlier engines left."""
        tables = [name for (name,) in self._session.run("SHOW TABLES") if name.startswith(OWN_PREFIX)]
        for name in _OWN_TABLES.keys() - tables:
            self._session.run(
                f"CREATE TABLE IF NOT EXISTS {name} ({_OWN_TABLES[name]}) {table_options(self._session)}"
            )
        self._require_newer_epoch()
        self._migrate()
        noted = [name for (name,) in self._session.run(f"SELECT staging FROM {_SEGMENTS}")]
        left = [
            name for name in {*tables, *noted} if is_abandoned(name.removeprefix(OWN_PREFIX), self._writer)
        ]
        # An engine that is frozen, or whose node is gone, may still hold rows of any table.
        for lock in {_mark(session, name) for session in ("staging", "trial") for name in left}:
            if holder := self._session.value(f"SELECT IS_USED_LOCK({lock})"):
                with suppress(ServerError):
                    self._session.run(f"KILL {holder}")
        self._drop(name.removeprefix(OWN_PREFIX) for name in left)
        self._session.run(f"SELECT GET_LOCK({_mark('staging', _name(self._next, 0))}, 0)")

    def mark_dry_run(self, dry_run: Session) -> None:
        """The lock has the name by which engines of release 0.1.0 hold it too."""
        dry_run.run(f"SELECT GET_LOCK({_mark('trial', _name(self._next, 0))}, 60)")

    def create(self, segment: Segment) -> Segment:
        table = quote(OWN_PREFIX + self._new_table())
        parts = [
            *(definition(name, type_, ()) for name, type_ in segment.columns.items()),
            f"{SEQUENCE} bigint PRIMARY KEY",
            *(f"{flag} boolean" for flag in segment.flags),
        ]
        self._session.run(f"CREATE TABLE {table} ({', '.join(parts)}) {table_options(self._session)}")
        self._try_indexes(table, segment)
        return segment.but(staging=table)

    def _try_indexes(self, table: str, segment: Segment) -> None:
        """An index that cannot be made must fail now. Once checkpointed, it would block the commit."""
        for columns in (each for each in segment.indexes if set(each) <= segment.columns.keys()):
            if (parts := index_parts(columns, segment.columns)) not in self._indexable:
                self._session.run(f"ALTER TABLE {table} ADD INDEX tried {parts}")
                self._session.run(f"ALTER TABLE {table} DROP INDEX tried")
                self._indexable.add(parts)

    def seal(self, segments: Sequence[Segment]) -> Commit:
        # Fails if one has been dropped, while its rows can still be read again.
        for segment in segments:
            self._session.run(f"SELECT 1 FROM {segment.staging} LIMIT 0")
        sealed = self._sealed()
        with self._session.transaction():
            for number, segment in zip(sealed.numbers, segments, strict=True):
                row = f"{literal(_name(sealed, number))}, {literal(segment.model_dump_json())}"
                self._session.run(f"INSERT INTO {_SEGMENTS} VALUES ({row})")
        return sealed

    def pending(self, commit: Commit) -> dict[int, Segment]:
        """By number: those that are not yet published."""
        done = self._session.run(f"SELECT epoch, sequence FROM {COMMITS} WHERE {self._row_of(commit)}")
        numbers = (each for each in commit.numbers if not done or done[0] < (commit.epoch, each))
        return {number: self._segment(_name(commit, number)) for number in numbers}

    def advance(self, commit: Commit, number: int) -> None:
        """In the transaction that publishes the segments up to this one."""
        row = self._row(commit, number)
        self._session.run(f"REPLACE INTO {COMMITS} ({', '.join(row)}) VALUES ({', '.join(row.values())})")

    def _writable_run_columns(self) -> int:
        columns = self._session.run(f"SHOW COLUMNS FROM {COMMITS}")
        return sum(name in RUN_COLUMNS for name, *_ in columns)

    def _add_run_columns(self) -> str | None:
        """Invisible, also in a new table, because an engine of release 0.1.0 gives its values by position."""
        added = ", ".join(f"ADD {name} varchar(255) INVISIBLE" for name in RUN_COLUMNS)
        patience = self._session.value("SELECT @@lock_wait_timeout")
        self._session.run("SET lock_wait_timeout = 1")
        try:
            self._session.run(f"ALTER TABLE {COMMITS} {added}, ALGORITHM = INSTANT")
        except ServerError as error:
            return error.cause
        finally:
            self._session.run(f"SET lock_wait_timeout = {patience}")
        return None

    def _drop(self, names: Iterable[str]) -> None:
        if tables := [OWN_PREFIX + name for name in names]:
            self._session.run(f"DROP TABLE IF EXISTS {', '.join(map(quote, tables))}")
            self._session.run(f"DELETE FROM {_SEGMENTS} WHERE staging IN ({', '.join(map(literal, tables))})")

    def _segment(self, name: str) -> Segment:
        note = self._session.value(f"SELECT segment FROM {_SEGMENTS} WHERE staging = {literal(name)}")
        if note is None or not self._session.run(f"SHOW TABLES LIKE '{name}'"):
            raise staged_rows_lost(f"the table {name}")
        return Segment.model_validate_json(note)
