"""Runs a query with a sorted result, in several passes if it does not fit in memory as one.

DuckDB spills a join and it spills a sort, but a query with both can run out of memory. An aggregate that
keeps its values, such as median, does not spill at all. So the rows go unsorted into a table, which
spills, a share of the groups at a time, and a query of its own sorts them.

Only DuckDB can tell what fits, so the one query is always tried first. A sort yields nothing before it has
all rows, so nothing has been emitted when that fails.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError, is_disk_full
from headrace.stages.processors.execution.medians import by_sorting

# Makes a query's tables ready to be read once.
Bind = Callable[[str], AbstractContextManager[duckdb.DuckDBPyRelation]]
_STORED = "_hr_stored"
_SPLIT = 4
# What does not fit then is taken for one huge group.
_MOST_SHARES = _SPLIT**5
# Sorting for medians is slower than a few more shares, and quicker than very many.
_SHARES_BEFORE_SORTING = _SPLIT**2
_REFUSALS = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


@dataclass(frozen=True)
class SortedQuery:
    # Gives the unsorted SELECT, over the records that meet a condition on the keys.
    unsorted: Callable[[str], str]
    # Empty if any order will do.
    order: str
    items: str = "*"
    # Records that differ in one of these have no part in the same row.
    keys: Sequence[str] = ()
    # The clauses LIMIT and OFFSET.
    limit: str = ""

    def as_one(self) -> str:
        return self.over(f"({self.share(0, 1)})")

    def over(self, source: str) -> str:
        order = f" ORDER BY {self.order}" if self.order else ""
        return f"SELECT {self.items} FROM {source}{order}{self.limit}"

    def share(self, index: int, count: int) -> str:
        # Hashed twice, or the groups of a share would crowd into the same slots of DuckDB's own hash table.
        return self.unsorted(
            f"hash(hash({', '.join(self.keys)})) % {count} = {index}" if count > 1 else "true"
        )


class Passes:
    """Stores the results of queries in temporary tables, which spill."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, bind: Bind) -> None:
        self._connection, self._bind = connection, bind
        self._tables: list[str] = []

    def columns(self, text: str) -> list[str]:
        with self._bind(text) as relation:
            return relation.columns

    def can_run(self, text: str) -> bool:
        try:
            return bool(self.columns(text))
        except _REFUSALS:
            return False

    def store_sorted(self, query: SortedQuery) -> str:
        table = self.store_unsorted(query)
        return table if query.over(table) == f"SELECT * FROM {table}" else self._store(query.over(table))

    def store_unsorted(self, query: SortedQuery) -> str:
        shares, table = _split(0, 1) if query.keys else [(0, 1)], None
        while shares:
            index, count = shares.pop()
            text = query.share(index, count)
            try:
                table = self._store(text, table)
            except duckdb.Error as error:
                if not is_out_of_memory(error):
                    raise
                is_narrow = not query.keys or count >= _SHARES_BEFORE_SORTING
                if is_narrow and (stored := self._store_by_sorting(text, table)):
                    table = stored
                elif query.keys and count < _MOST_SHARES:
                    shares += _split(index, count)
                else:
                    raise
        assert table
        return table

    def _store_by_sorting(self, text: str, table: str | None) -> str | None:
        try:
            rewritten = by_sorting(text, self.columns, self._store)
            return rewritten and self._store(rewritten, table)
        except duckdb.Error as error:
            if is_out_of_memory(error) or isinstance(error, _REFUSALS):
                return None
            raise

    def _store(self, text: str, table: str | None = None) -> str:
        """Adds the rows to the table, or to a new one."""
        storing = f"INSERT INTO {table}"
        if table is None:
            self._tables.append(table := f"{_STORED}{len(self._tables)}")
            storing = f"CREATE OR REPLACE TEMP TABLE {table} AS"
        with self._bind(select := f"FROM ({text})"):
            self._connection.execute(f"{storing} {select}")
        return table

    def drop_tables(self) -> None:
        for table in self._tables:
            self._connection.execute(f"DROP TABLE IF EXISTS {table}")


def stream_sorted(
    query: SortedQuery, connection: duckdb.DuckDBPyConnection, bind: Bind, rows: int
) -> Iterator[pa.Table]:
    def whole() -> Iterator[pa.Table]:
        with bind(query.as_one()) as relation:
            yield from sql.stream(relation, rows)

    return stream_or_split(whole(), lambda _: query, connection, bind, rows)


def stream_or_split(
    whole: Iterable[pa.Table],
    split: Callable[[Passes], SortedQuery],
    connection: duckdb.DuckDBPyConnection,
    bind: Bind,
    rows: int,
) -> Iterator[pa.Table]:
    """`whole` runs the one query. If that does not fit, `split` gives one that means the same."""
    has_begun = False
    try:
        for batch in whole:
            has_begun = True
            yield batch
        return
    except duckdb.Error as error:
        if has_begun or not is_out_of_memory(error):
            raise
    passes = Passes(connection, bind)
    query = split(passes)
    yield from sql.stream(connection.sql(query.over(passes.store_unsorted(query))), rows)
    passes.drop_tables()


def is_out_of_memory(error: duckdb.Error) -> bool:
    """DuckDB raises the same exception when it has no room to spill."""
    return isinstance(error, duckdb.OutOfMemoryException) and not is_disk_full(error)


def out_of_memory() -> StageError:
    message = (
        "out of memory: the query keeps something that cannot go to disk, such as all values of one huge "
        "group for list, string_agg, mode or a quantile. Give the engine more memory, or use an aggregate "
        "that keeps less, such as approx_quantile"
    )
    return StageError(message, reason="OutOfMemory", retryable=True)


def _split(index: int, count: int) -> list[tuple[int, int]]:
    return [(index + count * part, count * _SPLIT) for part in range(_SPLIT)]
