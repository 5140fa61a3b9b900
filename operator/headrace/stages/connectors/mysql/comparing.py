"""MySQL and MariaDB as a source or a target of `headrace verify`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.stages.connectors.mysql.binlog.position import log_end, order
from headrace.stages.connectors.mysql.catalog import Listed, Relation, describe
from headrace.stages.connectors.mysql.columns import INTEGER_BYTES, TEXTS, Column
from headrace.stages.connectors.mysql.quoting import literal, quote
from headrace.stages.connectors.mysql.read.log import SPLIT
from headrace.stages.connectors.mysql.read.progress import Progress
from headrace.stages.connectors.mysql.read.snapshot import begin_snapshot
from headrace.stages.connectors.mysql.read.source import Chosen, MySqlSource, choose
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.ddl import find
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
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.write_options import Placement

_KINDS: dict[str, Kind] = {"decimal": "Number", "char": "Padded"}
_FORMS = {
    "text": "CONVERT({0} USING utf8mb4)",
    "digits": "CONVERT({0} + 0 USING utf8mb4)",
    "whole": "CAST({0} AS SIGNED)",
    "decimal": "CAST({0} AS DECIMAL(35,0))",
    "exact": "CAST({0} AS BINARY)",
    "same": "{0} <=> {1}",
    "rtrim": "RTRIM({0})",
    "lower": "LOWER({0})",
    "upper": "UPPER({0})",
    "beyond_ascii": "OCTET_LENGTH({0}) <> CHAR_LENGTH({0})",
    "sha256": "CONVERT(SHA2({0}, 256) USING utf8mb4)",
}


class ComparedMySql(HashingDatabase[Session]):
    def __init__(self, context: Context, connection: str) -> None:
        super().__init__(context, connection)
        self._chosen: dict[str, Chosen] = {}

    def _connect(self) -> Session:
        return Session(self._connection)

    def _set_up(self, session: Session) -> None:
        session.run("SET SESSION TRANSACTION READ ONLY")
        session.run(f"SET group_concat_max_len = {2**30}")
        if not session.is_mariadb:
            # It would otherwise give a table's UPDATE_TIME of up to a day ago.
            session.run("SET information_schema_stats_expiry = 0")

    def tables(self, config: DatabaseRead) -> dict[str, SourceTable]:
        self._chosen = choose(self._session, config, self._context)
        return {name: each.entry for name, each in self._chosen.items()}

    @contextmanager
    def source(self, name: str, entry: SourceTable) -> Iterator[TableSource]:
        with self._snapshot():
            yield MySqlSource(self._session, self._chosen[name].found, entry, self._context)

    @contextmanager
    def target(self, placement: Placement) -> Iterator[TableSource | None]:
        relation = Relation(placement.schema or self._session.config.database, placement.table)
        if not (columns := describe(self._session, relation).columns):
            yield None
            return
        entry = whole_table(relation.name, [each.name for each in columns])
        with self._snapshot():
            yield MySqlSource(self._session, Listed(relation, "BASE TABLE", None, None), entry, self._context)

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        begin_snapshot(self._session)
        yield
        self._session.run("COMMIT")

    def defaulted(self, placement: Placement) -> set[str]:
        relation = Relation(placement.schema or self._session.config.database, placement.table)
        found = find(self._session, relation)
        return set(found.has_default if found else ())

    def literal(self, text: str) -> str:
        return literal(text)

    def column_type(self, name: str, arrow: pa.DataType) -> ColumnType:
        own = Column.parsed("", name).kind
        return ColumnType(name, _KINDS.get(own) or kind_of(arrow), own in INTEGER_BYTES)

    def one_of(self, column: str, type_: ColumnType, texts: Sequence[str]) -> str | None:
        if type_.is_integer:
            values = [each for each in texts if re.fullmatch(r"-?\d+", each)]
        elif type_.kind in ("Text", "Padded"):
            values = list(map(literal, texts))
            # An index serves only this case. In others, the column's type may refuse a value.
            if not (type_.name.startswith(("char", "varchar")) and all(map(str.isascii, texts))):
                column = f"CONVERT({column} USING utf8mb4)"
        else:
            return None
        return f"{column} IN ({', '.join(values)})" if values else "FALSE"

    def hash_family(self) -> str:
        return "mysql"

    def row_hash(self, columns: Sequence[HashedColumn], *, is_native: bool, is_source: bool) -> str:
        number, long = _hash_of(_row_text(columns)), _unbounded(columns)
        # CONCAT_WS would skip what is too long to be spelt. Such a row differs from all on the other side.
        number = f"IF({' OR '.join(map(_is_too_long, long))}, NULL, {number})" if long else number
        return f"COALESCE({number}, {2 ** (62 if is_source else 61)})"

    def reads_in_order(self, table: TableSource, column: str) -> bool:
        assert isinstance(table, MySqlSource)
        return table.primary_key == (column,)

    def block_hash(self, columns: Sequence[HashedColumn], key: str, rows: str, *, is_source: bool) -> str:
        """InnoDB reads a key's range in order. Another order, or a text cut short, only fails to match."""
        text = _row_text(columns)
        if long := " OR ".join(f"OCTET_LENGTH({each}) > {LONG_BYTES}" for each in _unbounded(columns)):
            own = self.row_hash(columns, is_native=False, is_source=is_source)
            text = f"IF({long}, CONCAT('#', {own}, ','), {text})"
        joined = f"GROUP_CONCAT({text} SEPARATOR '')"
        return f"SELECT count(*) AS n, COALESCE({_hash_of(joined)}, 0) AS hash FROM {rows}"

    def forms(self) -> Mapping[str, str]:
        return _FORMS

    def operand(self, table: TableSource, column: str, type_: ColumnType) -> Operand | None:
        name, own = quote(column), Column.parsed("", type_.name).kind
        if type_.is_integer or own == "decimal":
            return Operand(name, "Number")
        if own in ("char", "varchar", "enum", *TEXTS):
            return Operand(f"CONVERT({name} USING utf8mb4)", "Text", _is_too_long(name))
        return None

    def select_with(
        self, table: TableSource, numbers: Mapping[str, str], columns: Sequence[str], condition: str
    ) -> Iterator[Batch]:
        assert isinstance(table, MySqlSource)
        return table.select_with(numbers, columns, condition)

    def quotient(self, dividend: str, divisor: int) -> str:
        return f"{dividend} DIV {divisor}"

    def recently_written(
        self, table: TableSource, delivered: str | None, since: datetime | None
    ) -> str | None:
        """The server knows only when the table was last written, and forgets that at a restart."""
        found = self._chosen[table.info.name].found
        if not (found and since):
            return None
        query = f"SELECT UPDATE_TIME FROM information_schema.TABLES WHERE {found.relation.where()}"
        written = self._session.value(query)
        return written and str(written.replace(tzinfo=UTC) > since).upper()

    def may_have_deleted(self, table: TableSource, since: datetime | None) -> bool:
        return self.recently_written(table, None, since) != "FALSE"

    def log_end(self) -> Json:
        end = log_end(self._session)
        return order(end.file, end.offset)

    def log_reading(self, end: Json, splits: Mapping[str, Json] | None) -> LogReading:
        if splits is None:
            return LogReading()
        progress = Progress.model_validate(splits.get(SPLIT) or {})
        place, is_copying = progress.position, any(each.needs for each in progress.tables.values())
        return LogReading(bool(place and not is_copying and order(place.file, place.offset) >= end))


def _hash_of(text: str) -> str:
    return f"CAST(CONV(LEFT(SHA2({text}, 256), 15), 16, 10) AS UNSIGNED)"


def _unbounded(columns: Sequence[HashedColumn]) -> list[str]:
    def is_short(type_: str) -> bool:
        size = re.fullmatch(r"(?:var)?char\((\d+)\)", type_)
        return bool(size and int(size[1]) * 4 <= LONG_BYTES)

    long = ("Text", "Json", "Bytes")
    return [each.sql for each in columns if each.type.kind in long and not is_short(each.type.name)]


def _row_text(columns: Sequence[HashedColumn]) -> str:
    """The separator's collation has each column converted, but only if it is in another character set."""
    pairs = ((_as_text(each), each.is_free_text) for each in columns)
    parts = (f"CHAR_LENGTH({text}), ',', {text}" if is_free else f"{text}, ','" for text, is_free in pairs)
    return f"CONCAT_WS(_utf8mb4'' COLLATE utf8mb4_bin, {', '.join(parts)})"


def _as_text(column: HashedColumn) -> str:
    name, type_ = column.sql, column.type
    # Only an unsigned integer can be filled with zeros.
    if type_.is_integer and "unsigned" not in type_.name:
        return name
    if type_.kind in ("Text", "Padded") and type_.name.startswith(("char(", "varchar(", *TEXTS)):
        return name
    if type_.kind in ("Moment", "Time"):
        has_fraction = Column.parsed("", type_.name).size
        return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {name}))" if has_fraction else name
    forms = {
        **dict.fromkeys(["Number", "Boolean"], f"{name} + 0"),
        # Left to itself the server spells a FLOAT with six digits.
        "Float": f"CAST({name} AS DOUBLE)",
        # No bytes must be more than NULL.
        "Bytes": f"CONCAT('x', LOWER(HEX({name})))",
    }
    return forms.get(type_.kind, f"CONVERT({name} USING utf8mb4)")


def _is_too_long(value: str) -> str:
    """A function gives NULL for a text beyond max_allowed_packet."""
    return f"OCTET_LENGTH({value}) > @@max_allowed_packet DIV 4"
