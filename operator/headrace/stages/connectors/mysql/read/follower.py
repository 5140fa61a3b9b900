"""Turns the log's events into batches of changes, and notes which tables the log alone cannot keep true.

A table's changes are gathered for as long as its columns stay the same, and a position is given only between
transactions. The log lacks the rows of DDL and of a write that is logged as a statement. Such a write may
also reach a table through views, triggers and routines. Each table that it may have changed is copied again.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import DELETE, INSERT, TRUNCATE, UPDATE
from headrace.stages.connectors.mysql.binlog.charsets import Charsets
from headrace.stages.connectors.mysql.binlog.events import Beginning, Boundary, Gap, Rows, Statement
from headrace.stages.connectors.mysql.binlog.position import LogPosition
from headrace.stages.connectors.mysql.binlog.statements import Effect, Parsed, parse_statement
from headrace.stages.connectors.mysql.binlog.stream import Stream
from headrace.stages.connectors.mysql.binlog.table_map import Logged, TableMap, parse_columns
from headrace.stages.connectors.mysql.binlog.values import decode_rows
from headrace.stages.connectors.mysql.catalog import SYSTEM_SCHEMAS, Described, Relation, describe
from headrace.stages.connectors.mysql.read.cascades import CascadeWatch, Cause
from headrace.stages.connectors.mysql.read.progress import TableProgress
from headrace.stages.connectors.mysql.read.source import LARGEST_BATCH_BYTES, table_info
from headrace.stages.connectors.mysql.read.values import typed_batch
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read.changelog import Mark, Marker, up_to_key
from headrace.stages.database.read.source import labelled
from headrace.stages.database.read_options import SourceTable

_LONGEST_SILENCE_SECONDS = 0.5

# Columns that the server makes for its own indexes.
_HIDDEN = ("DB_ROW_HASH_", "!hidden!")

_DEFINITIONS = """
    SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS
    UNION ALL SELECT ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_DEFINITION FROM information_schema.ROUTINES
    UNION ALL SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT
    FROM information_schema.TRIGGERS
"""


@dataclass(frozen=True)
class Reached:
    position: LogPosition
    lag_seconds: float


class Follower:
    def __init__(
        self, session: Session, tables: dict[str, TableProgress], context: Context, marker: Marker
    ) -> None:
        """It changes `tables` as it goes."""
        self.saw_ddl = False
        self._session = session
        self._tables = tables
        self._context = context
        self._charsets = Charsets(session)
        self._followed: dict[str, Followed] = {}
        self._cascades = CascadeWatch(self._charsets, {}, is_logged=False)
        # Fetched when a write is first logged as a statement, and again after DDL.
        self._stored: list[StoredSql] | None = None
        self._open: dict[str, Changes] = {}
        self._ready: list[Batch] = []
        self._rows = self._bytes = 0
        self._in_transaction: set[str] = set()
        self._is_xa = False
        self._marker = marker
        # The transaction that is being read, and how many of its changes were.
        self._beginning, self._count = Beginning(0, 0), 0

    def watch(
        self, tables: Sequence[Followed], causes: Mapping[str, frozenset[Cause]], *, logs_cascades: bool
    ) -> None:
        self._cascades = CascadeWatch(self._charsets, causes, is_logged=logs_cascades)
        self._followed = {each.relation.name: each for each in tables}
        self.saw_ddl = False

    def follows(self, name: str) -> bool:
        return self._tables[name].is_followed(latest_only=self._marker.demand.latest_only)

    def follow(self, stream: Stream, until: LogPosition) -> Iterator[tuple[list[Batch], Reached | None]]:
        """Batches, and the position after them unless that is inside a transaction."""
        due = time.monotonic() + _LONGEST_SILENCE_SECONDS
        for event in stream.events(until):
            if isinstance(event, Rows):
                self._add(event)
                if self._is_full(2):
                    yield self._take(), None
            elif isinstance(event, Beginning):
                self._beginning, self._count = event, 0
            elif isinstance(event, Boundary):
                self._in_transaction.clear()
                self._is_xa = False
                if self._is_full(1) or time.monotonic() >= due:
                    yield self._take(), Reached(stream.position, max(0, time.time() - event.time))
                    due = time.monotonic() + _LONGEST_SILENCE_SECONDS
            else:
                self._note(event)
        yield self._take(), Reached(stream.position, 0)

    def _is_full(self, batches: int) -> bool:
        return (
            self._rows >= batches * self._context.batch_size or self._bytes >= batches * LARGEST_BATCH_BYTES
        )

    def _take(self) -> list[Batch]:
        batches = [*self._ready, *(batch for name in self._open for batch in self._taken(name))]
        self._ready, self._rows, self._bytes = [], 0, 0
        return batches

    def _add(self, event: Rows) -> None:
        self._note_cascades(self._cascades.after_rows(event))
        name = event.table.name
        if name not in self._followed or not self.follows(name):
            return
        changes = self._changes(event.table)
        if changes is None or not event.is_whole:
            self._repair([name], "was changed by a session that does not log whole rows with their names")
            return
        self._in_transaction.add(name)
        if self._is_xa:
            self._tables[name] = self._tables[name].but(uses_xa=True)
        added = changes.add(event, self._mark())
        self._rows += added
        self._count += added
        self._bytes += len(event.data)

    def _mark(self) -> Mark:
        return self._beginning.place, self._count, self._beginning.committed_at

    def _changes(self, table: TableMap) -> Changes | None:
        followed, known = self._followed[table.name], self._open.get(table.name)
        if known and known.is_for(followed, table):
            return known
        self._close(table.name)
        now, copied = describe(self._session, followed.relation), self._tables[table.name].copied
        columns = parse_columns(table, self._charsets, now.columns)
        if not set(followed.keys) <= {each.column.name for each in columns}:
            return None
        self._open[table.name] = Changes(followed, table, columns, self._marker, now=now, copied=copied)
        return self._open[table.name]

    def _close(self, name: str) -> None:
        if name in self._open:
            self._ready += self._taken(name)
            del self._open[name]

    def _taken(self, name: str) -> list[Batch]:
        batches, table = self._open[name].take(), self._tables.get(name)
        if table and table.needs == "Fill" and table.is_divided and table.mark:
            return [up_to_key(batch, table.keys, table.mark) for batch in batches]
        return batches

    def _note(self, event: Statement | Gap) -> None:
        if isinstance(event, Gap):
            self._repair(list(self._followed), "may have changes that the server failed to log")
            return
        statement = parse_statement(event.sql, event.schema)
        match statement.verb:
            case "XA START":
                self._is_xa = True
            case "XA ROLLBACK":
                self._repair(
                    [name for name, each in self._tables.items() if each.uses_xa], "had an XA ROLLBACK"
                )
            case "ROLLBACK":
                self._repair(list(self._in_transaction), "has logged changes that were rolled back")
            case _:
                if statement.verb in ("CREATE", "DROP", "RENAME", "ALTER"):
                    self.saw_ddl, self._stored = True, None
                self._note_effects(statement, uses_temporary=event.uses_temporary)
                if statement.is_write:
                    self._note_stored_sql(statement)

    def _note_effects(self, statement: Parsed, *, uses_temporary: bool = False) -> None:
        self._note_cascades(self._cascades.after_statement(statement))
        for name, followed in self._followed.items():
            effects = statement.effects(followed.relation, followed.keys)
            # A temporary table may have had its name.
            if uses_temporary and "Truncate" in effects:
                effects = {"Reload"}
            # One statement can drop a column and add it again.
            for effect in sorted(effects, key=lambda each: each != "DropColumn"):
                self._apply(name, effect, statement.verb)

    def _note_stored_sql(self, statement: Parsed) -> None:
        if self._stored is None:
            self._stored = _stored_sql(self._session)
        for body in _run_by(statement, self._stored):
            if body:
                self._note_effects(body)
            else:
                current = [name for name in self._followed if self._tables[name].needs != "Reload"]
                self._repair(current, "may have been written by SQL that the user may not see")

    def _note_cascades(self, names: Sequence[str]) -> None:
        for name in names:
            if not self._tables[name].has_cascaded:
                self._tables[name] = self._tables[name].but(has_cascaded=True)

    def _apply(self, name: str, effect: Effect, verb: str) -> None:
        before = self._tables[name]
        if effect == "Truncate" and self.follows(name):
            self._truncate(name)
        self._close(name)
        self._tables[name] = before.after(effect)
        if self._tables[name].needs != before.needs:
            self._context.warn(
                f"{name} is copied again, since the log does not have what a {verb} did to its rows"
            )

    def _truncate(self, name: str) -> None:
        if known := self._open.get(name):
            known.truncate(self._mark())
        else:
            self._ready.append(self._marker.changes(self._followed[name].truncation, [self._mark()]))
        self._count += 1

    def _repair(self, names: Sequence[str], what: str) -> None:
        for name in names:
            self._context.warn(f"{name} {what}, so it is copied again")
            self._tables[name] = self._tables[name].after("Reload")


@dataclass(frozen=True)
class Followed:
    relation: Relation
    entry: SourceTable
    keys: tuple[str, ...]
    # The record that empties it, with the columns that it has now.
    truncation: Batch = field(compare=False)

    def reads(self, column: str, known: Collection[str]) -> bool:
        """A column that has come and gone unseen may have been an excluded one under another name."""
        if self.entry.exclude_columns and column not in (*known, *self.keys, *self.entry.columns):
            return False
        is_wanted = column in self.entry.columns or not (self.entry.columns or column.startswith(_HIDDEN))
        return is_wanted and column not in self.entry.exclude_columns


class Changes:
    def __init__(
        self,
        followed: Followed,
        table: TableMap,
        logged: Sequence[Logged],
        marker: Marker,
        *,
        now: Described,
        copied: Sequence[str],
    ) -> None:
        known = {*copied, *(each.name for each in now.columns)}
        self._marker = marker
        self._marks: list[Mark] = []
        self._followed = followed
        self._definition = table.definition
        self._decoders = [each.decode for each in logged]
        self._read = {
            index: each.column for index, each in enumerate(logged) if followed.reads(each.column.name, known)
        }
        self._keys = [index for index, column in self._read.items() if column.name in followed.keys]
        self._info = table_info(table.name, followed.entry, now, list(self._read.values()), followed.keys)
        self._rows: list[list[Any]] = []
        self._ops: list[str] = []

    def is_for(self, followed: Followed, table: TableMap) -> bool:
        return table.definition == self._definition and (
            followed is self._followed or followed == self._followed
        )

    def add(self, event: Rows, first: Mark) -> int:
        """Returns how many changes that made. They are numbered from `first` on."""
        before = len(self._ops)
        for op, row in self._changes(event):
            self._ops.append(op)
            self._rows.append(row)
        count, (place, number, moment) = len(self._ops) - before, first
        if self._marker.demand.marks:
            self._marks += ((place, number + each, moment) for each in range(count))
        return count

    def truncate(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._ops.append(TRUNCATE)
        self._rows.append([None] * len(self._decoders))

    def take(self) -> list[Batch]:
        if not self._ops:
            return []
        values = list(zip(*self._rows, strict=True))
        arrays = [
            pa.array(values[index], pa.uint64() if column.unsigned or column.kind == "bit" else None)
            for index, column in self._read.items()
        ]
        batch = typed_batch(self._info.name, list(self._read.values()), arrays)
        ops, marks, self._rows, self._ops, self._marks = self._ops, self._marks, [], [], []
        return [self._marker.changes(labelled(batch, self._info, pa.array(ops)), marks)]

    def _changes(self, event: Rows) -> Iterator[tuple[str, list[Any]]]:
        images = decode_rows(event.data, self._decoders)
        for row in images:
            if event.op == INSERT:
                yield INSERT, row
                continue
            after = next(images) if event.op == UPDATE else None
            if after and all(row[key] == after[key] for key in self._keys):
                yield UPDATE, after
                continue
            yield DELETE, [value if index in self._keys else None for index, value in enumerate(row)]
            if after:
                yield INSERT, after


class StoredSql(NamedTuple):
    # The view, the routine, or the table that has the trigger.
    of: Relation
    # As a write to all that it names. None if the user may not see it.
    body: Parsed | None


def _stored_sql(session: Session) -> list[StoredSql]:
    return [
        StoredSql(Relation(schema, name), parse_statement(f"UPDATE {text}", schema) if text else None)
        for schema, name, text in session.run(_DEFINITIONS)
        if schema not in SYSTEM_SCHEMAS
    ]


def _run_by(statement: Parsed, known: Sequence[StoredSql]) -> list[Parsed | None]:
    """The bodies that it may run, also through one another."""
    found: dict[int, Parsed | None] = {}
    pending = [statement]
    while pending:
        names = pending.pop().names()
        for at, (of, body) in enumerate(known):
            if at not in found and (of.schema.upper(), of.table.upper()) in names:
                found[at] = body
                pending += [body] if body else []
    return list(found.values())
