"""Finds the ranges of keys in which two tables differ, with one scan inside each database.

Each row is hashed, and the hashes of a range are added up. So a checksum depends on no
order and no collation, and a row that is there twice counts twice. Only equal checksums prove anything:
a range whose rows are merely spelt otherwise is read, and then found equal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.stages.database.comparing import AnyHashing, ColumnType, HashedColumn, Kind
from headrace.stages.database.read.source import TableSource

_RANGES = 4096
# With more, one scan is cheaper than as many look-ups in an index.
_MOST_LOOK_UPS = 64
_TEXTS: set[Kind] = {"Text", "Padded", "Other"}
# Source and target kinds, besides two of the same, for which the same text is the same value.
_ALIKE = {
    *((source, target) for source in _TEXTS for target in _TEXTS),
    *(("Boolean", "Number"), ("Number", "Boolean"), ("Number", "Text"), ("Time", "Other")),
}


# By range: the count of its rows, and the sum of their hashes.
Sums = dict[int, tuple[int, int]]


class Copied(NamedTuple):
    """A column that reaches the target as it is, or one that the source can compute."""

    source: str
    source_type: ColumnType
    target: str
    target_type: ColumnType
    # Then `source` is SQL.
    is_formula: bool = False


@dataclass(frozen=True)
class Side:
    database: AnyHashing
    table: TableSource
    # Which of its rows are compared.
    condition: str
    is_source: bool
    # Of those rows: what the stages keep, and what only the engine can judge.
    filters: Sequence[str] = ()
    doubts: Sequence[str] = ()

    def name(self, column: Copied) -> str:
        if self.is_source and column.is_formula:
            return f"({column.source})"
        return self.table.quote(column.source if self.is_source else column.target)

    def hash(self, columns: Sequence[Copied], *, is_native: bool) -> str:
        hashed = [
            HashedColumn(
                self.name(each),
                each.source_type if self.is_source else each.target_type,
                is_free_text=bool({each.source_type.kind, each.target_type.kind} & {*_TEXTS, "Json", "List"}),
                is_same_type=each.source_type.name == each.target_type.name,
            )
            for each in columns
        ]
        return self.database.row_hash(hashed, is_native=is_native, is_source=self.is_source)


class Checksums(NamedTuple):
    # For the source and the target: the count and the sum of all rows, and a condition for those to read.
    totals: list[tuple[int, int]]
    conditions: list[str] | None
    # How many rows the other ranges have.
    equal_rows: int


def can_be_hashed(columns: Sequence[Copied]) -> bool:
    kinds = [(each.source_type.kind, each.target_type.kind) for each in columns]
    return bool(kinds) and all(pair[0] == pair[1] or pair in _ALIKE for pair in kinds)


def sums_in_database(side: Side, place: str, row_hash: str) -> Sums:
    """A range with a doubtful row gets a count that no table has."""
    doubt = " OR ".join(f"({each})" for each in side.doubts) or "FALSE"
    kept = " AND ".join(f"({each})" for each in side.filters) or "TRUE"
    count = f"CASE WHEN count(CASE WHEN {doubt} THEN 1 END) = 0 THEN count(*) ELSE -count(*) END"
    query = (
        f"SELECT {place}, {count if side.doubts else 'count(*)'}, sum({row_hash}) FROM {side.table.relation} "
        f"WHERE {side.condition} AND ({kept} OR {doubt}) GROUP BY 1"
    )
    rows = side.database.grouped(side.table, query)
    return {int(place): (int(count), int(total)) for place, count, total in rows}


def compare_checksums(
    sides: Sequence[Side],
    columns: Sequence[Copied],
    keys: Sequence[Copied],
    add_up: Callable[[Side, str, str], Sums] = sums_in_database,
) -> Checksums:
    """Without a key of whole numbers, the ranges are those of the key's hash, or of the row's."""
    is_native = len({side.database.hash_family() for side in sides}) == 1
    key, width = _ranged_key(sides, keys)
    places = [
        side.database.quotient(f"COALESCE({side.name(key)}, 0)", width)
        if key
        else f"({side.hash(keys or columns, is_native=is_native)} & {_RANGES - 1})"
        for side in sides
    ]
    sums = [
        add_up(side, place, side.hash(columns, is_native=is_native))
        for side, place in zip(sides, places, strict=True)
    ]
    totals = [(sum(n for n, _ in each.values()), sum(total for _, total in each.values())) for each in sums]
    differing = sorted({place for place, _ in sums[0].items() ^ sums[1].items()})
    equal_rows = sum(count for _, (count, _) in sums[0].items() & sums[1].items())
    if not differing:
        return Checksums(totals, None, equal_rows)
    if key and len(differing) <= _MOST_LOOK_UPS:
        return Checksums(totals, [_within(side.name(key), differing, width) for side in sides], equal_rows)
    return Checksums(
        totals, [f"{place} IN ({', '.join(map(str, differing))})" for place in places], equal_rows
    )


def _ranged_key(sides: Sequence[Side], keys: Sequence[Copied]) -> tuple[Copied | None, int]:
    """The first that has enough values to divide the table, and the width of its ranges."""
    for key in (each for each in keys if each.source_type.is_integer and each.target_type.is_integer):
        ends: list[int] = []
        for side in sides:
            low, high = (f"COALESCE({end}({side.name(key)}), 0)" for end in ("min", "max"))
            ends += side.table.numbers(f"SELECT {low}, {high} FROM {side.table.relation}")[0]
        if (span := max(ends) - min(ends)) >= _RANGES:
            return key, span // _RANGES + 1
    return None, 0


def _within(key: str, places: Sequence[int], width: int) -> str:
    """A quotient is rounded towards zero, so the range 0 reaches both ways. It also has the NULLs."""
    lows = (each * width if each > 0 else (each - 1) * width + 1 for each in places)
    highs = (each * width if each < 0 else (each + 1) * width - 1 for each in places)
    tests = [f"{key} BETWEEN {low} AND {high}" for low, high in zip(lows, highs, strict=True)]
    return " OR ".join([*tests, *([f"{key} IS NULL"] if 0 in places else [])])
