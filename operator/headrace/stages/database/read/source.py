"""What the methods FullTable and Incremental need of one table, in any database."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

import pyarrow as pa

from headrace.api.model import Json, digest
from headrace.plugin.batch import Batch
from headrace.plugin.events import Event
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import OP, TABLE, TableInfo, with_table
from headrace.stages.database.duplicates import duplicate_queries, not_unique

_ODD = b"headrace.odd"
FLAG = "_hr_flag"
# Among open transactions: all those that the database does not show.
UNSEEN = "unseen"
# Begins the name of a prepared transaction, which had another name before it was prepared.
PREPARED = "prepared "


class TableSource(ABC):
    """Rows come as the driver has them: of one schema, the same for the same row, at least one a batch.

    Conditions are in the database's own SQL. Queries see one snapshot, where the database has such a thing.
    """

    # As sqlglot names it.
    dialect: ClassVar[str]
    info: TableInfo
    # The type of each column that is read, in their order.
    types: dict[str, str]
    # The option `where` as a condition, and the replication key as an operand.
    where: str
    key: str
    # What follows FROM, and the type that any value can be cast to for its spelling.
    relation: str
    text: ClassVar[str] = "text"
    # Whether the database itself keeps two rows from having the same `info.keys`.
    enforces_keys: bool = False

    @abstractmethod
    def select(
        self, condition: str, order: str = "", columns: Sequence[str] = (), flag: str | None = None
    ) -> Iterator[Batch]:
        """By default all columns. A condition `flag` adds the column FLAG, NULL where it is not true."""

    @abstractmethod
    def numbers(self, query: str) -> list[tuple[int, ...]]:
        """The rows of a query whose columns are all whole numbers."""

    @abstractmethod
    def records(self, raw: Batch | None) -> list[Batch]:
        """The rows with their proper types, in order, in at least one batch. None stands for no rows."""

    @abstractmethod
    def quote(self, column: str) -> str: ...

    @abstractmethod
    def key_literal(self, text: str) -> str: ...

    @abstractmethod
    def replication_keys(self, raw: Batch) -> pa.Array:
        """Each row's replication key, as a number or a time if it is one."""

    def require_unique_keys(self) -> None:
        info = self.info
        if info.keys and not self.enforces_keys:
            queries = duplicate_queries(
                self.quote, self.text, self.relation, self.where, info.keys, self.types
            )
            if all(self.numbers(f"{each} LIMIT 1") for each in queries):
                raise not_unique(info.name, info.keys, may_upsert=not info.changelog)

    def has_key(self) -> str:
        """Whether the replication key can be a bookmark. One of infinity would hide every later row."""
        return f"{self.key} IS NOT NULL"

    def lacks_key(self, floor: str | None) -> str:
        """The opposite, in a form that an index serves. It may leave out odd keys below the floor."""
        return f"{self.key} IS NULL"

    def within(
        self,
        *,
        at_least: str | None = None,
        above: str | None = None,
        below: str | None = None,
        at_most: str | None = None,
    ) -> str:
        bounds = {">=": at_least, ">": above, "<": below, "<=": at_most}
        tests = (f"{self.key} {op} {self.key_literal(key)}" for op, key in bounds.items() if key is not None)
        return " AND ".join([self.has_key(), *tests])

    def between_snapshots(self) -> AbstractContextManager[None]:
        """Ends the snapshot, and takes a new one afterwards."""
        return nullcontext()

    def open_transactions(self) -> set[str]:
        """A name for each that may yet commit a row, other than those that `lowest_uncommitted` finds."""
        return {UNSEEN}

    def lowest_uncommitted(self, condition: str) -> Batch | None:
        """The lowest key among such rows that have been written, and that the snapshot lacks."""
        return None

    @property
    def has_versions(self) -> bool:
        """Whether each row says which transaction wrote it."""
        return False

    def versions(self, condition: str) -> Json:
        """What `written_since` needs to tell later which of these rows the snapshot did not have."""
        return None

    def written_since(self, versions: Json) -> str | None:
        """A condition, or None if the table can no longer be compared with those."""
        return None

    def storage(self) -> Json:
        """What `rewritten_since` is to be given later."""
        return None

    def is_refilled_since(self, storage: Json) -> bool:
        """Whether the table may have been emptied or swapped, so that its rows are others."""
        return False

    def is_altered_since(self, storage: Json) -> bool:
        """Whether it has been altered, where `rewritten_since` cannot tell a column from its namesake."""
        return False

    def rewritten_since(self, storage: Json) -> list[str]:
        """The columns whose values a change of the table's definition may have changed."""
        return []


def with_odd_fields(batch: Batch, names: Iterable[str]) -> Batch:
    """Leaves `labelled` a note of the fields that are text only for this batch's sake."""
    return batch.replace_schema_metadata({_ODD: json.dumps(list(names))})


def labelled(batch: Batch, info: TableInfo, ops: pa.Array | str | None = None) -> Batch:
    """With the columns and the description that every batch of a table has."""
    if odd := (batch.schema.metadata or {}).get(_ODD):
        info = info.but(odd=tuple(json.loads(odd)))
    batch = batch.append_column(TABLE, pa.repeat(info.name, batch.num_rows))
    if ops is not None:
        batch = batch.append_column(OP, pa.repeat(ops, batch.num_rows) if isinstance(ops, str) else ops)
    return with_table(batch, info)


def table_finished(table: str) -> Event:
    return Event("table-finished", table=table)


def as_one(batches: Iterable[Batch], position: Position, lag: float | None = None) -> Iterator[Emission]:
    """Batches that no checkpoint may fall between, and the position after the last."""
    held = None
    for batch in batches:
        if held is not None:
            yield Emission(held, unfinished=True)
        held = batch
    yield Emission(held, position=position, lag_seconds=lag)


def digests(definitions: Mapping[str, Sequence[str]]) -> dict[str, list[int | str]]:
    """To be stored. A column's definition is a list of terms, such as an enum's labels or an expression."""
    return {name: [len(terms), digest(terms)] for name, terms in definitions.items()}


def redefined(
    definitions: Mapping[str, Sequence[str]], stored: Mapping[str, Sequence[int | str]]
) -> list[str]:
    """The columns whose values are others since `digests` was stored. A further label changes no value."""
    return [
        name
        for name, (count, earlier) in stored.items()
        if name in definitions and digest(definitions[name][: int(count)]) != earlier
    ]
