"""Tells a short row from the rest of a row that an unquoted line break has cut in two.

Padded, such a rest has its values in earlier columns than their own, where no mask looks for them.
"""

import re
from collections.abc import Container, Iterable, Sequence

from headrace.stages.connectors.files.read.csv_layout import Layout


class Halves:
    """The file's first rows show what each column's values look like."""

    def __init__(self, layout: Layout, covered: Container[str]) -> None:
        self._is_hidden = [name.lower() in covered for name in layout.names]
        rows = [*layout.sample, layout.first_row] if layout.first_row else layout.sample
        self._beginnings = {shape for row in rows if "9" in (shape := _shape(row[0]))}
        # For each column, the marks that all of its values have.
        self._marks: list[set[str]] = []
        for place in range(len(layout.names)):
            marks = [_marks(row[place]) for row in layout.sample if row[place].strip()]
            self._marks.append(set.intersection(*marks) if marks else set())

    def would_expose(self, cells: Sequence[str], starts: Iterable[int]) -> bool:
        """`starts` has the columns in which the row above may have been cut."""
        begins_as_row = _shape(cells[0]) in self._beginnings
        return any(
            self._may_be_of(start + place, cell, place, begins_as_row=begins_as_row)
            for start in starts
            for place, cell in enumerate(cells)
            if cell.strip() and self._is_hidden[start + place] and not self._is_hidden[place]
        )

    def _may_be_of(self, column: int, cell: str, place: int, *, begins_as_row: bool) -> bool:
        marks = _marks(cell)
        if begins_as_row:
            return "@" in (marks & self._marks[column]) - self._marks[place]
        # The first is only a part of its value.
        return not place or self._marks[column] <= marks


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell.strip()))


def _marks(cell: str) -> set[str]:
    return set(_shape(cell)) & {"@", "9"}
