"""Rows that code looks up by key. They come from wherever the `lookup` stage's do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from headrace.api.errors import StageError
from headrace.api.model import Json, TimeLimit
from headrace.plugin.config import Connections, Dataset, FieldName, Options
from headrace.sql.fields import find_field
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.processors.lookup.cache import Cached
from headrace.stages.processors.lookup.config import Lookup, LookupKey, LookupTable

if TYPE_CHECKING:
    from headrace.plugin.code.emitters import Record
    from headrace.plugin.context import Context


class LookupSource(Options):
    """Rows that the engine holds in memory."""

    file: FilesRead | None = Field(default=None, description="Files, with the options of files.read.")
    table: LookupTable | None = Field(default=None, description="A database table.")
    records: list[dict[str, Json]] | None = Field(default=None, description="Rows written here.")
    keys: list[FieldName] = Field(
        min_length=1, description="The columns to find a row by. Several make a tuple."
    )
    refresh: TimeLimit | None = Field(
        default=None, description="How old the rows may be. By default each engine reads them once."
    )

    on_multiple: Literal["First", "Error"] = Field(
        default="Error", description="Where the rows with a key differ: raise an error, or give the first."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.file, self.table, self.records)) != 1:
            raise ValueError("give exactly one of file, table and records")
        if self.file and self.file.continuous():
            raise ValueError("file is read whole, so it takes no follow; see refresh")
        return self

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return self.as_stage().connections()

    def datasets(self, connections: Connections) -> list[Dataset]:
        return self.as_stage().datasets(connections)

    def as_stage(self) -> Lookup:
        keys = [LookupKey(field=each) for each in self.keys]
        return Lookup.model_construct(file=self.file, table=self.table, records=self.records, matched=keys)

    def open(self, context: Context) -> Mapping[Any, Record]:
        return _Rows(self, context)


class ManyMatchesError(Exception):
    """The rows with a key differ. It is no KeyError, which `get` would take for a key without rows."""


class _Rows(Mapping[Any, "Record"]):
    def __init__(self, source: LookupSource, context: Context) -> None:
        self._source = source
        self._context = context
        self._cache = Cached(self._read, source.refresh)

    def __getitem__(self, key: Any) -> Record:
        if (row := self._cache.fresh()[key]) is None:
            raise ManyMatchesError
        return deepcopy(row)

    def __contains__(self, key: object) -> bool:
        return key in self._cache.fresh()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cache.fresh())

    def __len__(self) -> int:
        return len(self._cache.fresh())

    def _read(self) -> dict[Any, Record | None]:
        """None stands for rows that differ."""
        from headrace.plugin.batch import METADATA
        from headrace.plugin.code.values import to_records

        configs = {name: each.config for name, each in self._context.connections.items()}
        rows: dict[Any, Record | None] = {}
        is_empty = True
        for batch in self._context.read_all(self._source.as_stage().origin(configs)):
            names = {name: name for name in batch.column_names if name not in METADATA}
            columns = [find_field(each, names) or each for each in self._source.keys]
            for row in to_records(batch, names):
                is_empty = False
                # As in SQL, NULL equals nothing.
                if None in (parts := tuple(map(row.get, columns))):
                    continue
                first = rows.setdefault(key := parts if len(parts) > 1 else parts[0], row)
                if self._source.on_multiple == "Error" and first and first is not row and _differ(first, row):
                    rows[key] = None
        if not (rows or is_empty):
            raise StageError(f"no row of a lookup has {', '.join(self._source.keys)}", reason="UnknownField")
        return rows


def _differ(one: Record, other: Record) -> bool:
    """A column that only one file has is NULL in the other."""
    return any(one.get(name) != other.get(name) for name in one.keys() | other.keys())
