"""What a target table is like, and how it must change to take the fields that arrive. No I/O.

This is decided before anything is staged, since a staging table has the types that the target will have. A
new field adds a column, and a missing one leaves its column alone. Where a type changes, the column is
widened if that loses nothing. Otherwise it is renamed with the time, and a new one takes its place.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from headrace.api.errors import StageError
from headrace.sql.fields import find_field

# A table whose comment starts so follows its source's types and keys. Any other only gains columns.
OWN_COMMENT = "Written by Headrace"

# The narrowest type that holds every value of both, or None.
Widest = Callable[[str, str], str | None]
EXACT_IN_DOUBLE = 2**53


def own_comment(job: str) -> str:
    return f"{OWN_COMMENT} for the Job {job}" if job else OWN_COMMENT


@dataclass(frozen=True)
class ExistingTable:
    """A table as it is now."""

    types: Mapping[str, str]
    comment: str = ""
    primary_key: tuple[str, ...] = ()
    # The unique indexes on whole columns, the primary key among them.
    unique: Collection[frozenset[str]] = ()
    generated: Collection[str] = ()
    not_null: Collection[str] = ()
    has_default: Collection[str] = ()
    # Checks, foreign keys, triggers, other unique indexes: whatever else could refuse a row.
    has_rules: bool = False

    @property
    def is_own(self) -> bool:
        return self.comment.startswith(OWN_COMMENT)

    @property
    def maker(self) -> str | None:
        """The Job that made it, if its comment says so."""
        found = re.match(rf"{OWN_COMMENT} for the Job (\S+/\S+)", self.comment)
        return found[1] if found else None

    def is_unique(self, keys: Sequence[str]) -> bool:
        return frozenset(keys) in self.unique

    def is_rekeyed_by(self, keys: Sequence[str]) -> bool:
        return bool(keys) and self.is_own and not self.is_unique(keys)

    def without_key(self) -> ExistingTable:
        key = frozenset(self.primary_key)
        unique = [each for each in self.unique if each != key]
        return replace(self, primary_key=(), unique=unique, not_null=set(self.not_null) - key)

    def drift(self, wanted: Mapping[str, str], keys: Sequence[str], widest: Widest) -> list[Drift]:
        return plan_drift(self.types, wanted, keys, widest if self.is_own else None)

    def may_refuse(self, columns: Collection[str], keys: Sequence[str]) -> bool:
        """Whether it could refuse a row whose values all have the right types."""
        # The key of a table of our own gives way to the source's.
        spared = {frozenset(keys), frozenset(self.primary_key if self.is_rekeyed_by(keys) else ())}
        needed = (name for name in self.not_null if not any(name in each for each in spared))
        return (
            self.has_rules
            or bool(self.generated)
            or not spared.issuperset(self.unique)
            or any(name in columns or name not in self.has_default for name in needed)
        )


@dataclass
class TargetTable:
    name: str
    table: ExistingTable | None
    widest: Widest
    follows_drift: bool
    types: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.types = dict(self.table.types) if self.table else {}

    def columns_for(self, fields: Sequence[str]) -> dict[str, str]:
        """The column of each field: that of its name, or else the only one that differs just in case."""
        free = [name for name in self.types if name not in fields]
        columns = {name: name if name in self.types else find_field(name, free) or name for name in fields}
        generated = self.table.generated if self.table else ()
        return {name: column for name, column in columns.items() if column not in generated}

    def take(self, wanted: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
        """The type that each of these columns will have."""
        is_own = self.table is None or self.table.is_own
        for change in plan_drift(self.types, wanted, keys, self.widest if is_own else None):
            if self.table and not self.follows_drift:
                raise _drift_refusal(self.name, change)
            self.types[change.column] = change.type
        if keys and self.table and not (is_own or self.table.is_unique(keys)):
            message = (
                f"{self.name} needs a primary key or a unique index on ({', '.join(keys)}) to be upserted"
            )
            raise StageError(message, reason="NoKey", retryable=True)
        return {column: self.types[column] for column in wanted}


@dataclass(frozen=True)
class Drift:
    # Convert: its values are cast, since a key cannot be set aside, or since they all survive that.
    action: Literal["Add", "Widen", "Convert", "Version"]
    column: str
    type: str


def plan_drift(
    present: Mapping[str, str], wanted: Mapping[str, str], keys: Collection[str], widest: Widest | None
) -> list[Drift]:
    """Without `widest` no type changes, as befits a table that someone else designed."""
    changes = []
    for column, type_ in wanted.items():
        if column not in present:
            changes.append(Drift("Add", column, type_))
        elif widest and type_ != present[column]:
            both = widest(present[column], type_)
            if both is None:
                changes.append(Drift("Convert" if column in keys else "Version", column, type_))
            elif both != present[column]:
                changes.append(Drift("Widen", column, both))
    return changes


def sparing_whole_numbers(
    changes: Iterable[Drift], present: Mapping[str, str], has_row: Callable[[str, str], bool]
) -> Iterator[Drift]:
    """A bigint that meets its first fraction is widened after all, if a double holds each of its values.

    `has_row` says whether the table has one in which a column meets a test.
    """
    for change in changes:
        meets_fraction = present.get(change.column) == "bigint" and change.type.startswith("double")
        is_spared = meets_fraction and not has_row(
            change.column, f"NOT BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE}"
        )
        yield replace(change, action="Widen") if is_spared else change


def _drift_refusal(table: str, change: Drift) -> StageError:
    what = "has no column" if change.action == "Add" else f"would need the type {change.type} for"
    message = f"{table} {what} '{change.column}'. Change the table, or set drift: Follow"
    return StageError(message, reason="SchemaDrift", retryable=True)


def versioned_name(column: str, taken: Collection[str], now: datetime, longest: int) -> str:
    """Such as `total_20261225_0630`, within `longest` bytes."""
    for attempt in range(len(taken) + 1):
        suffix = f"_{now:%Y%m%d_%H%M}" + (f"_{attempt}" if attempt else "")
        name = column.encode()[: longest - len(suffix)].decode(errors="ignore") + suffix
        if name not in taken:
            break
    return name


def is_versioned(column: str) -> bool:
    return unversioned(column) != column


def unversioned(column: str) -> str:
    return re.sub(r"_\d{8}_\d{4}(_\d+)?$", "", column)
