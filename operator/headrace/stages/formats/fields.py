"""The fields of an input: those that its options declare, the names of those found, and those met before.

A field that comes and goes is kept as NULL, so that the output keeps its shape. But where keys are data,
or a source has changed many times, the old ones would soon be most of every record, so there is a limit.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar, runtime_checkable

import pyarrow as pa

from headrace.plugin.batch import METADATA, Batch, absent_in
from headrace.plugin.config import Column
from headrace.plugin.tables import Fields
from headrace.sql import casts, identifier
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import fields_named
from headrace.sql.steps import Assign, Failure

T = TypeVar("T")

MOST_FIELDS = 2000
MOST_PADDED = 100


@runtime_checkable
class Declaring(Protocol):
    @property
    def columns(self) -> list[Column] | None: ...

    def declared(self) -> list[Column]: ...


@dataclass(frozen=True)
class Declared:
    columns: Sequence[Column] = ()
    # Whether other fields are left out.
    exclusive: bool = False

    @classmethod
    def of(cls, config: Declaring) -> Self:
        return cls(config.declared(), bool(config.columns))

    def applied_to(self, found: dict[str, pa.Array], rows: int) -> dict[str, pa.Array]:
        """A declared field that was not found is NULL."""
        columns, declared = dict(found), {}
        for column in self.columns:
            name = next(iter(fields_named(column.name, columns)), column.name)
            declared[column.name] = columns.setdefault(name, pa.nulls(rows))
        if self.exclusive:
            return declared | {name: column for name, column in columns.items() if name in METADATA}
        return columns


def conversion(column: Column, fields: Fields, *, pattern: str | None = None, advice: str = "") -> Assign:
    """The step that gives a declared field its type. The pattern and the advice apply to a field of text."""
    name = next(iter(fields_named(column.name, fields)), column.name)
    source, target = fields.get(name, casts.NULL_TYPE), canonical_type(column.type)
    sql = casts.strict_cast(identifier(name), source, target)
    if pattern and source == "VARCHAR":
        sql = f"coalesce({casts.parse_time(identifier(name), pattern, target)}, {sql})"
    message = f"'{name}' cannot be converted to {column.type} without loss{advice * (source == 'VARCHAR')}"
    return Assign(name, sql, Failure("ConversionFailed", message), keeps_values=True)


def distinct_names(names: Iterable[str], repeats: set[str] | None = None) -> list[str]:
    """In SQL case does not matter, so a name that repeats in any case gets a number: `a`, `a_2`.

    Such names are added to `repeats`, so that a mask or a drop can cover them too.
    """
    given = list(names)
    reserved = {name.lower() for name in given}
    chosen: dict[str, str] = {}
    for position, wanted in enumerate(given, 1):
        base = name = wanted or f"column{position}"
        number = 1
        while name.lower() in chosen or (name != wanted and name.lower() in reserved):
            number += 1
            name = f"{base}_{number}"
        chosen[name.lower()] = name
        if number > 1 and repeats is not None:
            repeats.add(name.lower())
    return list(chosen.values())


def present_names(records: Batch, columns: Iterable[str]) -> set[str]:
    """In lower case, those of the columns made of these records that the input has."""
    absent = absent_in(records)
    return {name.lower() for name in columns if name not in absent}


def carried(known: Mapping[str, T], present: Collection[str]) -> dict[str, T]:
    """All the known fields or, if the input lacks too many of them, just those that it has."""
    kept = {name: each for name, each in known.items() if name in present}
    return kept if len(known) - len(kept) > MOST_PADDED else dict(known)


def remembered(known: Mapping[str, T], latest: Mapping[str, T]) -> dict[str, T]:
    """Both, without the oldest of those that are no longer in use if there are too many."""
    both = {**known, **latest}
    if len(both) > MOST_FIELDS:
        for name in [name for name in known if name not in latest][: len(both) - MOST_FIELDS]:
            del both[name]
    return both
