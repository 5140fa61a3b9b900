"""Records that wait: in memory up to a bound, and beyond that in files which are mapped back in."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.plugin.context import PieceStore
from headrace.plugin.snapshots import Snapshot
from headrace.sql.casts import as_lasting_text
from headrace.sql.times import BEGINNING, TIME
from headrace.sql.typed_text import DIGITS, SCALE

MEMORY_BYTES = 32 * 2**20
_MOST_PIECES = 64
_LEAST_ROWS_TO_SHARE = 100_000
# Less than this goes into the snapshot itself.
LEAST_STORED_BYTES = 2**20


@dataclass
class _Piece:
    table: pa.Table
    # Its name in the PieceStore.
    name: str | None = None

    @cached_property
    def span(self) -> tuple[int, int]:
        span = pc.min_max(moments(self.table)).as_py()
        return span["min"], span["max"]


class Spool:
    def __init__(self, folder: Path, *, contiguous: bool = False) -> None:
        """A `contiguous` one has a single chunk in each file, which costs a copy and makes `taken` quick."""
        self._folder = folder
        self._contiguous = contiguous
        self._spilled: list[_Piece] = []
        self._recent: list[_Piece] = []
        self._recent_bytes = 0
        # The recent pieces before this one were made of many small ones, and are not copied again.
        self._combined = 0
        # The fields outlast the records, so that a query still finds them.
        self._shape = pa.table({})

    def __len__(self) -> int:
        return sum(each.table.num_rows for each in self._pieces)

    @property
    def _pieces(self) -> list[_Piece]:
        return [*self._spilled, *self._recent]

    def append(self, table: pa.Table, name: str | None = None) -> None:
        """With a name, it is a piece that is stored already."""
        if not table.num_rows:
            if table.schema != self._shape.schema:
                self._shape = stacked([self._shape, table.schema.empty_table()])
            return
        if name and not self._recent and table.nbytes > MEMORY_BYTES // 2:
            self._spilled.append(_Piece(self._on_disk(table), name))
            return
        self._recent.append(_Piece(table.replace_schema_metadata(), name))
        self._recent_bytes += table.nbytes
        if self._recent_bytes > MEMORY_BYTES:
            self._spilled.append(_Piece(self._on_disk(stacked([each.table for each in self._recent]))))
            self._recent, self._recent_bytes, self._combined = [], 0, 0
            if self._contiguous:
                # Small things settle in the room of each freed copy, so the next would grow the heap.
                pa.default_memory_pool().release_unused()
        elif name:
            self._combined = len(self._recent)
        elif len(self._recent) > self._combined + _MOST_PIECES:
            whole = stacked([each.table for each in self._recent[self._combined :]]).combine_chunks()
            self._recent[self._combined :] = [_Piece(whole)]
            self._combined += whole.nbytes > MEMORY_BYTES // _MOST_PIECES

    def table(self) -> pa.Table:
        return stacked([each.table for each in self._pieces] or [self._shape])

    def store(self, store: PieceStore | None) -> tuple[list[str], pa.Table]:
        """Writes the pieces that the store lacks. Gives the names of all, and the few records after them."""
        if not (store and store.has_room and self._pieces):
            return [], self.table()
        named = max((at + 1 for at, each in enumerate(self._recent) if each.name), default=0)
        rest = stacked([each.table for each in self._recent[named:]] or [self._pieces[-1].table.slice(0, 0)])
        if rest.num_rows and rest.nbytes >= LEAST_STORED_BYTES:
            self._recent[named:], rest = [_Piece(rest)], rest.slice(0, 0)
            named = self._combined = named + 1
        names = []
        for piece in [*self._spilled, *self._recent[:named]]:
            if not (piece.name and store.has(piece.name)):
                piece.name = store.put(Snapshot({}, {"rows": piece.table}).encode())
            names.append(piece.name)
        return names, rest

    def earliest(self) -> int | None:
        return min((each.span[0] for each in self._pieces), default=None)

    def latest(self) -> int:
        return max((each.span[1] for each in self._pieces), default=BEGINNING)

    def replace(self, tables: Iterable[pa.Table]) -> None:
        """The new tables may be made from the old ones as they are asked for."""
        last = [each.table.slice(0, 0) for each in self._pieces[-1:]]
        self._spilled, self._recent, self._recent_bytes, self._combined = [], [], 0, 0
        for table in chain(last, tables):
            self.append(table)

    def rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        """The change drops records or casts fields. A file that it leaves alone is not stored again."""
        spilled = []
        for piece in self._spilled:
            changed = change(piece.table)
            if (changed.num_rows, changed.schema) == (piece.table.num_rows, piece.table.schema):
                spilled.append(piece)
            elif changed.num_rows:
                spilled.append(_Piece(self._on_disk(changed)))
        shape, recent = change(self.table().slice(0, 0)), self._recent
        self._spilled, self._recent, self._recent_bytes, self._combined = spilled, [], 0, 0
        self._shape = shape
        for piece in recent:
            self.append(change(piece.table))

    def forget_before(self, moment: int) -> None:
        """A file stays until all its records are that old."""
        if (earliest := self.earliest()) is None or earliest >= moment:
            return
        spilled = [each for each in self._spilled if each.span[1] >= moment]
        recent = [each.table for each in self._recent]
        self.replace(each.filter(pc.greater_equal(moments(each), moment)) for each in recent)
        self._spilled[:0] = spilled

    def take_since(self, moment: int) -> list[pa.Table]:
        """Removes and returns the pieces that have a record of that time or a later one."""
        taken = [each.table for each in self._pieces if each.span[1] >= moment]
        self._spilled = [each for each in self._spilled if each.span[1] < moment]
        self._recent = [each for each in self._recent if each.span[1] < moment]
        self._recent_bytes, self._combined = sum(each.table.nbytes for each in self._recent), 0
        return taken

    def _on_disk(self, table: pa.Table) -> pa.Table:
        # The file loses its name at once, and its space when the last table that maps it is gone.
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            with pa.OSFile(file.name, "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks() if self._contiguous else table)
            with pa.memory_map(file.name) as source:
                return pa.ipc.open_stream(source).read_all()


def stored_pieces(store: PieceStore | None, names: Iterable[str]) -> Iterator[tuple[pa.Table, str]]:
    for name in names:
        assert store
        yield Snapshot.decode(store.get(name)).tables["rows"], name


def moments(table: pa.Table) -> pa.ChunkedArray:
    return table[TIME].cast(pa.int64())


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
        return pa.concat_tables(_with_shared_nulls(tables), promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        with sql.connect() as connection:
            for index, table in enumerate(tables):
                connection.register(f"t{index}", table)
            union = " UNION ALL BY NAME ".join(f"FROM t{index}" for index in range(len(tables)))
            return sql.fetch(connection.sql(union))


def _with_shared_nulls(tables: Sequence[pa.Table]) -> Sequence[pa.Table]:
    """Arrow would fill a field that a table lacks with NULLs that take as much memory as values do."""
    if sum(each.num_rows for each in tables) < _LEAST_ROWS_TO_SHARE:
        return tables
    fields = pa.unify_schemas([each.schema for each in tables], promote_options="permissive")
    longest = max(len(chunk) for each in tables for chunk in each[0].chunks)
    nulls, filled = cache(lambda type_: pa.nulls(longest, type_)), []
    for table in tables:
        typed = {each.name: each for each in table.schema if each.type != pa.null()}
        columns = [
            table[each.name]
            if each.name in typed
            else pa.chunked_array([nulls(each.type)[: len(chunk)] for chunk in table[0].chunks], each.type)
            for each in fields
        ]
        schema = pa.schema(
            [typed.get(each.name, each.with_nullable(True)) for each in fields], fields.metadata
        )
        filled.append(pa.Table.from_arrays(columns, schema=schema))
    return filled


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
