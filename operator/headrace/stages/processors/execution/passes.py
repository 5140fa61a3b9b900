"""Runs a query with a sorted result, in several passes if it does not fit in memory as one.

DuckDB spills a join and it spills a sort, but a query with both can run out of memory. An aggregate that
keeps its values, such as median, does not spill at all. So the rows go unsorted into a table, which
spills, a share of the groups at a time, and a query of its own sorts them.

Only DuckDB can tell what fits, so the one query is always tried first. A sort yields nothing before it has
all rows, so nothing has been emitted when that fails.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError, is_disk_full

# Makes a query's tables ready to be read once.
Bind = Callable[[str], AbstractContextManager[duckdb.DuckDBPyRelation]]
_UNSORTED = "_hr_unsorted"
_SPLIT = 4
# What does not fit then is taken for one huge group.
_MOST_SHARES = _SPLIT**5


@dataclass(frozen=True)
class SortedQuery:
    # Gives the unsorted SELECT, over the records that meet a condition on the keys.
    unsorted: Callable[[str], str]
    # Empty if any order will do.
    order: str
    items: str = "*"
    # Records that differ in one of these have no part in the same row.
    keys: Sequence[str] = ()

    def over(self, source: str) -> str:
        return f"SELECT {self.items} FROM {source}" + (f" ORDER BY {self.order}" if self.order else "")

    def share(self, index: int, count: int) -> str:
        # Hashed twice, or the groups of a share would crowd into the same slots of DuckDB's own hash table.
        return self.unsorted(
            f"hash(hash({', '.join(self.keys)})) % {count} = {index}" if count > 1 else "true"
        )


def stream_sorted(
    query: SortedQuery, connection: duckdb.DuckDBPyConnection, bind: Bind, rows: int
) -> Iterator[pa.Table]:
    return stream_or_split(query.over(f"({query.share(0, 1)})"), lambda: query, connection, bind, rows)


def stream_or_split(
    text: str,
    split: Callable[[], SortedQuery | None],
    connection: duckdb.DuckDBPyConnection,
    bind: Bind,
    rows: int,
) -> Iterator[pa.Table]:
    """If the query does not fit, `split` gives one that means the same, or None if there is none."""
    has_begun = False
    try:
        with bind(text) as relation:
            for batch in sql.stream(relation, rows):
                has_begun = True
                yield batch
        return
    except duckdb.Error as error:
        if has_begun or not is_out_of_memory(error) or not (query := split()):
            raise
    _store_unsorted(query, connection, bind)
    yield from sql.stream(connection.sql(query.over(_UNSORTED)), rows)
    connection.execute(f"DROP TABLE {_UNSORTED}")


def is_out_of_memory(error: duckdb.Error) -> bool:
    """DuckDB raises the same exception when it has no room to spill."""
    return isinstance(error, duckdb.OutOfMemoryException) and not is_disk_full(error)


def out_of_memory() -> StageError:
    message = "out of memory: the query keeps something that cannot go to disk, such as one huge group"
    return StageError(message, reason="OutOfMemory", retryable=True)


def _store_unsorted(query: SortedQuery, connection: duckdb.DuckDBPyConnection, bind: Bind) -> None:
    shares = _split(0, 1) if query.keys else [(0, 1)]
    storing = f"CREATE OR REPLACE TEMP TABLE {_UNSORTED} AS"
    while shares:
        index, count = shares.pop()
        select = f"FROM ({query.share(index, count)})"
        try:
            with bind(select):
                connection.execute(f"{storing} {select}")
            storing = f"INSERT INTO {_UNSORTED}"
        except duckdb.Error as error:
            if not (is_out_of_memory(error) and query.keys and count < _MOST_SHARES):
                raise
            shares += _split(index, count)


def _split(index: int, count: int) -> list[tuple[int, int]]:
    return [(index + count * part, count * _SPLIT) for part in range(_SPLIT)]
