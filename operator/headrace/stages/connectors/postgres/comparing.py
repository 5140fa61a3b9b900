"""PostgreSQL as a source or a target of `headrace verify`."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.config import DEFAULT_SCHEMA
from headrace.stages.connectors.postgres.quoting import literal, quote
from headrace.stages.connectors.postgres.read.log import SPLIT
from headrace.stages.connectors.postgres.read.packed import read_packed
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.read.values import copy_out
from headrace.stages.connectors.postgres.session import Session, explaining
from headrace.stages.connectors.postgres.slots import LogEnd, list_slots, new_slot_name
from headrace.stages.connectors.postgres.write.encoding import PostgresEncoder
from headrace.stages.database.comparing import (
    LONG_BYTES,
    ColumnType,
    HashedColumn,
    HashingDatabase,
    Kind,
    LogReading,
    Operand,
    kind_of,
    whole_table,
)
from headrace.stages.database.read.selection import announce, select_tables
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.write_options import Placement

# One scan takes one core of the server, as a copy does.
_SETTINGS = "SET default_transaction_read_only = on; SET max_parallel_workers_per_gather = 0"
_TEXT_KINDS: dict[Kind, str] = {
    "Number": r"numeric(\(.*\))?",
    "Padded": r"character\(\d+\)|bpchar",
    "Text": r"text|character varying(\(\d+\))?",
}
# Faster than hashing a row's text. All of a value must go into its hash: a numeric's own leaves out the
# sign, and a bigint's or a timestamp's folds the two halves into one.
_HASHES = {
    "smallint": "hashint2extended({value}, {seed})",
    "integer": "hashint4extended({value}, {seed})",
    "bigint": "hashint8extended({value}, {value} # {seed})",
    # Its magnitude is not mixed in, so it is hashed again. Without bounds, infinity would hash as NaN does.
    "numeric()": "hashint8extended(hash_numeric_extended({value}, {seed}), {seed} # ({value} < 0)::int)",
    "boolean": "hashint4extended({value}::int, {seed})",
    "real": "hashfloat4extended({value}, {seed})",
    "double precision": "hashfloat8extended({value}, {seed})",
    "character": 'hashbpcharextended({value} COLLATE "C", {seed})',
    "uuid": "uuid_hash_extended({value}, {seed})",
    "timestamp with time zone": "hashtextextended(encode(timestamptz_send({value}), 'hex'), {seed})",
    "timestamp without time zone": "hashtextextended(encode(timestamp_send({value}), 'hex'), {seed})",
}
# A column's own collation may take different texts for the same.
_HASH_OF_TEXT = 'hashtextextended({value}::text COLLATE "C", {seed})'
_FORMS = {
    "text": "{0}::text",
    "digits": "{0}::text",
    "moment": "{0}::timestamptz",
    "whole": "{0}::bigint",
    "decimal": "{0}::numeric",
    "exact": '({0} COLLATE "C")',
    "same": "{0} IS NOT DISTINCT FROM {1}",
    "like": "{0} COLLATE \"C\" LIKE {1} ESCAPE ''",
    "||": "{0} || {1}",
    "rtrim": "rtrim({0}, ' ')",
    "lower": 'lower({0} COLLATE "C")',
    "upper": 'upper({0} COLLATE "C")',
    "beyond_ascii": "octet_length({0}) <> length({0})",
    "sha256": "encode(sha256(textsend({0})), 'hex')",
}
_HAS_DELETES = """
    SELECT pg_is_in_recovery()
           OR bool_or(pg_stat_get_tuples_deleted(part) > 0 OR pg_relation_filenode(part) <> part)
    FROM unnest(ARRAY(SELECT relid::oid FROM pg_partition_tree(%s::oid)) || %s::oid) part
"""
_IS_IN_ORDER = """
    SELECT NOT EXISTS (
        SELECT FROM pg_stats s
        WHERE (schemaname, tablename, s.attname) = (nspname, relname, a.attname) AND abs(correlation) < 0.8
    )
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute a ON attrelid = c.oid AND attname = %s
    JOIN pg_constraint k ON conrelid = c.oid AND contype = 'p' AND conkey = ARRAY[attnum]
    WHERE c.oid = %s::regclass AND relkind = 'r' AND NOT relhassubclass
"""
# A function takes 100 arguments, and a column up to three.
_COLUMNS_IN_A_CALL = 33
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Transactions do not commit in the order of their numbers, and an update need not change anything.
_NEWEST_ROWS_IN_DOUBT = 100


class _ReadingSession(Session):
    reader: Reader


class ComparedPostgres(HashingDatabase[_ReadingSession]):
    def __init__(self, context: Context, connection: str) -> None:
        super().__init__(context, connection)
        self._relations: dict[str, Relation] = {}

    def _connect(self) -> _ReadingSession:
        return _ReadingSession(self._connection, "headrace verify")

    def _set_up(self, session: _ReadingSession) -> None:
        session.reader = Reader(session, self._context)
        session.run(_SETTINGS)

    @property
    def _reader(self) -> Reader:
        return self._session.reader

    def tables(self, config: DatabaseRead) -> dict[str, SourceTable]:
        with explaining("list the tables"):
            catalog = self._reader.catalog
            found = self._relations = catalog.relations()
            tables = {name for name, each in found.items() if each.kind in "rp" and not each.is_partition}
            qualified = config.database({config.connection: self._connection.config}).qualified
            chosen = select_tables(config, qualified, tables, found.keys() - tables)
            announce(chosen, self._context, lambda name: catalog.describe(found[name]).columns)
        return chosen

    @contextmanager
    def source(self, name: str, entry: SourceTable) -> Iterator[TableSource]:
        with self._reader.snapshot(name, None if entry.query else self._relations[name]) as table:
            if table and entry.method == "LogBased":
                entry = entry.but(keys=entry.keys or list(table.log_keys))
            yield self._reader.rows(name, entry, table)

    @contextmanager
    def target(self, placement: Placement) -> Iterator[TableSource | None]:
        with explaining(f"read {placement}"):
            found = self._reader.catalog.find(placement.schema or DEFAULT_SCHEMA, placement.table)
        if found is None:
            yield None
            return
        name = found.relation.name
        with self._reader.snapshot(name, found.relation) as table:
            yield self._reader.rows(name, whole_table(name, list(found.columns)), table)

    def defaulted(self, placement: Placement) -> set[str]:
        found = self._reader.catalog.find(placement.schema or DEFAULT_SCHEMA, placement.table)
        return {name for name, each in found.columns.items() if each.has_default} if found else set()

    def literal(self, text: str) -> str:
        return literal(text)

    def column_type(self, name: str, arrow: pa.DataType) -> ColumnType:
        if pa.types.is_list(arrow):
            return ColumnType(name, "List", element=self.column_type(name[:-2], arrow.value_type))
        if arrow != pa.string():
            return ColumnType(name, kind_of(arrow), name in ("smallint", "integer", "bigint"))
        kinds = (kind for kind, pattern in _TEXT_KINDS.items() if re.fullmatch(pattern, name))
        return ColumnType(name, next(kinds, "Other"))

    def normalized(self, values: pa.Array, type_: ColumnType) -> pa.Array:
        query = (
            f"SELECT CASE WHEN v IS NOT NULL THEN concat(v::{type_.name}) END "
            "FROM unnest(%s::text[]) WITH ORDINALITY AS u (v, place) ORDER BY place"
        )
        with explaining(f"read values as {type_.name}"):
            session = self._session
            rows = session.rows(query, PostgresEncoder(session.currency).text(values, type_.name).to_pylist())
        return pa.array([text for (text,) in rows], pa.string())

    def one_of(self, column: str, type_: ColumnType, texts: Sequence[str]) -> str | None:
        if type_.is_integer:
            values = [each for each in texts if re.fullmatch(r"-?\d+", each)]
        elif type_.name == "uuid":
            values = [literal(each) for each in texts if _UUID.fullmatch(each)]
        elif type_.kind == "Text":
            # An enum is read as text, and would refuse a label that it lacks.
            column, values = f"{column}::text", [literal(each) for each in texts if "\0" not in each]
        else:
            return None
        return f"{column} IN ({', '.join(values)})" if values else "FALSE"

    def hash_family(self) -> str:
        """The native hash is of bytes, which mean other characters in another encoding."""
        return f"postgres {self._session.value('SHOW server_encoding')}"

    def row_hash(self, columns: Sequence[HashedColumn], *, is_native: bool, is_source: bool) -> str:
        if is_native:
            mixed = " # ".join(_hashed(column, place) for place, column in enumerate(columns))
            # Hashed once more, or a sum could miss values that two rows have swapped.
            return f"hashfloat8extended(({mixed})::float8, 0)"
        return _hash_of(_row_text(columns))

    def reads_in_order(self, table: TableSource, column: str) -> bool:
        """Where rows are stored in another order, each would cost a page."""
        return table.has_versions and bool(self._session.value(_IS_IN_ORDER, column, table.relation))

    def block_hash(self, columns: Sequence[HashedColumn], key: str, rows: str, *, is_source: bool) -> str:
        text = _row_text(columns)
        unbounded = (each for each in columns if each.is_free_text or each.type.kind == "Bytes")
        sizes = (each.sql if each.type.kind == "Bytes" else _as_text(each) for each in unbounded)
        if long := ", ".join(f"octet_length({each})" for each in sizes):
            own = f"concat('#', {_hash_of(text)}, ',')"
            text = f"CASE WHEN greatest({long}) > {LONG_BYTES} THEN {own} ELSE {text} END"
        joined = _hash_of("string_agg(line, '')")
        lines = f"SELECT {text} AS line FROM {rows} ORDER BY {key}"
        return f"SELECT count(*) AS n, coalesce({joined}, 0) AS hash FROM ({lines}) lines"

    def forms(self) -> Mapping[str, str]:
        return _FORMS if self.hash_family() == "postgres UTF8" else {}

    def operand(self, table: TableSource, column: str, type_: ColumnType) -> Operand | None:
        name = quote(column)
        if type_.is_integer or type_.kind == "Boolean":
            return Operand(name, type_.kind)
        if type_.kind == "Number" and type_.name.startswith("numeric("):
            return Operand(name, "Number", f"{name} = 'NaN'")
        if type_.kind == "Moment":
            return Operand(name, "Moment", f"{name} < '0001-01-01' OR {name} >= '10000-01-01'")
        if type_.kind in ("Text", "Padded", "Other"):
            is_plain = type_.kind == "Text" and column not in dict(table.info.custom)
            # Two columns with collations of their own could not be joined.
            return Operand(f'({f"{name}::text" if is_plain else _output(name)}) COLLATE "C"', "Text")
        return None

    def select_with(
        self, table: TableSource, numbers: Mapping[str, str], columns: Sequence[str], condition: str
    ) -> Iterator[Batch]:
        for raw in self._texts_with(table, numbers, columns, condition):
            yield from table.records(raw)

    def _texts_with(
        self, table: TableSource, numbers: Mapping[str, str], columns: Sequence[str], condition: str
    ) -> Iterator[Batch]:
        rest: str | None = condition
        # The user's condition may be costly to begin, and would be for each range of pages.
        if table.has_versions and table.where == "TRUE":
            custom = dict(table.info.custom)
            plain = [
                name
                for name in columns
                if name not in custom and re.fullmatch(_TEXT_KINDS["Text"], table.types[name])
            ]
            texts = {
                name: f"{quote(name)}::text" if name in plain else _output(quote(name)) for name in columns
            }
            rest = yield from read_packed(self._session, table.relation, texts, numbers, condition)
        if rest:
            items = ", ".join([*map(quote, columns), *numbers.values()])
            query = f"SELECT {items} FROM {table.relation} WHERE {rest}"
            yield from copy_out(self._session, query, [*columns, *numbers], self._context.batch_size)

    def grouped(self, table: TableSource, query: str) -> list[tuple[int, ...]]:
        """The planner cannot tell that the groups are few, and would sort the whole table on disk."""
        self._session.run("SET LOCAL enable_sort = off")
        rows = table.numbers(query)
        self._session.run("SET LOCAL enable_sort TO DEFAULT")
        return rows

    def quotient(self, dividend: str, divisor: int) -> str:
        return f"{dividend} / {divisor}"

    def recently_written(
        self, table: TableSource, delivered: str | None, since: datetime | None
    ) -> str | None:
        """Rows say which transaction wrote them. One that is no newer than a delivered row was read too."""
        if not table.has_versions:
            return None
        ages = f"SELECT age(xmin) AS age FROM {table.relation} WHERE {table.where}"
        if delivered:
            ages += f" AND {delivered} ORDER BY 1 LIMIT {_NEWEST_ROWS_IN_DOUBT}"
        age = self._session.value(f"SELECT max(age) FROM ({ages}) ages")
        return "TRUE" if age is None else f"age(xmin) < {age}"

    def may_have_deleted(self, table: TableSource, since: datetime | None) -> bool:
        """The server counts deletes, but does not say when they were. A standby counts none.

        Nor does it count a truncate, which gives the table another file.
        """
        if not table.has_versions:
            return True
        oid = self._relations[table.info.name].oid
        return bool(self._session.value(_HAS_DELETES, oid, oid))

    def log_end(self) -> Json:
        with explaining("find the end of the log"):
            return LogEnd.now(self._session).flushed(self._session)

    def log_reading(self, end: Json, splits: Mapping[str, Json] | None) -> LogReading:
        """A Job confirms a position once its targets have all before it."""
        with explaining("list the replication slots"):
            slots = list(list_slots(self._session).values())
        if splits is not None:
            own = [each for each in slots if each.name == (splits.get(SPLIT) or {}).get("slot")]
        else:
            job = new_slot_name(self._context).rsplit("_", 2)[0]
            own = [each for each in slots if each.name.rsplit("_", 2)[0] == job]
        if not own:
            return LogReading()
        active = [each for each in own if each.active]
        return LogReading(all((each.confirmed or 0) >= end for each in active or own), bool(active))


def _hashed(column: HashedColumn, place: int) -> str:
    """Each column has a seed of its own, and a number of its own for NULL."""
    name, numbers = column.sql, random.Random(place)
    seed, null = numbers.getrandbits(63), numbers.getrandbits(63)
    if column.is_same_type:
        type_ = re.sub(r"\(\d+\)", "", re.sub(r"\(\d+,\d+\)", "()", column.type.name))
        hashed = _HASHES.get(type_, _HASH_OF_TEXT).format(value=name, seed=seed)
    else:
        is_plain = column.type.is_integer or column.type.name == ""
        hashed = _HASH_OF_TEXT.format(value=name if is_plain else _output(name), seed=seed)
    return f"coalesce({hashed}, {null})"


def _output(value: str) -> str:
    """As a query gives it, which a cast to text does not for every type."""
    return f"CASE num_nulls({value}) WHEN 0 THEN concat({value}) END"


def _hash_of(text: str) -> str:
    """`textsend` gives the client's encoding, which is UTF-8."""
    return f"('x' || left(encode(sha256(textsend({text})), 'hex'), 15))::bit(60)::bigint"


def _row_text(columns: Sequence[HashedColumn]) -> str:
    pairs = ((_as_text(each), each.is_free_text) for each in columns)
    parts = [
        f"length({text}), ','::text, {text}" if is_free else f"{text}, ','::text" for text, is_free in pairs
    ]
    starts = range(0, len(parts), _COLUMNS_IN_A_CALL)
    return " || ".join(f"concat({', '.join(parts[at : at + _COLUMNS_IN_A_CALL])})" for at in starts)


def _as_text(column: HashedColumn) -> str:
    name, type_ = column.sql, column.type
    forms = {"Boolean": f"{name}::int", "Float": f"{name}::float8", "Bytes": f"'x' || encode({name}, 'hex')"}
    is_instant = type_.kind == "Moment" and "with time zone" in type_.name
    value = f"{name} AT TIME ZONE 'UTC'" if is_instant else forms.get(type_.kind, name)
    if not column.is_free_text:
        return value
    return _output(value) if type_.kind in ("Padded", "Other") else f"({value})::text"
