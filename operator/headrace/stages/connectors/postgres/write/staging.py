"""The staging schema: the tables in which rows wait, and the record of what has been committed.

A staging table's comment describes its segments, so a checkpoint need only name the tables. Rows are staged
without waiting for the disk. Writing those comments waits for it, and so makes all before it durable.
"""

from collections.abc import Iterable, Sequence

import psycopg

from headrace.api.model import Json
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.quoting import literal, quote
from headrace.stages.connectors.postgres.session import Session, cause
from headrace.stages.connectors.postgres.write.ddl import definitions
from headrace.stages.database.write.segment import (
    SEQUENCE,
    Commit,
    Segment,
    is_abandoned,
)
from headrace.stages.database.write.staging import RUN_COLUMNS, StagingArea, staged_rows_lost
from headrace.stages.database.write.writer_table import WRITERS_COLUMNS

_COMMITS = """
    CREATE TABLE IF NOT EXISTS {} (
        checkpoint_id text, stage text, instance integer, epoch bigint NOT NULL, sequence bigint NOT NULL,
        committed_at timestamptz NOT NULL DEFAULT now(), job text, run_id text,
        PRIMARY KEY (checkpoint_id, stage, instance)
    )
"""
WRITERS = "writers"
# Roles that share the schema have been granted the record of commits, and need the table of writers too.
_SHARERS = """
    SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(%s) AND privilege_type = 'INSERT'
"""
_ADVANCE = """
    INSERT INTO {} AS c ({}) VALUES ({}) ON CONFLICT (checkpoint_id, stage, instance) DO UPDATE SET {}
    WHERE (c.epoch, c.sequence) < (excluded.epoch, excluded.sequence) RETURNING true
"""
_KEY = ("checkpoint_id", "stage", "instance")
_WRITABLE = """
    SELECT count(*) FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = ANY(%s)
    AND has_column_privilege(attrelid, attnum, 'INSERT') AND has_column_privilege(attrelid, attnum, 'UPDATE')
    AND has_column_privilege(attrelid, attnum, 'SELECT')
"""
# About the most that one entry of a B-tree can hold.
_LARGEST_INDEXED_BYTES = 2600
# A transaction holds several locks for each table that it drops, and the server has room for some thousands.
_TABLES_AT_ONCE = 20
_UNBOUNDED = ("text", "character", "bytea", "json", "numeric")


def ensure_schema(session: Session, schema: str, *statements: str) -> None:
    """In one message, so that no engine can freeze while it holds the lock."""
    exists = session.value("SELECT true FROM pg_namespace WHERE nspname = %s", schema)
    if needed := [*([] if exists else [f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}"]), *statements]:
        session.run(
            "; ".join([f"SELECT pg_advisory_xact_lock(hashtextextended({literal(schema)}, 0))", *needed])
        )


class Staging(StagingArea):
    def __init__(self, session: Session, schema: str, context: Context) -> None:
        super().__init__(context, quote(schema, "commits"), session.value, literal)
        self._session = session
        self._schema = schema
        self._indexed: set[str] = set()

    def set_up(self) -> None:
        """Makes the schema if need be, and drops what this instance's earlier engines left in it."""
        tables = [
            name
            for (name,) in self._session.rows(
                "SELECT tablename FROM pg_tables WHERE schemaname = %s", self._schema
            )
        ]
        if "commits" not in tables:
            ensure_schema(self._session, self._schema, _COMMITS.format(self._commits))
        if WRITERS not in tables:
            writers = quote(self._schema, WRITERS)
            sharers = self._session.rows(_SHARERS, self._commits)
            ensure_schema(
                self._session,
                self._schema,
                f"CREATE TABLE IF NOT EXISTS {writers} ({WRITERS_COLUMNS.format('text')})",
                *(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {writers} TO {role}" for (role,) in sharers),
            )
        self._require_newer_epoch()
        self._migrate()
        self._drop(name for name in tables if is_abandoned(name, self._writer))

    def create(self, segment: Segment) -> Segment:
        """The checks name SEQUENCE, so that they go with it if the table becomes the target."""
        segment = segment.but(staging=quote(self._schema, self._new_table()))
        names = list(segment.columns)
        parts = [
            *definitions(segment),
            f"{SEQUENCE} bigint",
            *(f"{flag} boolean" for flag in segment.flags),
        ]
        if segment.keys:
            present = " AND ".join(f"{quote(key)} IS NOT NULL" for key in segment.keys)
            parts.append(f'CONSTRAINT "no key is NULL" CHECK ({present} OR {SEQUENCE} < 0)')
        sizes = (
            " + ".join(f"coalesce(pg_column_size({quote(name)}), 0)" for name in columns if name in names)
            for columns in (segment.keys, *segment.indexes)
            if any(segment.columns.get(name, "").startswith(_UNBOUNDED) for name in columns)
        )
        if small := " AND ".join(f"{size} < {_LARGEST_INDEXED_BYTES}" for size in sizes):
            parts.append(f'CONSTRAINT "indexed values fit their index" CHECK ({small} OR {SEQUENCE} < 0)')
        self._session.run(f"CREATE TABLE {segment.staging} ({', '.join(parts)})")
        return segment

    def index(self, segment: Segment) -> None:
        """For reading only some of its rows."""
        if segment.staging not in self._indexed:
            self._session.run(f"CREATE INDEX ON {segment.staging} ({SEQUENCE})")
            self._indexed.add(segment.staging)

    def seal(self, segments: Sequence[Segment]) -> Json:
        """A table's comment has a line for each of its segments."""
        lines: dict[str, list[str]] = {}
        for order, segment in enumerate(segments):
            lines.setdefault(segment.staging, []).append(segment.but(order=order).model_dump_json())
        notes = [f"COMMENT ON TABLE {table} IS " + literal("\n".join(each)) for table, each in lines.items()]
        # This commit waits for the disk, and so for every row that was staged before it.
        self._session.run("; ".join(["SET LOCAL synchronous_commit = on", *notes]))
        self._indexed.clear()
        return self._sealed().dump()

    def advance(self, commit: Commit) -> list[Segment]:
        """In the open transaction: what to publish, or nothing if this commit or a later one was made."""
        row = self._row(commit, commit.last)
        changes = ", ".join(f"{name} = excluded.{name}" for name in row if name not in _KEY)
        if not self._session.value(
            _ADVANCE.format(self._commits, ", ".join(row), ", ".join(row.values()), changes)
        ):
            return []
        segments = (each for number in commit.numbers for each in self._segments(commit.table(number)))
        return sorted(segments, key=lambda each: each.order)

    def _writable_run_columns(self) -> int:
        return int(self._session.value(_WRITABLE, self._commits, list(RUN_COLUMNS)))

    def _add_run_columns(self) -> str | None:
        """In one message, so that no engine can freeze while it holds the lock."""
        added = ", ".join(f"ADD IF NOT EXISTS {name} text" for name in RUN_COLUMNS)
        try:
            self._session.run(f"SET LOCAL lock_timeout = '250ms'; ALTER TABLE {self._commits} {added}")
        except psycopg.Error as error:
            return cause(error)
        return None

    def _drop(self, names: Iterable[str]) -> None:
        tables = [quote(self._schema, name) for name in names]
        for start in range(0, len(tables), _TABLES_AT_ONCE):
            self._session.run(f"DROP TABLE IF EXISTS {', '.join(tables[start : start + _TABLES_AT_ONCE])}")

    def _segments(self, name: str) -> list[Segment]:
        note = self._session.value(
            "SELECT obj_description(to_regclass(%s), 'pg_class')", quote(self._schema, name)
        )
        if note is None:
            raise staged_rows_lost(f"{self._schema}.{name}")
        return [Segment.model_validate_json(line) for line in note.split("\n")]
