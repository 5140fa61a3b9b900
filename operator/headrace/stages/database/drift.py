"""Decides how a table must change to take the fields that arrive.

A new field adds a column, and a missing one leaves its column alone. Where a type changes, the column is
widened if that loses nothing. Otherwise it is renamed with the time, and a new one takes its place.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from headrace.api.errors import StageError

# The narrowest type that holds every value of both, or None.
Widest = Callable[[str, str], str | None]
EXACT_IN_DOUBLE = 2**53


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


def refusal(table: str, change: Drift) -> StageError:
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
