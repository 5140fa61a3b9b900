"""The keys that have passed, each with its time and its place, in the order in which they did."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.plugin.context import PieceStore
from headrace.sql.times import BEGINNING
from headrace.stages.processors.sql.run.index import HashIndex, taken
from headrace.stages.processors.sql.run.spool import Spool

_SCHEMA = pa.schema({"key": pa.int64(), "time": pa.int64(), "place": pa.int64()})
# Fewer are found sooner by a scan than through an index.
MOST_SCANNED = 2**15


class SeenKeys:
    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self._folder = folder
        self._connection = connection
        self._spool = Spool(folder)
        self._spool.append(_SCHEMA.empty_table())
        self._index, self._indexed = HashIndex(folder), 0
        # Of integer keys. Ids mostly rise, and then none has to be looked up.
        self._highest = BEGINNING

    def __len__(self) -> int:
        return len(self._spool)

    def table(self) -> pa.Table:
        return self._spool.table()

    def pieces(self) -> Iterator[pa.Table]:
        table = self.table()
        return (table.slice(start, MOST_SCANNED) for start in range(0, max(len(table), 1), MOST_SCANNED))

    def add(self, rows: pa.Table, name: str | None = None) -> None:
        self._spool.append(rows, name)
        if pa.types.is_integer(rows["key"].type):
            self._highest = max(self._highest, pc.max(rows["key"]).as_py() or 0)

    def store(self, store: PieceStore | None) -> tuple[list[str], pa.Table]:
        return self._spool.store(store)

    def restore(self, pieces: Iterable[tuple[pa.Table, str | None]]) -> None:
        self._spool = Spool(self._folder)
        for piece in pieces:
            self.add(*piece)

    def rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        self._index, self._indexed = HashIndex(self._folder), 0
        self._spool.rewrite(change)

    def among(self, keys: pa.ChunkedArray) -> pa.Table:
        table = self.table()
        lowest = pc.min(keys).as_py() if pa.types.is_integer(keys.type) and not keys.null_count else None
        if not table.num_rows or (lowest is not None and lowest > self._highest):
            return table.slice(0, 0)
        keys = pa.chunked_array([keys.unique()])
        while len(table) - self._indexed >= MOST_SCANNED:
            start, self._indexed = self._indexed, self._indexed + MOST_SCANNED
            self._index.add(
                self._hashes(table["key"][start : self._indexed]), pa.arange(start, self._indexed)
            )
        near = table.slice(self._indexed)
        if lowest is not None:
            near = near.filter(pc.greater_equal(near["key"], lowest))
        if self._indexed:
            near = pa.concat_tables([taken(table, self._index.candidates(self._hashes(keys))), near])
        return near.filter(pc.is_in(near["key"], keys))

    def _hashes(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        return sql.query(self._connection, "SELECT hash(key) FROM batch", pa.table({"key": keys})).column(0)
