"""Finds the ranges of keys in which two tables differ, with one scan inside each database.

Each row is hashed, and the hashes of a range are added up. So a checksum depends on no
order and no collation, and a row that is there twice counts twice. Only equal checksums prove anything:
a range whose rows are merely spelt otherwise is read, and then found equal.

Two kinds of database share only SHA-256, which is slow to begin. So where both can read in the order of a
key, they first hash blocks of rows, each as one text. Only blocks that differ are hashed row by row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from headrace.stages.database.comparing import AnyHashing, ColumnType, HashedColumn, Kind
from headrace.stages.database.read.source import TableSource

_RANGES = 4096
# With more, one scan is cheaper than as many look-ups in an index.
_MOST_LOOK_UPS = 64
# A block spans so many keys, or fewer if it could then have more values.
_BLOCK_KEYS, _BLOCK_VALUES = 4096, 2**16
_BLOCKS_IN_A_QUERY = 16
# Blocks gain nothing with fewer of them, or with fewer rows than one for so many keys.
_FEWEST_BLOCKS, _KEYS_FOR_A_ROW = 4, 8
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

    def rows(self, condition: str = "TRUE") -> str:
        """What follows FROM, for those that the stages keep or may keep."""
        kept = " AND ".join(f"({each})" for each in self.filters) or "TRUE"
        return f"{self.table.relation} WHERE {self.condition} AND ({condition}) AND ({kept} OR {self.doubt})"

    @property
    def doubt(self) -> str:
        return " OR ".join(f"({each})" for each in self.doubts) or "FALSE"

    def hash(self, columns: Sequence[Copied], *, is_native: bool) -> str:
        return self.database.row_hash(self.hashed(columns), is_native=is_native, is_source=self.is_source)

    def hashed(self, columns: Sequence[Copied]) -> list[HashedColumn]:
        return [
            HashedColumn(
                self.name(each),
                each.source_type if self.is_source else each.target_type,
                is_free_text=bool({each.source_type.kind, each.target_type.kind} & {*_TEXTS, "Json", "List"}),
                is_same_type=each.source_type.name == each.target_type.name,
            )
            for each in columns
        ]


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
    count = f"CASE WHEN count(CASE WHEN {side.doubt} THEN 1 END) = 0 THEN count(*) ELSE -count(*) END"
    items = f"{place}, {count if side.doubts else 'count(*)'}, sum({row_hash})"
    rows = side.database.grouped(side.table, f"SELECT {items} FROM {side.rows()} GROUP BY 1")
    return {int(place): (int(count), int(total)) for place, count, total in rows}


def compare_checksums(
    sides: Sequence[Side],
    columns: Sequence[Copied],
    keys: Sequence[Copied],
    add_up: Callable[[Side, str, str], Sums] | None = None,
) -> Checksums:
    """`add_up` is for rows that the databases cannot hash alone."""
    is_native = len({side.database.hash_family() for side in sides}) == 1
    key, span = _ranged_key(sides, keys)
    blocks = _blocks(sides, key, span, len(columns)) if key and not (is_native or add_up) else None
    by_rows = partial(
        _compare_ranges,
        columns=columns,
        keys=keys,
        key=key,
        width=(span.stop - span.start) // _RANGES + 1,
        add_up=add_up or sums_in_database,
        is_native=is_native,
    )
    if not (key and blocks):
        return by_rows(sides)
    totals, differing, equal_rows = _compared([_block_sums(side, columns, key, blocks) for side in sides])
    if not differing:
        return Checksums(totals, None, equal_rows)
    among = [_among(side, key, differing, blocks.step) for side in sides]
    rest = by_rows(
        [
            replace(side, condition=f"{side.condition} AND ({own})")
            for side, own in zip(sides, among, strict=True)
        ]
    )
    conditions = rest.conditions and [f"({a}) AND ({b})" for a, b in zip(among, rest.conditions, strict=True)]
    return Checksums(totals, conditions, equal_rows + rest.equal_rows)


def _compare_ranges(
    sides: Sequence[Side],
    *,
    columns: Sequence[Copied],
    keys: Sequence[Copied],
    key: Copied | None,
    width: int,
    add_up: Callable[[Side, str, str], Sums],
    is_native: bool,
) -> Checksums:
    """Without a key of whole numbers, the ranges are those of the key's hash, or of the row's."""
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
    totals, differing, equal_rows = _compared(sums)
    if not differing:
        return Checksums(totals, None, equal_rows)
    if key:
        return Checksums(totals, [_among(side, key, differing, width) for side in sides], equal_rows)
    return Checksums(totals, [f"{each} IN ({', '.join(map(str, differing))})" for each in places], equal_rows)


def _compared(sums: Sequence[Sums]) -> tuple[list[tuple[int, int]], list[int], int]:
    """Each side's totals, the places that differ, and how many rows the others have."""
    totals = [(sum(n for n, _ in each.values()), sum(total for _, total in each.values())) for each in sums]
    differing = sorted({place for place, _ in sums[0].items() ^ sums[1].items()})
    return totals, differing, sum(count for _, (count, _) in sums[0].items() & sums[1].items())


def _ranged_key(sides: Sequence[Side], keys: Sequence[Copied]) -> tuple[Copied | None, range]:
    """The first that has enough values to divide the table, and the range from its lowest to its highest."""
    for key in (each for each in keys if each.source_type.is_integer and each.target_type.is_integer):
        ends: list[int] = []
        for side in sides:
            low, high = (f"COALESCE({end}({side.name(key)}), 0)" for end in ("min", "max"))
            ends += side.table.numbers(f"SELECT {low}, {high} FROM {side.table.relation}")[0]
        if max(ends) - min(ends) >= _RANGES:
            return key, range(min(ends), max(ends))
    return None, range(0)


def _blocks(sides: Sequence[Side], key: Copied, span: range, columns: int) -> range | None:
    """Their places times their width. None if they would not be cheaper than a hash of each row."""
    width, keys = min(_BLOCK_KEYS, _BLOCK_VALUES // columns), span.stop - span.start
    names = (key.source, key.target)
    if keys < _FEWEST_BLOCKS * width or not all(
        # The user's condition may be costly to begin, and would be for each block.
        side.table.where == "TRUE" and side.database.reads_in_order(side.table, name)
        for side, name in zip(sides, names, strict=True)
    ):
        return None
    table, enough = sides[0].table, keys // _KEYS_FOR_A_ROW
    if table.numbers(f"SELECT count(*) FROM (SELECT 1 FROM {table.relation} LIMIT {enough}) few") != [
        (enough,)
    ]:
        return None
    return range(span.start // width * width, span.stop + width, width)


def _block_sums(side: Side, columns: Sequence[Copied], key: Copied, blocks: range) -> Sums:
    """By the place that a quotient gives. A block with a doubtful row gets a count that no table has."""
    name, hashed = side.name(key), side.hashed(columns)

    def query(start: int) -> str:
        place = start // blocks.step
        low, high = _ends(place, blocks.step)
        within = f"{name} BETWEEN {low} AND {high}"
        block = side.database.block_hash(hashed, name, side.rows(within), is_source=side.is_source)
        doubtful = (
            f"EXISTS (SELECT 1 FROM {side.rows(within)} AND ({side.doubt}))" if side.doubts else "FALSE"
        )
        return f"SELECT {place}, CASE WHEN {doubtful} THEN -n ELSE n END, hash FROM ({block}) block"

    sums: Sums = {}
    for start in range(0, len(blocks), _BLOCKS_IN_A_QUERY):
        rows = side.table.numbers(" UNION ALL ".join(map(query, blocks[start : start + _BLOCKS_IN_A_QUERY])))
        sums |= {place: (count, total) for place, count, total in rows if count}
    return sums


def _among(side: Side, key: Copied, places: Sequence[int], width: int) -> str:
    """A condition for the rows of these ranges. The range 0 also has the NULLs."""
    name = side.name(key)
    if len(places) > _MOST_LOOK_UPS:
        return f"{side.database.quotient(f'COALESCE({name}, 0)', width)} IN ({', '.join(map(str, places))})"
    tests = [f"{name} BETWEEN {low} AND {high}" for low, high in (_ends(each, width) for each in places)]
    return " OR ".join([*tests, *([f"{name} IS NULL"] if 0 in places else [])])


def _ends(place: int, width: int) -> tuple[int, int]:
    """A quotient is rounded towards zero, so the range 0 reaches both ways."""
    low = place * width if place > 0 else (place - 1) * width + 1
    return low, place * width if place < 0 else (place + 1) * width - 1
