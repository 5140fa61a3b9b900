"""Finds the tables that a stage names, and runs the queries on one of them, or on one query of the user's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.model import Json, digest
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.mysql.catalog import (
    Described,
    Listed,
    defined_at,
    describe,
    describe_query,
    inputs_of_view,
    list_tables,
)
from headrace.stages.connectors.mysql.columns import BINARIES, DATES, DIALECT, INTEGER_BYTES, NUMBERS, Column
from headrace.stages.connectors.mysql.quoting import listed, literal, quote
from headrace.stages.connectors.mysql.read import snapshot
from headrace.stages.connectors.mysql.read.snapshot import begin_snapshot
from headrace.stages.connectors.mysql.read.values import typed_batch
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.native_sql import bound
from headrace.stages.database.read.selection import (
    announce,
    select_columns,
    select_tables,
    with_exclusions,
    with_generated,
    with_view,
)
from headrace.stages.database.read.source import FLAG, TableSource, digests, redefined
from headrace.stages.database.read_options import DatabaseRead, SourceTable

LARGEST_BATCH_BYTES = 8 * 2**20
# An index orders these by their number, and not by their text.
_LABELLED = ("enum", "set")
# In `storage`, where no column has this name.
_TABLE = ""


@dataclass(frozen=True)
class Chosen:
    entry: SourceTable
    # None for a query.
    found: Listed | None


def choose(session: Session, config: DatabaseRead, context: Context) -> dict[str, Chosen]:
    listed = list_tables(session)
    tables = {name for name, each in listed.items() if each.fits_patterns}
    entries = select_tables(config, session.config.qualified, tables, listed.keys() - tables)
    entries = announce(
        entries,
        context,
        lambda name: [each.name for each in describe(session, listed[name].relation).columns],
        lambda name: bool(session.run(f"SELECT 1 FROM {listed[name].relation.sql} LIMIT 1")),
    )
    return {name: Chosen(entry, None if entry.query else listed[name]) for name, entry in entries.items()}


def can_be_replication_key(column: Column) -> bool:
    return column.kind in (*INTEGER_BYTES, *DATES, "decimal", "double", "year", "char", "varchar")


def table_info(
    name: str, entry: SourceTable, table: Described, read: Sequence[Column], keys: Sequence[str]
) -> TableInfo:
    types, is_logged = tuple((each.name, each.type) for each in read), entry.method == "LogBased"
    info = TableInfo(name=name, keys=tuple(keys), changelog=is_logged, dialect=DIALECT, types=types)
    return with_exclusions(with_generated(info, table.made_of), entry, [each.name for each in table.columns])


class MySqlSource(TableSource):
    dialect = DIALECT
    text = "BINARY"

    def __init__(self, session: Session, found: Listed | None, entry: SourceTable, context: Context) -> None:
        """`found` is None for a query."""
        self._session = session
        self._connection = context.connections[session.name]
        self._batch_size = context.batch_size
        self.where = (
            f"({bound(entry.where, context.parameters, literal, dialect=DIALECT)}\n)"
            if entry.where
            else "TRUE"
        )
        # Before the columns, so that a change in between shows in the next pass.
        self._defined = defined_at(session, found.relation) if found and entry.method == "Incremental" else ""
        if found:
            name, self.relation = found.relation.name, found.relation.sql
            table = describe(session, found.relation)
        else:
            query = (
                bound(entry.query or "", context.parameters, literal, dialect=DIALECT).rstrip().rstrip(";")
            )
            name, self.relation = entry.name, f"({query}\n) q"
            table = describe_query(session, self.relation)
        if not table.columns:
            raise StageError(f"there is no table '{name}'", reason="TableNotFound", retryable=True)
        present = {each.name: each for each in table.columns}
        keys = entry.keys or table.primary_key
        self._columns = [present[each] for each in select_columns(name, entry, list(present), keys)]
        self._primary_key = [present[each] for each in table.primary_key]
        self.primary_key = tuple(table.primary_key)
        self.enforces_keys = bool(table.primary_key) and {*table.primary_key} <= {*keys}
        self._key = present.get(entry.replication_key or "")
        if self._key and not can_be_replication_key(self._key):
            message = f"'{self._key.name}' of {name} is a {self._key.kind}, which cannot be a replicationKey"
            raise StageError(message, reason="InvalidOption")
        is_keyed = all(present[key] in self._columns for key in keys)
        self.info = table_info(name, entry, table, self._columns, keys if is_keyed else ())
        if found and found.kind == "VIEW":
            self.info = with_view(self.info, inputs_of_view(session, found.relation))
        self._layout = digest(list(present))
        self.types = dict(self.info.types)
        terms = table.labels | {name: [each] for name, each in table.expressions.items()}
        self._definitions = {name: each for name, each in terms.items() if name in self.types}
        self.key = quote(self._key.name) if self._key else ""

    def select(
        self, condition: str, order: str = "", columns: Sequence[str] = (), flag: str | None = None
    ) -> Iterator[Batch]:
        chosen = [each for name in columns or self.types for each in self._columns if each.name == name]
        items = [*map(_selected, chosen), *([f"CASE WHEN {flag} THEN 1 END"] if flag else [])]
        for values in self._fetch(items, condition, order):
            batch = typed_batch(self.info.name, chosen, values[: len(chosen)])
            yield batch.append_column(FLAG, values[-1]) if flag else batch

    def select_with(
        self, numbers: Mapping[str, str], columns: Sequence[str], condition: str
    ) -> Iterator[Batch]:
        """These columns, and the text of each named expression."""
        chosen = [each for name in columns for each in self._columns if each.name == name]
        for values in self._fetch([*map(_selected, chosen), *numbers.values()], condition, ""):
            typed = typed_batch(self.info.name, chosen, values[: len(chosen)])
            texts = [each.cast(pa.string()) for each in values[len(chosen) :]]
            yield pa.table([*typed.columns, *texts], [*typed.column_names, *numbers])

    def numbers(self, query: str) -> list[tuple[int, ...]]:
        return [tuple(map(int, row)) for row in self._session.run(query)]

    def records(self, raw: Batch | None) -> list[Batch]:
        return [self._typed([pa.nulls(0)] * len(self._columns)) if raw is None else raw]

    def quote(self, column: str) -> str:
        return quote(column)

    def key_literal(self, text: str) -> str:
        assert self._key
        return _bound(self._key, text)

    def replication_keys(self, raw: Batch) -> pa.Array:
        assert self._key
        return raw[self._key.name].combine_chunks()

    def has_key(self) -> str:
        assert self._key
        if self._key.kind not in DATES:
            return super().has_key()
        return f"YEAR({self.key}) > 0 AND DAY({self.key}) BETWEEN 1 AND DAY(LAST_DAY({self.key}))"

    def lacks_key(self, floor: str | None) -> str:
        assert self._key
        if self._key.kind not in DATES:
            return super().lacks_key(floor)
        # A day that no calendar has, such as 2026-02-00, lies among the others.
        near = f"{self.key} >= {self.key_literal(floor)}" if floor else "TRUE"
        return (
            f"({self.key} IS NULL OR {self.key} < '1971-01-01' OR {near}) AND ({self.has_key()}) IS NOT TRUE"
        )

    @contextmanager
    def between_snapshots(self) -> Iterator[None]:
        self._session.run("COMMIT")
        yield
        begin_snapshot(self._session)

    def storage(self) -> Json:
        stored: dict[str, Json] = {**digests(self._definitions)}
        return stored | ({_TABLE: [self._defined, self._layout]} if self._defined else {}) or None

    def is_altered_since(self, storage: Json) -> bool:
        """A change of the columns' names explains itself."""
        defined, layout = (storage or {}).get(_TABLE, (self._defined, None))
        return bool(defined != self._defined and layout == self._layout)

    def rewritten_since(self, storage: Json) -> list[str]:
        """A new expression or a renamed label changes rows but not their keys."""
        return redefined(self._definitions, storage or {})

    def open_transactions(self) -> set[str]:
        return snapshot.running_statements(self._session)

    def lowest_uncommitted(self, condition: str) -> Batch | None:
        assert self._key
        # Among rows with one replication key, it tells one that is gone from one that has come.
        identity = [each for each in self._primary_key if each != self._key]
        lowest = snapshot.lowest_uncommitted(
            self._session, self._connection, f"{self.relation} WHERE {condition}", self._key, identity
        )
        return None if lowest is None else typed_batch(self.info.name, [self._key], [pa.array([lowest])])

    def rows_after(self, mark: Sequence[str] | None) -> Iterator[tuple[Batch, list[str] | None]]:
        """In the order of the primary key, each batch with the mark to go on from. Without a key, none."""
        keys, width = self._primary_key, len(self._columns)
        marks = [f"{quote(key.name)} + 0" if key.kind in _LABELLED else _selected(key) for key in keys]
        items = [*map(_selected, self._columns), *marks]
        order = f"ORDER BY {listed(key.name for key in keys)}" if keys else ""
        for values in self._fetch(items, _beyond(keys, mark) if mark else "TRUE", order):
            last = [_mark(key, array[-1].as_py()) for key, array in zip(keys, values[width:], strict=True)]
            yield self._typed(values[:width]), last or None

    def _typed(self, values: Sequence[pa.Array]) -> Batch:
        return typed_batch(self.info.name, self._columns, values)

    def _fetch(self, items: Sequence[str], condition: str, order: str) -> Iterator[list[pa.Array]]:
        query = f"SELECT {', '.join(items)} FROM {self.relation} WHERE {condition} {order}"
        rows, size = [], 0
        for row in self._session.stream(query):
            rows.append(row)
            size += sum(map(len, filter(None, row)))
            if len(rows) >= self._batch_size or size >= LARGEST_BATCH_BYTES:
                yield _columns_of(rows)
                rows, size = [], 0
        if rows:
            yield _columns_of(rows)


def _columns_of(rows: Sequence[Sequence[bytes | None]]) -> list[pa.Array]:
    return [pa.array(values, pa.binary()) for values in zip(*rows, strict=True)]


def _selected(column: Column) -> str:
    name = quote(column.name)
    if column.kind in ("float", "double"):
        # Left to itself the server spells a FLOAT with six digits, and a DOUBLE(m,d) with d decimals.
        return f"CAST({name} AS DOUBLE)"
    return f"{name} + 0" if column.kind in ("bit", "decimal") else name


def _bound(column: Column, text: str) -> str:
    """The server would compare a number with text as two doubles."""
    if column.kind in ("float", "double"):
        return literal(float(text))
    if column.kind in (*NUMBERS, *_LABELLED):
        return literal(Decimal(text))
    if column.kind in BINARIES:
        return literal(bytes.fromhex(text))
    return literal(text.removesuffix("Z") if column.kind in DATES else text)


def _mark(column: Column, value: bytes) -> str:
    return value.hex() if column.kind in BINARIES else value.decode()


def _beyond(keys: Sequence[Column], mark: Sequence[str]) -> str:
    """Spelt out, since MariaDB uses no index for a comparison of rows."""
    name, value = quote(keys[0].name), _bound(keys[0], mark[0])
    rest = f" OR {name} = {value} AND {_beyond(keys[1:], mark[1:])}" if keys[1:] else ""
    return f"({name} > {value}{rest})"
