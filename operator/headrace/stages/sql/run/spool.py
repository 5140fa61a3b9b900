"""Records that wait: in memory up to a bound, and beyond that in files which are mapped back in."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin import sql
from headrace.plugin.casts import as_lasting_text
from headrace.plugin.times import BEGINNING, TIME
from headrace.plugin.typed_text import DIGITS, SCALE

MEMORY_BYTES = 32 * 2**20
_MOST_PIECES = 64


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spilled: list[pa.Table] = []
        self._recent: list[pa.Table] = []
        self._recent_bytes = 0
        # The fields outlast the records, so that a query still finds them.
        self._shape = pa.table({})

    def __len__(self) -> int:
        return sum(each.num_rows for each in (*self._spilled, *self._recent))

    def append(self, table: pa.Table) -> None:
        if not table.num_rows:
            if table.schema != self._shape.schema:
                self._shape = stacked([self._shape, table.schema.empty_table()])
            return
        self._recent.append(table.replace_schema_metadata())
        self._recent_bytes += table.nbytes
        if self._recent_bytes > MEMORY_BYTES:
            self._spilled.append(self._on_disk(stacked(self._recent)))
            self._recent, self._recent_bytes = [], 0
        elif len(self._recent) > _MOST_PIECES:
            self._recent = [stacked(self._recent).combine_chunks()]

    def table(self) -> pa.Table:
        return stacked([*self._spilled, *self._recent] or [self._shape])

    def earliest(self) -> int | None:
        return min((_span(each)[0] for each in (*self._spilled, *self._recent)), default=None)

    def latest(self) -> int:
        return max((_span(each)[1] for each in (*self._spilled, *self._recent)), default=BEGINNING)

    def replace(self, tables: Iterable[pa.Table]) -> None:
        """The new tables may be made from the old ones as they are asked for."""
        last = [*self._spilled, *self._recent][-1:]
        self._spilled, self._recent, self._recent_bytes = [], [], 0
        tables = chain([each.slice(0, 0) for each in last], tables)
        for table in tables:
            self.append(table)

    def forget_before(self, moment: int) -> None:
        """A file stays until all its records are that old."""
        spilled = [each for each in self._spilled if _span(each)[1] >= moment]
        self.replace(each.filter(pc.greater_equal(moments(each), moment)) for each in list(self._recent))
        self._spilled[:0] = spilled

    def _on_disk(self, table: pa.Table) -> pa.Table:
        # The file loses its name at once, and its space when the last table that maps it is gone.
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            with pa.OSFile(file.name, "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
            with pa.memory_map(file.name) as source:
                return pa.ipc.open_stream(source).read_all()


def moments(table: pa.Table) -> pa.ChunkedArray:
    return table[TIME].cast(pa.int64())


def _span(table: pa.Table) -> tuple[int, int]:
    span = pc.min_max(moments(table)).as_py()
    return span["min"], span["max"]


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """One after the other, with the fields of all. Only a column whose type must widen is copied."""
    tables = [each for each in tables if each.num_columns] or tables[:1]
    schemas = list(dict.fromkeys(each.schema for each in tables))
    if len(schemas) <= 1:
        return pa.concat_tables(tables) if len(tables) > 1 else tables[0]
    spelled: dict[str, str] = {}
    tables = [
        each.rename_columns([spelled.setdefault(name.lower(), name) for name in each.column_names])
        for each in tables
    ]
    floats = {field.name.lower() for each in schemas for field in each if pa.types.is_floating(field.type)}
    tables = [_with_doubles(each, floats) for each in tables]
    texts = {field.name.lower() for each in schemas for field in each if field.type == pa.string()}
    tables = _with_stored_numbers([_with_texts(each, floats & texts) for each in tables])
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        with sql.connect() as connection:
            for index, table in enumerate(tables):
                connection.register(f"t{index}", table)
            union = " UNION ALL BY NAME ".join(f"FROM t{index}" for index in range(len(tables)))
            return sql.fetch(connection.sql(union))


def _with_doubles(table: pa.Table, names: set[str]) -> pa.Table:
    """By way of text, as Arrow's own cast makes 100.10000000000001 of the decimal 100.10."""
    for index, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type) and field.name.lower() in names:
            table = table.set_column(index, field.name, table[index].cast(pa.string()).cast(pa.float64()))
    return table


def _with_texts(table: pa.Table, names: set[str]) -> pa.Table:
    """A key that was read as the double 1.0 must meet the `1` that comes once its field is text."""
    for index, field in enumerate(table.schema):
        if pa.types.is_floating(field.type) and field.name.lower() in names:
            query = f"SELECT {as_lasting_text('v', 'DOUBLE')} FROM batch"
            with sql.connect() as connection:
                texts = sql.query(connection, query, pa.table({"v": table[index]})).column(0)
            table = table.set_column(index, field.name, texts)
    return table


def _with_stored_numbers(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Release 0.1.0 stored a source's plain numbers as text, and those must meet the ones that come now."""
    number, cast = pa.decimal128(DIGITS, SCALE), []
    numbers = {field.name for table in tables for field in table.schema if field.type == number}
    for table in tables:
        for index, field in enumerate(table.schema if numbers else ()):
            if field.name in numbers and field.type == pa.string():
                with suppress(pa.ArrowInvalid):
                    table = table.set_column(index, field.name, table[index].cast(number))
        cast.append(table)
    return cast


def any_between(table: pa.Table, start: int, end: int) -> bool:
    times = moments(table)
    return bool(pc.any(pc.and_(pc.greater_equal(times, start), pc.less(times, end))).as_py())
