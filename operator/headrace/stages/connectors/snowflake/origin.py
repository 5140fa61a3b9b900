"""Reads each of a stage's tables by its method, as Arrow: once, or round after round with `follow`."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from snowflake.connector.constants import FIELD_ID_TO_NAME
from snowflake.connector.cursor import ResultMetadata

from headrace.api.errors import StageError
from headrace.api.model import Json, seconds
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.origin import Cursor, Emission, Origin, Position
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import find_field
from headrace.stages.connectors.snowflake.catalog import SnowflakeCatalog, Table
from headrace.stages.connectors.snowflake.config import SnowflakeRead
from headrace.stages.connectors.snowflake.quoting import listed, literal, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.native_sql import bound
from headrace.stages.database.read.bookmark import table_cursors
from headrace.stages.database.read.copying import copy_table, is_due
from headrace.stages.database.read.selection import announce, select_columns, select_tables, with_exclusions
from headrace.stages.database.read.source import FLAG, TableSource
from headrace.stages.database.read_options import SourceTable

_TYPES = {
    "REAL": pa.float64(),
    "TEXT": pa.string(),
    "BINARY": pa.binary(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    **dict.fromkeys(["TIMESTAMP_LTZ", "TIMESTAMP_TZ"], pa.timestamp("us", "UTC")),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "GEOGRAPHY", "GEOMETRY"], pa.json_()),
}
_DIGITS_OF_BIGINT = 18
# Snowflake writes these into JSON bare. The first is an SQL NULL in an array.
_NOT_JSON = "undefined|NaN|-?Infinity"
_STRING_OR_NOT_JSON = re.compile(rf'"(?:[^"\\]|\\.)*"|({_NOT_JSON})')


class SnowflakeOrigin(Origin):
    def __init__(self, config: SnowflakeRead, context: Context) -> None:
        self._config = config
        self._context = context
        self._session = Session(context.connections[config.connection])
        self._catalog = SnowflakeCatalog(self._session)

    def read(self, start: Position) -> Generator[Emission, None, None]:
        config, stopping, position = self._config, self._context.stopping, start
        names = [self._session.config.qualified(each.name) for each in config.entries() if not each.query]
        while True:
            with self._session.explaining("list the tables"):
                found = {each.name: each for each in self._catalog.tables_for(names)}
            views = {name for name, each in found.items() if each.is_view}
            chosen = select_tables(config, self._session.config.qualified, found.keys() - views, views)
            for name, entry in self._announce(chosen, found).items():
                table = None if entry.query else found[name]
                for emission in self._copy(name, entry, table, position.splits.get(name)):
                    position = position.then(emission.position)
                    yield emission
            if not config.follow:
                return
            yield Emission(lag_seconds=0)
            if stopping.wait(seconds(config.poll_interval)):
                return

    def cursors(self, splits: Mapping[str, Json]) -> Iterator[Cursor]:
        return table_cursors(splits)

    def close(self) -> None:
        self._session.close()

    def _copy(self, name: str, entry: SourceTable, table: Table | None, stored: Json) -> Iterator[Emission]:
        context = self._context
        if context.writer.owns(name) and is_due(name, entry, stored, self._config, context):
            with self._session.explaining(f"read {name}"):
                info = TableInfo(name=name, keys=self._catalog.primary_key(table) if table else ())
                relation = self._catalog.quoted(table.schema, table.table) if table else ""
                rows = SnowflakeSource(self._session, context, info, relation, entry)
                yield from copy_table(rows, rows.entry, stored, self._config, context, long_running=set())

    def _announce(
        self, chosen: Mapping[str, SourceTable], found: Mapping[str, Table]
    ) -> dict[str, SourceTable]:
        with self._session.explaining("list the columns"):
            return announce(
                chosen,
                self._context,
                lambda name: [each["name"] for each in self._catalog.columns(found[name])],
            )


class SnowflakeSource(TableSource):
    dialect = "snowflake"

    def __init__(
        self, session: Session, context: Context, info: TableInfo, relation: str, entry: SourceTable
    ) -> None:
        """`relation` is the table, quoted. An entry with a query needs none."""
        self._session = session
        self._size = context.batch_size
        query, where = (bound(text or "", context.parameters, literal) for text in (entry.query, entry.where))
        self.relation = f"({query.strip().rstrip(';')}\n) q" if query else relation
        self.where = f"({where}\n)" if where else "TRUE"
        found = {
            each.name: each for each in session.execute(f"SELECT * FROM {self.relation} LIMIT 0").description
        }
        self.entry = _with_actual_names(entry, list(found))
        keys = tuple(self.entry.keys or info.keys)
        chosen = select_columns(info.name, self.entry, list(found), keys)
        info = info.but(keys=keys if set(chosen).issuperset(keys) else ())
        self.info = with_exclusions(info, self.entry, list(found))
        self._schema = pa.schema({name: _arrow_type(info.name, found[name]) for name in chosen})
        self.types = {field.name: str(field.type) for field in self._schema}
        self.key = self._key() if self.entry.replication_key else ""

    def select(
        self, condition: str, order: str = "", columns: Sequence[str] = (), flag: str | None = None
    ) -> Iterator[Batch]:
        schema = pa.schema(map(self._schema.field, columns or self.types))
        items = listed(schema.names) + (f", CASE WHEN {flag} THEN 1 END AS {FLAG}" if flag else "")
        schema = schema.append(pa.field(FLAG, pa.int64())) if flag else schema
        cursor = self._session.execute(f"SELECT {items} FROM {self.relation} WHERE {condition} {order}")
        for chunk in cursor.fetch_arrow_batches(force_microsecond_precision=True):
            # Each chunk comes in the narrowest types that hold its own values.
            values = [_typed(column, field.type) for column, field in zip(chunk.columns, schema, strict=True)]
            whole = pa.table(values, schema=schema)
            yield from (whole.slice(start, self._size) for start in range(0, whole.num_rows, self._size))

    def numbers(self, query: str) -> list[tuple[int, ...]]:
        return [tuple(map(int, row)) for row in self._session.execute(query).fetchall()]

    def records(self, raw: Batch | None) -> list[Batch]:
        return [self._schema.empty_table() if raw is None else raw]

    def quote(self, column: str) -> str:
        return quote(column)

    def key_literal(self, text: str) -> str:
        """Left to itself, Snowflake may round text that it compares with a number."""
        kind = self._schema.field(self.entry.replication_key).type
        is_exact = pa.types.is_decimal(kind) or pa.types.is_integer(kind)
        return f"{literal(text)}::NUMBER(38, {getattr(kind, 'scale', 0)})" if is_exact else literal(text)

    def replication_keys(self, raw: Batch) -> pa.Array:
        return raw[self.entry.replication_key].combine_chunks()

    def _key(self) -> str:
        """A time is compared as it is read, or the row at the bookmark would seem to lie beyond it."""
        field = self._schema.field(self.entry.replication_key)
        is_time = pa.types.is_timestamp(field.type)
        return f"DATE_TRUNC('MICROSECOND', {quote(field.name)})" if is_time else quote(field.name)


def _typed(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if kind == pa.json_():
        texts = column.cast(pa.string()).combine_chunks()
        if (suspect := pc.match_substring_regex(texts, _NOT_JSON).fill_null(False)).true_count:
            valid = [_STRING_OR_NOT_JSON.sub(_as_json, each) for each in texts.filter(suspect).to_pylist()]
            column = pa.chunked_array([pc.replace_with_mask(texts, suspect, pa.array(valid, pa.string()))])
    return column.cast(kind, safe=not pa.types.is_time(kind))


def _as_json(found: re.Match[str]) -> str:
    return found[0] if not found[1] else "null" if found[1] == "undefined" else f'"{found[1]}"'


def _with_actual_names(entry: SourceTable, present: Sequence[str]) -> SourceTable:
    """Users write `id` for the column `ID`."""

    def actual(name: str) -> str:
        return find_field(name, present) or name

    lists = {each: list(map(actual, getattr(entry, each))) for each in ("keys", "columns", "exclude_columns")}
    return entry.but(**lists, replication_key=entry.replication_key and actual(entry.replication_key))


def _arrow_type(table: str, column: ResultMetadata) -> pa.DataType:
    kind = FIELD_ID_TO_NAME[column.type_code]
    if kind == "FIXED":
        is_small = not column.scale and (column.precision or 38) <= _DIGITS_OF_BIGINT
        return pa.int64() if is_small else pa.decimal128(38, column.scale or 0)
    if kind not in _TYPES:
        message = f"the column '{column.name}' of {table} is a {kind}; cast it in a query, or exclude it"
        raise StageError(message, reason="UnsupportedType")
    return _TYPES[kind]
