"""Reads the rows of one table or query, in one snapshot.

The table is locked before the snapshot is taken, since one that is rewritten afterwards looks empty in it.
Row-level security hides rows without a word, and a copy of the rest would pass for the table. So a read stops
unless the role is proved to see every row, or the stage asks for only the visible ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.model import Json, digest
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.postgres.catalog import HIDES_ROWS, Column, PostgresCatalog, Relation, Table
from headrace.stages.connectors.postgres.money import scale_of
from headrace.stages.connectors.postgres.quoting import listed, literal, quote
from headrace.stages.connectors.postgres.read import transactions
from headrace.stages.connectors.postgres.read.definitions import ValueDefinitions
from headrace.stages.connectors.postgres.read.values import arrow_type, convert, copy_out, decode
from headrace.stages.connectors.postgres.session import Session, explaining
from headrace.stages.database.native_sql import bound
from headrace.stages.database.read.ddl_watch import yielding_to_ddl
from headrace.stages.database.read.selection import select_columns, with_exclusions, with_generated, with_view
from headrace.stages.database.read.source import FLAG, UNSEEN, TableSource
from headrace.stages.database.read_options import SourceTable

DIALECT = "postgres"
_FIRST_WITH_INFINITE_NUMERICS = 140000
# On a standby the waiter is the recovery, whose patience is the server's own setting.
_IS_IN_THE_WAY = """
    SELECT true FROM pg_locks
    WHERE NOT granted AND locktype = 'relation' AND NOT pg_is_in_recovery()
      AND CASE WHEN mode = 'AccessExclusiveLock' THEN %s = ANY (pg_blocking_pids(pid)) END
"""
_FILES = "SELECT sum(relfilenode::bigint)::bigint FROM pg_class WHERE oid = ANY (%s::oid[])"
_CACHED = """
    SELECT 1 FROM pg_sequence WHERE seqrelid = to_regclass(pg_get_serial_sequence(%s, %s)) AND seqcache > 1
"""
_COLUMN_VERSIONS = "SELECT attname, ARRAY[attnum, xmin::text::bigint] FROM pg_attribute WHERE attrelid = %s"

# A query has locked the tables that it reads. The policies of a parent stand for those of its children.
_GUARDED = f"""
    WITH locked AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
    SELECT oid::regclass::text, {HIDES_ROWS} FROM pg_class c
    WHERE oid IN (TABLE locked) AND row_security_active(oid)
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (TABLE locked))
"""


def table_info(name: str, entry: SourceTable, columns: Sequence[Column], keys: Sequence[str]) -> TableInfo:
    present = [column.name for column in columns]
    if twice := [each for each in present if present.count(each) > 1]:
        raise StageError(
            f"{name} has two columns named '{twice[0]}'; rename one with AS", reason="InvalidSql"
        )
    chosen = select_columns(name, entry, present, keys)
    keys = entry.keys or keys
    info = TableInfo(
        name=name,
        keys=tuple(keys) if set(keys) <= set(chosen) else (),
        changelog=entry.method == "LogBased",
        dialect=DIALECT,
        types=tuple((column.name, column.type.portable) for column in columns if column.name in chosen),
        custom=tuple(
            (each.name, each.type.custom) for each in columns if each.name in chosen and each.type.custom
        ),
    )
    info = with_generated(info, {column.name: column.made_of for column in columns})
    return with_exclusions(info, entry, present)


class Reader:
    def __init__(self, session: Session, context: Context, *, visible_only: bool = False) -> None:
        self.visible_only = visible_only
        self.session = session
        self.catalog = PostgresCatalog(session)
        self.context = context

    @contextmanager
    def snapshot(self, name: str, relation: Relation | None) -> Iterator[Table | None]:
        """One transaction, and the table as it is in there. If it fails or is left, the session is spent."""
        with self._yielding_to_ddl(name), explaining(f"read {name}"):
            try:
                yield self.begin(relation)
            except psycopg.Error as error:
                # A function can read tables that its query does not name.
                raise rows_hidden(name) if is_refusal(error) else error from None
            self.session.run("COMMIT")

    def _yielding_to_ddl(self, name: str) -> AbstractContextManager[None]:
        with explaining(f"read {name}"):
            pid = self.session.value("SELECT pg_backend_pid()")

        def ask(query: str) -> bool:
            with explaining("look at locks"), closing(Session(self.session.connection)) as other:
                return bool(other.value(query, pid))

        def end() -> None:
            ask("SELECT pg_terminate_backend(%s)")

        return yielding_to_ddl(name, lambda: ask(_IS_IN_THE_WAY), end)

    def begin(self, relation: Relation | None) -> Table | None:
        before = relation and self.catalog.describe(relation)
        self.session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        # A table that is rewritten after a snapshot is taken looks empty in it, so the lock comes first.
        if before and before.lockable and before.relation.kind in "rpv":
            self.session.run(f"LOCK TABLE {before.relation.quoted} IN ACCESS SHARE MODE")
        return relation and self.catalog.describe(relation)

    def rows(self, name: str, entry: SourceTable, table: Table | None) -> PostgresSource:
        if table:
            info = table_info(name, entry, list(table.columns.values()), table.primary_key)
            if table.relation.kind in "vm":
                info = with_view(info, self.catalog.view_inputs(table.relation))
            return PostgresSource(self, info, entry, table.relation.quoted, table)
        query = f"({self.bound(entry.query or '').rstrip().removesuffix(';')}\n) AS query"
        return PostgresSource(self, table_info(name, entry, self.catalog.columns_of(query), ()), entry, query)

    def bound(self, text: str) -> str:
        return bound(text, self.context.parameters, literal)


class PostgresSource(TableSource):
    """Its raw rows are text."""

    dialect = DIALECT

    def __init__(
        self, reader: Reader, info: TableInfo, entry: SourceTable, source: str, table: Table | None = None
    ) -> None:
        self.info = info
        self.types = dict(info.types)
        self.where = f"({reader.bound(entry.where)}\n)" if entry.where else "TRUE"
        self.key = quote(entry.replication_key) if entry.replication_key else ""
        self._key_name = entry.replication_key or ""
        self._reader = reader
        self._session = reader.session
        self.relation = source
        self._table = table
        self.enforces_keys = bool(table and table.is_unique(info.keys) and not table.has_children)
        self._require_all_rows()

    def _require_all_rows(self) -> None:
        if not self._reader.visible_only:
            require_all_rows(self._session, self.info.name, f"{self.relation} WHERE {self.where}")

    def select(
        self, condition: str, order: str = "", columns: Sequence[str] = (), flag: str | None = None
    ) -> Iterator[Batch]:
        names = list(columns or self.types)
        items = listed(names) + (f", CASE WHEN {flag} THEN 1 END AS {FLAG}" if flag else "")
        query = f"SELECT {items} FROM {self.relation} WHERE {condition} {order}"
        return copy_out(
            self._session, query, [*names, FLAG] if flag else names, self._reader.context.batch_size
        )

    def numbers(self, query: str) -> list[tuple[int, ...]]:
        return [tuple(row) for row in self._session.rows(query)]

    def rows_after(self, last: Sequence[str] | None) -> Iterator[Batch]:
        """In the order of the table's keys."""
        keys = listed(self.info.keys)
        return self.select(
            f"({keys}) > ({', '.join(map(literal, last))})" if last else "TRUE", f"ORDER BY {keys}"
        )

    def records(self, raw: Batch | None) -> list[Batch]:
        empty = pa.schema(dict.fromkeys(self.types, pa.string())).empty_table()
        return decode(empty if raw is None else raw, self.types)

    def quote(self, column: str) -> str:
        return quote(column)

    def key_literal(self, text: str) -> str:
        is_amount = scale_of(self.types[self._key_name]) is not None
        return literal(text) + "::numeric::money" * is_amount

    def replication_keys(self, raw: Batch) -> pa.Array:
        type_, texts = self.types[self._key_name], raw[self._key_name].combine_chunks()
        kind = arrow_type(type_)
        return convert(texts, type_)[0] if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else texts

    def has_key(self) -> str:
        return " AND ".join([super().has_key(), *(f"NOT {self.key} {test}" for test in self._odd_keys())])

    def lacks_key(self, floor: str | None) -> str:
        return " OR ".join([super().lacks_key(floor), *(f"{self.key} {test}" for test in self._odd_keys())])

    def _odd_keys(self) -> list[str]:
        type_ = self.types[self._key_name]
        if type_.endswith("]"):
            return []
        if type_ == "date" or type_.startswith("timestamp"):
            return ["< '0001-01-01'", ">= '10000-01-01'"]
        is_numeric = type_.startswith("numeric")
        if is_numeric and self._session.driver.info.server_version < _FIRST_WITH_INFINITE_NUMERICS:
            return [">= 'NaN'"]
        # NaN sorts above infinity.
        return (
            ["<= '-Infinity'", ">= 'Infinity'"] if is_numeric or type_ in ("real", "double precision") else []
        )

    @contextmanager
    def between_snapshots(self) -> Iterator[None]:
        self._session.run("COMMIT")
        yield
        before = self._table
        self._table = self._reader.begin(before.relation if before else None)
        if before and self._table and before.columns != self._table.columns:
            raise StageError(f"{self.info.name} was altered just now", reason="TableAltered", retryable=True)
        self._require_all_rows()

    def open_transactions(self) -> set[str]:
        # The rows of these are written elsewhere, or at another time than they appear.
        is_a_copy = self._table and self._table.relation.kind in "mf"
        if is_a_copy:
            return {UNSEEN}
        # A session keeps the numbers that it has cached for its later transactions.
        is_cached = self._table and self._session.rows(_CACHED, self._table.relation.quoted, self._key_name)
        return transactions.open_transactions(self._session) | ({UNSEEN} if is_cached else set())

    @property
    def has_versions(self) -> bool:
        # The right to read some columns does not include `xmin`.
        return bool(self._table and self._table.relation.kind in "rp" and self._table.lockable)

    def versions(self, condition: str) -> Json:
        if not (self._table and self.has_versions):
            return None
        return transactions.versions(self._session, self._table, condition)

    def written_since(self, versions: Json) -> str | None:
        if not (versions and self._table and self.has_versions):
            return None
        return transactions.written_since(self._session, self._table, versions)

    def storage(self) -> Json:
        if self._table is None:
            return None
        oid = self._table.relation.oid
        if self._table.relation.kind in "vm":
            view = digest(self._session.value("SELECT pg_get_viewdef(%s::oid)", oid))
            return {"view": view, "meanings": self._definitions().dump()}
        columns = {
            name: each for name, each in self._session.rows(_COLUMN_VERSIONS, oid) if name in self.types
        }
        files = self._session.value(_FILES, [oid, *transactions.descendants(self._session, self._table)])
        definitions = self._definitions().dump()
        return {"oid": oid, "files": files, "columns": columns} | (
            {"meanings": definitions} if definitions else {}
        )

    def _definitions(self) -> ValueDefinitions:
        assert self._table
        return ValueDefinitions.of(self._session, self._table, self.types)

    def is_refilled_since(self, storage: Json) -> bool:
        now = storage and self.storage()
        return bool(now) and any(now.get(each) != storage.get(each) for each in ("oid", "files"))

    def rewritten_since(self, storage: Json) -> list[str]:
        """ALTER ... TYPE ... USING can rewrite every value, and leave the type as it was."""
        now = storage and self.storage()
        if not now or now.get("oid") != storage.get("oid"):
            return []
        if changed := self._definitions().changed_since(storage.get("meanings", {})):
            return changed
        if "view" in now:
            is_redefined = now["view"] != storage.get("view")
            return [name for name in self.types if is_redefined and name not in self.info.keys]
        # With another number, a column was dropped and added again. Its xid changes with any ALTER.
        compared = 1 if now["files"] == storage["files"] else 2
        before = storage["columns"]
        return [
            name
            for name, each in now["columns"].items()
            if before.get(name, each)[:compared] != each[:compared]
        ]


def is_refusal(error: psycopg.Error) -> bool:
    return error.diag.source_function == "check_enable_rls"


def rows_hidden(table: str, *, can_accept: bool = True) -> StageError:
    message = (
        f"row-level security may hide rows of {table} from this role. Give the role BYPASSRLS, or a policy "
        "FOR SELECT USING (true) and no restrictive one"
    )
    accept = ". To read only the rows that it sees, set visibleRowsOnly: true" if can_accept else ""
    return StageError(message + accept, reason="RowsHidden", retryable=True)


def require_all_rows(session: Session, name: str, source: str) -> None:
    """For the rest of the transaction. `source` is what follows FROM."""
    probe = f"SELECT FROM {source} LIMIT 0"
    try:
        session.run(f"SAVEPOINT probe; SET LOCAL row_security = off; {probe}; RELEASE probe")
    except psycopg.Error as error:
        if not is_refusal(error):
            raise
        # The server also refuses a role whose policies show it every row.
        session.run(f"ROLLBACK TO probe; RELEASE probe; SET LOCAL row_security = on; {probe}")
        guarded = dict(session.rows(_GUARDED))
        if not guarded or any(guarded.values()):
            raise rows_hidden(next((each for each in guarded if guarded[each]), name)) from None
