"""What the code that all table destinations share needs of one database."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import pyarrow as pa

from headrace.plugin.tables import TableInfo
from headrace.stages.database.write.precision import Limit
from headrace.stages.database.write.statements import Statements
from headrace.stages.database.write.target import ExistingTable
from headrace.stages.database.write_options import Placement


class Dialect(Protocol):
    @property
    def default_schema(self) -> str: ...

    @property
    def statements(self) -> Statements: ...

    @property
    def writers_table(self) -> str:
        """Quoted. See `writer_table`."""

    def quote(self, *parts: str) -> str: ...

    def run(self, statement: str) -> None:
        """In a transaction of its own."""

    def rows(self, query: str) -> Sequence[Sequence[Any]]: ...

    def look_up(self, schema: str, placement: Placement) -> ExistingTable | None:
        """Raises whatever would make a commit to that table fail, and can be known now."""

    def find(self, schema: str, table: str) -> ExistingTable | None:
        """The table as it is at this moment."""

    def has_table(self, schema: str, table: str) -> bool: ...

    def cascades(self, schema: str, table: str) -> Sequence[Sequence[str]]:
        """The schema and name of each table whose rows a delete from this one deletes or changes."""

    def is_staging(self, prefix: str) -> bool:
        """Whether the name of any staging table begins so."""

    def add_column(self, target: str, name: str, type_: str) -> None: ...

    def types_for(self, fields: pa.Schema, info: TableInfo | None, keys: Collection[str]) -> dict[str, str]:
        """Of each field that has a type. One that has had no value yet is left out."""

    def limit_of(self, type_: str, /) -> Limit | None:
        """None for a type that keeps all of any value which it takes."""

    def widest(self, one: str, other: str, /) -> str | None:
        """The narrowest type that holds every value of both, or None."""


def has_row(dialect: Dialect, target: str, condition: str) -> bool:
    return bool(dialect.rows(f"SELECT 1 FROM {target} WHERE {condition} LIMIT 1"))
