"""Queries and expressions as they are parsed. Lengths of time are in microseconds."""

from __future__ import annotations

from dataclasses import dataclass

from headrace.sql import identifier
from headrace.translate.quoting import column

ROWTIME = "ROWTIME"
UNITS = {
    "DAY": 86_400_000_000,
    "HOUR": 3_600_000_000,
    "MINUTE": 60_000_000,
    "SECOND": 1_000_000,
    "MILLISECOND": 1000,
    "MICROSECOND": 1,
}


@dataclass(frozen=True)
class Type:
    # DuckDB's name for it.
    name: str
    # Of a VARCHAR.
    length: int | None = None

    def fits(self, other: Type) -> bool:
        is_short = other.length is None or (self.length is not None and self.length <= other.length)
        return self.name == other.name and is_short


@dataclass(frozen=True)
class Name:
    """A column, or with a final `*` all of them."""

    parts: tuple[str, ...]


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Interval:
    length: int


@dataclass(frozen=True)
class Form:
    """What is spelt alike in DuckDB: its SQL, with `{}` for each argument."""

    template: str
    args: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Cast:
    value: Expr
    type: Type


@dataclass(frozen=True)
class Window:
    # A named window that it builds on.
    base: str | None = None
    partition: tuple[Expr, ...] = ()
    order: tuple[Expr, ...] = ()
    # RANGE or ROWS, how far back it starts (None: without a limit), and how far back it ends.
    frame: tuple[str, int | None, int] | None = None


@dataclass(frozen=True)
class Call:
    name: str
    args: tuple[Expr, ...] = ()
    # Of time, as in FLOOR(x TO MINUTE).
    unit: str | None = None
    is_distinct: bool = False
    ignores_nulls: bool = False
    where: Expr | None = None
    over: Window | None = None


Expr = Name | Text | Interval | Form | Cast | Call


@dataclass(frozen=True)
class Item:
    value: Expr
    alias: str | None = None

    @property
    def name(self) -> str | None:
        return self.alias or (self.value.parts[-1] if isinstance(self.value, Name) else None)


@dataclass(frozen=True)
class From:
    source: tuple[str, ...] | Query
    alias: str | None
    window: Window | None
    # How it is joined to those before it.
    join: str = "INNER"
    on: Expr | None = None
    using: tuple[str, ...] = ()


@dataclass(frozen=True)
class Select:
    items: tuple[Item, ...]
    sources: tuple[From, ...]
    is_distinct: bool
    where: Expr | None
    groups: tuple[Expr, ...]
    having: Expr | None
    windows: tuple[tuple[str, Window], ...]
    # ORDER BY ... WITHIN.
    sort: tuple[Expr, int] | None


@dataclass(frozen=True)
class Query:
    # Their UNION ALL.
    selects: tuple[Select, ...]
    named: tuple[tuple[str, Query], ...] = ()


def interval_sql(length: int) -> str:
    unit = next(unit for unit, size in UNITS.items() if length % size == 0)
    count = length // UNITS[unit]
    return f"INTERVAL {count} {unit}" if count >= 0 else f"INTERVAL ({count}) {unit}"


def duration(length: int) -> str:
    units = (("d", "DAY"), ("h", "HOUR"), ("m", "MINUTE"), ("s", "SECOND"))
    exact = (f"{length // UNITS[unit]}{mark}" for mark, unit in units if length % UNITS[unit] == 0)
    return next(exact, f"{length / 1000:f}ms")


def quoted(name: str) -> str:
    """Only if it needs quotes. Parameters are escaped later, for all of a stage's options."""
    return identifier(name) if "$" in name else column(name)
