"""The keys whose rows differ, and what becomes of them from one look to the next.

Rows are matched by a hash of their key, so no order has to agree between two databases. Only hashes and
keys are kept, in a DuckDB that spills. A row without a key is its own key, and is counted.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import duckdb
import pyarrow as pa

_MEMORY = "256MB"
Difference = Literal["missing", "extra", "different"]
# New: it was written after all that the Job has read. Recent: it may have been.
Age = Literal["is_new", "is_recent"]
Key = list[str | None]

_TABLES = """
    CREATE TABLE look (is_source BOOLEAN, id UHUGEINT, hash UBIGINT, key VARCHAR[]);
    CREATE VIEW seen AS
    SELECT id, coalesce(sum(hash::HUGEINT + 1) FILTER (is_source), 0) AS source,
           coalesce(sum(hash::HUGEINT + 1) FILTER (NOT is_source), 0) AS target,
           count(*) FILTER (is_source) AS wanted, count(*) FILTER (NOT is_source) AS present
    FROM look GROUP BY id;
    CREATE TABLE look_cells (is_source BOOLEAN, id UHUGEINT, place INTEGER, hash UBIGINT);
    CREATE TABLE cells (id UHUGEINT, place INTEGER, source HUGEINT, target HUGEINT,
                        source_moved BOOLEAN, target_moved BOOLEAN, has_matched BOOLEAN)
"""
_FIRST = """
    CREATE TABLE differing AS FROM seen WHERE source <> target;
    CREATE TABLE keys AS SELECT id, key FROM look SEMI JOIN differing USING (id)
    WHERE rowid IN (SELECT min(rowid) FROM look SEMI JOIN differing USING (id) GROUP BY id);
    CREATE TABLE suspects AS
    SELECT *, false AS source_moved, false AS target_moved, false AS is_new, false AS is_recent FROM differing
"""
# The target is read after the source. One that has the row as it was at the last look has caught up with it.
_AGAIN = """
    CREATE OR REPLACE TABLE suspects AS
    SELECT n.*, p.source_moved OR n.source <> p.source AS source_moved,
           p.target_moved OR n.target <> p.target AS target_moved, is_new, is_recent
    FROM suspects p JOIN seen n USING (id) WHERE n.target NOT IN (n.source, p.source);
    CREATE OR REPLACE TABLE cells AS
    SELECT n.*, (p.source_moved OR n.source <> p.source) IS TRUE AS source_moved,
           (p.target_moved OR n.target <> p.target) IS TRUE AS target_moved,
           (p.has_matched OR n.target IN (n.source, p.source)) IS TRUE AS has_matched
    FROM (SELECT id, place, coalesce(sum(hash::HUGEINT + 1) FILTER (is_source), 0) AS source,
                 coalesce(sum(hash::HUGEINT + 1) FILTER (NOT is_source), 0) AS target
          FROM look_cells GROUP BY id, place) n LEFT JOIN cells p USING (id, place)
"""
# What changes on both sides is being delivered, and may never be the same at one moment.
_MOVES = "(source_moved AND target_moved)"
# That says nothing of the row's other columns, each of which must have been the same once.
_HOT = f"id IN (SELECT id FROM cells GROUP BY id HAVING bool_and(has_matched OR {_MOVES}))"
_GROUP = """
    CASE WHEN present < wanted THEN 'missing' WHEN present > wanted THEN 'extra' ELSE 'different' END,
    source_moved, is_new, is_recent, wanted > 0
"""


class Group(NamedTuple):
    """Suspects of which the same is known."""

    difference: Difference
    source_moved: bool
    is_new: bool
    is_recent: bool
    is_in_source: bool


class Suspects:
    def __init__(self, spill: Path, *, is_keyed: bool) -> None:
        self.hot = 0
        self._is_keyed = is_keyed
        self._has_looked = False
        self._has_moving_rows = False
        config = {"threads": "1", "memory_limit": _MEMORY, "temp_directory": str(spill)}
        self._db = duckdb.connect(config={**config, "autoinstall_known_extensions": "false"})
        self._db.execute(f"SET enable_progress_bar = false; SET preserve_insertion_order = false; {_TABLES}")

    def close(self) -> None:
        self._db.close()

    def add(self, keys: Sequence[pa.Array], others: Sequence[pa.Array], *, is_source: bool) -> None:
        """Rows of the current look, as text."""
        names = [f"c{place}" for place in range(len(keys) + len(others))]
        own, row_hash = names[: len(keys)], short_hash(names) if keys else "0"
        id_, batch = f"md5_number({_joined(own or names)})", pa.table([*keys, *others], names)
        query = f"SELECT {is_source}, {id_}, {row_hash}, [{', '.join(own)}] FROM batch"
        self._with_batch(f"INSERT INTO look {query}", batch)
        if self._has_moving_rows:
            hashes = ", ".join(short_hash([name]) for name in names)
            query = f"SELECT {is_source}, {id_}, unnest(range({len(names)})), unnest([{hashes}]) FROM batch"
            moving = "SELECT id FROM suspects WHERE source_moved"
            self._with_batch(f"INSERT INTO look_cells {query} WHERE {id_} IN ({moving})", batch)

    def mark(self, age: Age, keys: Sequence[pa.Array]) -> None:
        """Without a key, `keys` are all columns."""
        names = [f"c{place}" for place in range(len(keys))]
        ids = f"SELECT md5_number({_joined(names)}) FROM batch"
        self._with_batch(f"UPDATE suspects SET {age} = true WHERE id IN ({ids})", pa.table(keys, names))

    def totals(self) -> list[tuple[int, int]]:
        """Of the current look, for the source and the target: the count of rows, and their checksum."""
        query = "SELECT count(*), coalesce(sum(hash(id, hash)), 0) FROM look WHERE is_source = ?"
        return [self._db.execute(query, [is_source]).fetchall()[0] for is_source in (True, False)]

    def end_look(self) -> None:
        """A key that a later look has not read is the same on both sides, or on neither."""
        self._db.execute(_AGAIN if self._has_looked else _FIRST)
        self._has_looked = True
        self.hot += self._number(f"DELETE FROM suspects WHERE {_HOT}")
        self._has_moving_rows = bool(self._number("SELECT count(*) FROM suspects WHERE source_moved"))
        self._db.execute("TRUNCATE look; TRUNCATE look_cells")

    def never_same(self) -> list[int]:
        """The places of the columns that have stayed different in rows that are being delivered."""
        query = (
            f"SELECT DISTINCT place FROM cells WHERE NOT (has_matched OR {_MOVES}) "
            f"AND id IN (SELECT id FROM cells SEMI JOIN suspects USING (id) WHERE {_MOVES}) ORDER BY place"
        )
        return [place for (place,) in self._db.execute(query).fetchall()]

    @property
    def count(self) -> int:
        return self._number("SELECT count(*) FROM suspects")

    @property
    def has_repeated_keys(self) -> bool:
        return self._is_keyed and bool(self._number("SELECT count(*) FROM suspects WHERE wanted > 1"))

    @property
    def target_checksum(self) -> int:
        """It changes when the Job has delivered to any of them."""
        return self._number("SELECT coalesce(sum(hash(id, target)), 0) FROM suspects")

    def values(self, place: int) -> list[str | None]:
        """Those of one column of the key."""
        query = f"SELECT DISTINCT key[{place + 1}] FROM keys SEMI JOIN suspects USING (id)"
        return [value for (value,) in self._db.execute(query).fetchall()]

    def groups(self) -> dict[Group, int]:
        """With the number of rows in each."""
        query = f"SELECT {_GROUP}, sum(greatest(abs(wanted - present), 1)) FROM suspects GROUP BY ALL"
        return {Group(*group): int(count) for *group, count in self._db.execute(query).fetchall()}

    def keys(self, groups: Sequence[Group], most: int) -> list[tuple[Key, bool]]:
        """The lowest, each with whether the source has it."""
        among = " OR ".join(f"({_GROUP}) = (?, ?, ?, ?, ?)" for _ in groups)
        query = (
            f"SELECT key, wanted > 0 FROM keys JOIN suspects USING (id) WHERE {among} "
            f"ORDER BY TRY_CAST(key[1] AS HUGEINT), key LIMIT {most}"
        )
        values = [value for group in groups for value in group]
        return self._db.execute(query, values).fetchall() if self._is_keyed else []

    def _number(self, query: str) -> int:
        return int(self._db.execute(query).fetchall()[0][0])

    def _with_batch(self, statement: str, batch: pa.Table) -> None:
        self._db.register("batch", batch)
        self._db.execute(statement)
        self._db.unregister("batch")


def short_hash(names: Sequence[str]) -> str:
    """64 bits. DuckDB's `md5_number_lower` takes them by way of text, at four times the cost."""
    return f"(md5_number({_joined(names)}) >> 64)::UBIGINT"


def _joined(names: Sequence[str]) -> str:
    """One text that no other values give."""
    parts = (f"strlen({name}), ':', {name}, ','" for name in names)
    return f"concat({', '.join(parts)})"
