"""The rows of one table or query, as Arrow."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from snowflake.connector.constants import FIELD_ID_TO_NAME
from snowflake.connector.cursor import ResultMetadata

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import find_field
from headrace.stages.connectors.snowflake.names import listed, literal, quote
from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.read_options import SourceTable
from headrace.stages.database.selection import select_columns, with_exclusions
from headrace.stages.database.source import FLAG, TableSource
from headrace.stages.database.statements import bound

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


class Rows(TableSource):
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
        self.entry = _as_spelt(entry, list(found))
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


def _as_spelt(entry: SourceTable, present: Sequence[str]) -> SourceTable:
    """Users write `id` for the column `ID`."""

    def spelt(name: str) -> str:
        return find_field(name, present) or name

    lists = {each: list(map(spelt, getattr(entry, each))) for each in ("keys", "columns", "exclude_columns")}
    return entry.but(**lists, replication_key=entry.replication_key and spelt(entry.replication_key))


def _arrow_type(table: str, column: ResultMetadata) -> pa.DataType:
    kind = FIELD_ID_TO_NAME[column.type_code]
    if kind == "FIXED":
        is_small = not column.scale and (column.precision or 38) <= _DIGITS_OF_BIGINT
        return pa.int64() if is_small else pa.decimal128(38, column.scale or 0)
    if kind not in _TYPES:
        message = f"the column '{column.name}' of {table} is a {kind}; cast it in a query, or exclude it"
        raise StageError(message, reason="UnsupportedType")
    return _TYPES[kind]
