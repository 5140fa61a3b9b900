"""Where a block's records lie among its rows.

A place inside a block is stored in rows, since options decide which of them are records.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Places:
    rows: int = 0
    # In order: the rows that are no records, and the row of each problem.
    gaps: Sequence[int] = ()
    problems: Sequence[int] = ()

    def row_of(self, record: int) -> int:
        """Past the last record, the number of rows."""
        gaps = self.gaps
        return min(self.rows, record + bisect_right(range(len(gaps)), record, key=lambda at: gaps[at] - at))

    def records_before(self, row: int) -> int:
        return row - bisect_left(self.gaps, row)

    def problems_between(self, start: int, end: int) -> slice:
        return slice(bisect_left(self.problems, start), bisect_left(self.problems, end))
