"""What a batch from a database says about its table. It travels in the batch's Arrow schema.

Such a batch holds records of one table, and has the column `_hr_table`. On a changelog it also has
`_hr_op`, and order per key is kept. An update is the whole new row. A delete has only its keys, and
NULL elsewhere. A truncate is one record of NULLs. A change of key is a delete and then an insert.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from headrace.api.errors import StageError
from headrace.api.model import Model
from headrace.sql.metadata import OP as OP
from headrace.sql.metadata import TABLE as TABLE

if TYPE_CHECKING:
    from headrace.plugin.batch import Batch

INSERT, UPDATE, DELETE, TRUNCATE = "insert", "update", "delete", "truncate"

_KEY = b"headrace.table"


class TableInfo(Model):
    # Such as `public.orders`.
    name: str
    # The stage that read it, which the engine fills in. Two shards have tables of one name.
    origin: str = ""
    keys: tuple[str, ...] = ()
    # Where a row comes again only when it changes: its key in the source, whatever stages make of `keys`.
    updated_by: tuple[str, ...] = ()
    # With that: the field that rises when it changes, unless each form of a row is stated to be a record.
    revised_at: str | None = None
    changelog: bool = False
    # Fields that the log left out because they did not change. They are NULL here, and must not be written.
    absent: tuple[str, ...] = ()
    # Set with `absent` where every destination upserts, and a later change in the log replaces each row.
    superseded: bool = False
    # Its records are rows that a condition keeps out. Only upserts are told, as by deletes.
    retracts: bool = False
    # A stage has set `_hr_table`, which therefore need not be `name`.
    relabelled: bool = False
    # The source system, and its own type for each field that no stage has changed.
    dialect: str | None = None
    types: tuple[tuple[str, str], ...] = ()
    # Those of `types` that are text only because other databases may lack their type, and what they are.
    custom: tuple[tuple[str, str], ...] = ()
    # The columns that the origin excludes and, if there are any, all that the table has, in its order.
    excluded: tuple[str, ...] = ()
    layout: tuple[str, ...] = ()
    # Each column that the source generates, with all that it is computed from.
    generated: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # For a view: each column, with each table and column that goes into it.
    viewed: tuple[tuple[str, str, str], ...] = ()
    # Fields that are text in this batch alone, as their type cannot hold the value; and those made of them.
    odd: tuple[str, ...] = ()
    # Set on each batch of a load that replaces the table, and different for each load. The origin
    # keeps checkpoints out of such a load, and even a batch without records reaches the destinations.
    load: str | None = None
    # Set on the truncate that a changelog's snapshot begins with.
    starts_snapshot: bool = False
    # For a load: whether the origin has delivered the table before, if it can tell.
    is_repeat: bool | None = None

    def types_in(self, dialect: str | None) -> dict[str, str]:
        return dict(self.types) if self.dialect == dialect else {}

    def own_types(self) -> dict[str, str]:
        """`types`, but with what a custom type is in place of text."""
        custom = dict(self.custom)
        return {name: custom.get(name, type_) for name, type_ in self.types}

    def decimals(self) -> dict[str, tuple[int, int]]:
        """The source's precision and scale, which also says that a field too wide for Arrow is a number."""
        found = {
            name: re.match(r"(?:numeric|decimal)\((\d+),(\d+)\)(?!\[)", type_) for name, type_ in self.types
        }
        return {name: (int(each[1]), int(each[2])) for name, each in found.items() if each}


class Fields(dict[str, str]):
    """Each input field and its DuckDB type."""

    def __init__(self, types: Mapping[str, str], table: TableInfo | None = None) -> None:
        super().__init__(types)
        self.table = table

    @property
    def table_name(self) -> str | None:
        return self.table.name if self.table else None

    def is_number_as_text(self, name: str) -> bool:
        """Whether its source has it as a decimal, for which Arrow has no type that is wide enough."""
        own = dict(self.table.types).get(name, "") if self.table and name not in self.table.odd else ""
        return self.get(name) == "VARCHAR" and own.startswith(("numeric", "decimal")) and "[" not in own


class SourceTables:
    """The tables that the origins read. It lets a mask tell a misspelt table from one yet to come."""

    def __init__(self, origins: Iterable[str] = ()) -> None:
        self._tables: dict[str, frozenset[str] | None] = dict.fromkeys(origins)
        # Each table's columns, which origins give before they announce it, if they can and it is wanted.
        self.wants_columns = False
        self.columns: dict[str, list[str]] = {}
        # By origin: the names of its fields, which it may know without having a record.
        self.fields: dict[str, list[str]] = {}
        # In lower case, the numbered names that origins have given to fields whose own name was taken.
        self.repeats: set[str] = set()
        # In lower case, the XML elements that are records and have text: in `#text`, or under their own name.
        self.text_elements: set[str] = set()
        # By origin and field: why text from files has another order than its values, and what settles that.
        self.misordered: dict[tuple[str, str], str] = {}
        # By origin and table: the option `excludeColumns`.
        self.excluded: dict[tuple[str, str], Sequence[str]] = {}
        # Set by the engine: why an origin must not read a table with these columns, if so.
        self.objection: Callable[[str, str, Callable[[], Iterable[str]]], StageError | None] | None = None
        # By origin: the objections for which it leaves tables out. They count as `Origin.skipped` does.
        self.withheld: dict[str, list[StageError]] = {}

    def announce(self, origin: str, tables: Iterable[str]) -> None:
        """An origin of tables says so before its first emission, and again when it finds more."""
        self._tables[origin] = frozenset(tables)

    def tables_of(self, origin: str) -> frozenset[str] | None:
        """None until it has announced them."""
        return self._tables.get(origin)

    def is_one_of_many(self, table: TableInfo | None) -> bool:
        """Whether a field that this table lacks may be meant for another, and is no reason for a column."""
        return bool(table and any(names - {table.name} for names in filter(None, self._tables.values())))

    def tables(self) -> frozenset[str] | None:
        """None until every origin has announced its own."""
        announced = [each for each in self._tables.values() if each is not None]
        return frozenset().union(*announced) if len(announced) == len(self._tables) else None


def table_of(batch: Batch) -> TableInfo | None:
    text = (batch.schema.metadata or {}).get(_KEY)
    return _parse(text) if text else None


@lru_cache(maxsize=1024)
def _parse(text: bytes) -> TableInfo:
    return TableInfo.model_validate_json(text)


def with_table(batch: Batch, table: TableInfo | None) -> Batch:
    return batch.replace_schema_metadata({_KEY: table.model_dump_json()}) if table else batch


def says_something(batch: Batch) -> bool:
    """An empty load says that the table is empty."""
    return bool(batch.num_rows) or ((table := table_of(batch)) is not None and table.load is not None)
