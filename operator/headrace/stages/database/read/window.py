"""Remembers, in bounded space, which rows at and behind a bookmark have been delivered.

In the window just behind the bookmark, as many rows as there is room for are remembered one by one, by
fingerprint. Of more, only the sum of the fingerprints in each bucket is kept. That still singles out late
rows that follow one another, and one that has its bucket to itself. A bucket with any other difference is
unclear, so nothing is ever lost unnoticed.

Below the window, rows are only counted. Rows also leave, when they are updated or deleted. So they are
counted in spans of keys, which are shortest just below the window, and a row that leaves one span hides no
arrival in another.
"""

import base64
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.sql.text_columns import to_json
from headrace.stages.database.read.source import TableSource

_BUCKETS = 1024
_MODULUS = 2**64
# So many fingerprints take no more space than the sums.
LEAST_ROOM = _BUCKETS

# Each span's upper bound, which it does not include, and its count of rows. The lowest comes first.
Spans = list[tuple[str, int]]
_MOST_SPANS = 32


class Fingerprinter:
    def __init__(self) -> None:
        self._duckdb = sql.connect()

    def __call__(self, raw: Batch) -> pa.Array:
        rows = self._duckdb.from_arrow(pa.table({"row": to_json(raw)}))
        return rows.project('md5_number_lower("row")').to_arrow_table().column(0).combine_chunks()


class Summary:
    """The fingerprints of a window's rows, as they are added."""

    def __init__(self, room: int = LEAST_ROOM) -> None:
        self._room = room
        self._count = 0
        self.listed: list[int] = []
        self.sums = [0] * _BUCKETS

    def add(self, prints: pa.Array) -> None:
        self._count += len(prints)
        if self._count <= self._room:
            self.listed += prints.to_pylist()
        else:
            self.listed = []
        sums = pa.table({"bucket": _buckets(prints), "print": prints}).group_by("bucket", use_threads=False)
        for each in sums.aggregate([("print", "sum")]).to_pylist():
            self.sums[each["bucket"]] = (self.sums[each["bucket"]] + each["print_sum"]) % _MODULUS

    def dump(self) -> dict[str, Json]:
        if self._count > self._room:
            return {"sums": _packed(self.sums), "count": self._count}
        return {"rows": _packed(sorted(self.listed))} if self.listed else {}


def rows_in(summary: dict[str, Json]) -> int | None:
    """How many rows a stored Summary is of, if it says so."""
    return summary.get("count") if "sums" in summary else len(base64.b64decode(summary.get("rows", ""))) // 8


@dataclass
class Additions:
    """The rows that a window has gained since a Summary of it was stored."""

    late: Counter[int] = field(default_factory=Counter)
    # The buckets in which it cannot be told.
    unclear: Collection[int] = ()

    @classmethod
    def unknown(cls) -> Self:
        return cls(unclear=range(_BUCKETS))

    @classmethod
    def since(cls, summary: dict[str, Json], prints: pa.Array) -> Self:
        """`prints` is the window as it is now, in the order of its keys."""
        if "sums" not in summary:
            return cls(Counter(prints.to_pylist()) - Counter(_unpacked(summary.get("rows", ""))))
        now = Summary(room=0)
        now.add(prints)
        gains = {
            bucket: (new - old) % _MODULUS
            for bucket, (old, new) in enumerate(zip(_unpacked(summary["sums"]), now.sums, strict=True))
            if new != old
        }
        more = len(prints) - summary.get("count", len(prints))
        if more > 0 and (run := _run_with_sum(prints, more, sum(gains.values()) % _MODULUS)):
            return cls(Counter(run))
        # A fingerprint names its own bucket, so only a gain that does can be one row.
        lone = {gain for bucket, gain in gains.items() if gain % _BUCKETS == bucket}
        late = set(prints.filter(_among(prints, lone)).to_pylist())
        return cls(Counter(late), {bucket for bucket, gain in gains.items() if gain not in late})

    def take(self, prints: pa.Array) -> pa.Array:
        """Which of these rows are new, or may be. Of rows that are alike, only as many as were gained."""
        is_late = pa.array(map(self._tick_off, prints.to_pylist()), pa.bool_())
        return pc.or_(is_late, _among(_buckets(prints), self.unclear))

    def _tick_off(self, fingerprint: int) -> bool:
        if is_late := self.late[fingerprint] > 0:
            self.late[fingerprint] -= 1
        return is_late


def _run_with_sum(prints: pa.Array, length: int, total: int) -> list[int]:
    """The rows of one statement follow one another, whether their keys are a time or a sequence."""
    running = pc.cumulative_sum(pa.concat_arrays([pa.array([0], pa.uint64()), prints]))
    start = pc.index(pc.subtract(running[length:], running[:-length]), pa.scalar(total, pa.uint64())).as_py()
    return list(prints.slice(start, length).to_pylist()) if start >= 0 else []


def _buckets(prints: pa.Array) -> pa.Array:
    return pc.bit_wise_and(prints, pa.scalar(_BUCKETS - 1, pa.uint64()))


def _among(values: pa.Array, chosen: Iterable[int]) -> pa.Array:
    return pc.is_in(values, pa.array(chosen, pa.uint64()))


def _packed(numbers: Iterable[int]) -> str:
    return base64.b64encode(b"".join(number.to_bytes(8) for number in numbers)).decode()


def _unpacked(text: str) -> list[int]:
    data = base64.b64decode(text)
    return [int.from_bytes(data[start : start + 8]) for start in range(0, len(data), 8)]


def counted_spans(source: TableSource, bounds: Sequence[str]) -> Spans:
    if not bounds:
        return []
    cases = (
        f"WHEN {source.key} < {source.key_literal(key)} THEN {place}" for place, key in enumerate(bounds)
    )
    rows = f"{source.relation} WHERE {source.where} AND {source.within(below=bounds[-1])}"
    counts = source.numbers(f"SELECT CASE {' '.join(cases)} END, count(*) FROM {rows} GROUP BY 1")
    found = {row[0]: row[1] for row in counts}
    return [(key, found.get(place, 0)) for place, key in enumerate(bounds)]


def gained_spans(before: Spans, now: Spans) -> list[tuple[str | None, str]]:
    """The lower and upper bound of each span that has more rows. `now` may have further spans."""
    lower = [None, *(key for key, _ in before)]
    both = zip(lower, before, now, strict=False)
    return [(start, end) for start, (end, old), (_, new) in both if new > old]


def thinned_spans(spans: Spans) -> Spans:
    """Joins the neighbours that are smallest for their distance from the window."""
    spans = list(spans)
    while len(spans) > _MOST_SPANS:
        above, shares = sum(count for _, count in spans), []
        for (_, one), (_, other) in pairwise(spans):
            shares.append((one + other) / (above + 1))
            above -= one
        place = shares.index(min(shares))
        spans[place : place + 2] = [(spans[place + 1][0], spans[place][1] + spans[place + 1][1])]
    return spans
