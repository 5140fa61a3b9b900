"""Cuts CSV into rows of text, and sets aside those that are not well formed.

Arrow parses a block at once, and only the rows that it cannot place are looked at in Python. Under a mask the
checks are stricter, since a value that slips into another column would get past the mask. That happens when
an unquoted line break cuts a row in two and the second half is padded, which `SplitRows` looks out for.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from headrace.plugin.batch import Batch
from headrace.stages.formats.csv.layout import DELIMITERS, Layout, are_whole_rows
from headrace.stages.formats.decoder import MALFORMED, NOT_UTF8, Problem, is_utf8
from headrace.stages.formats.options import ReadOptions

_BAD_QUOTE = "a quoted field does not end before a separator; if quotes are plain text here, set quote: ''"
_JOINED = "a quoted field seems to enclose other rows; if quotes are plain text here, set quote: ''"
_UNSPLIT = "the row seems to have another delimiter than the header; correct it"
_SPLIT = (
    "the row may be the rest of the row above, with a hidden value in another column; "
    "put the field with the line break in quotes, or give this row all of its delimiters"
)
_LINE = rb"[^\r\n]*+(?:\r\n?|\n|\Z)"


class Grammar:
    """A quote opens a field only at its start. Elsewhere, as in `5" disk`, it is text."""

    def __init__(self, layout: Layout, config: ReadOptions) -> None:
        self.layout = layout
        self.config = config
        self.quote = config.quote.encode()
        parts = {b"q": self.quote, b"d": re.escape(layout.delimiter.encode() + b" " * layout.spaced)}
        opened = rb"%(q)b(?:[^%(q)b]++|%(q)b%(q)b)*+" % parts
        fields = (
            rb"(?:[^%(q)b\r\n]++|(?<=[^%(d)b\r\n])%(q)b|" % parts
            + opened
            + rb"%(q)b(?![^%(d)b\r\n]))*+" % parts
        )
        self.row = fields + rb"(?:\r\n?|\n|\Z)" if self.quote else _LINE
        self._unclosed = fields + opened + rb"\Z"

    def cut(self, buffer: bytes, *, final: bool) -> tuple[int, bool]:
        """Where the last whole row ends, and whether all the quotes before that are in order."""
        end = len(buffer) if final else buffer.rfind(b"\n") + 1
        if not self.quote or self.quote not in buffer:
            return end, True
        rows, line = re.compile(b"(?:%b)*+" % self.row), re.compile(_LINE)
        place, in_order = 0, True
        while (place := _end(rows, buffer, place, end)) < end:
            if not final and re.compile(self._unclosed).match(buffer, place, end):
                break
            place, in_order = _end(line, buffer, place, end), False
        return place, in_order


class Rows:
    """A block of rows. A row keeps its index throughout: one that is set aside becomes an empty one."""

    def __init__(self, data: bytes, grammar: Grammar, *, is_masked: bool) -> None:
        self._data = data
        self._is_masked = is_masked
        self._grammar = grammar
        self._layout = grammar.layout
        self._changed: dict[int, bytes] = {}
        # By the index of the row.
        self.problems: dict[int, Problem] = {}

    def read(
        self, *, quotes_in_order: bool, split_rows: SplitRows | None = None, is_at_start: bool = False
    ) -> Batch:
        if not quotes_in_order or not is_utf8(self._data) or self._layout.spaced:
            self._check_each()
        table, ragged = self._parse()
        if self._is_masked and self._refuse_joined(len(table) + len(ragged)):
            table, ragged = self._parse()
        # Where other rows fit, a stray delimiter may have pushed a hidden value into the next column.
        may_trim = not (self._is_masked and ragged and _has_values(table))
        refused = self._refuse_split(dict(ragged), split_rows, is_at_start=is_at_start) if split_rows else ()
        for index, count in (each for each in ragged if each[0] not in refused):
            self._mend(index, count, may_trim=may_trim)
        table = self._parse()[0] if ragged else table
        return self._parse()[0] if self._is_masked and self._refuse_unsplit(table) else table

    def line_breaks(self, rows: int) -> int | None:
        """Their number, where each of the rows that were read is one whole line."""
        data, quote = self._data, self._grammar.quote
        is_plain = data.endswith(b"\n") and b"\r" not in data and not (quote and quote in data)
        return rows if is_plain and not self._changed else None

    def refuse(self, index: int, code: str, message: str) -> None:
        self.problems[index] = Problem(self._line_numbers[index], code, message, self._texts[index])
        self._changed[index] = b""

    def lines_of(self, kept: pa.Array) -> list[int]:
        return [self._line_numbers[index] for index in pc.indices_nonzero(kept).to_pylist()]

    @cached_property
    def _texts(self) -> list[bytes]:
        if not self._grammar.quote or self._grammar.quote not in self._data:
            return self._data.splitlines(keepends=True)
        return re.findall(b"%b|%b" % (self._grammar.row, _LINE), self._data)[:-1]

    @cached_property
    def _line_numbers(self) -> list[int]:
        return [0, *accumulate(text.count(b"\n") for text in self._texts)]

    def _check_each(self) -> None:
        row = re.compile(self._grammar.row)
        for index, text in enumerate(self._texts):
            if not is_utf8(text):
                self.refuse(index, MALFORMED, NOT_UTF8)
            elif not row.fullmatch(text):
                self.refuse(index, MALFORMED, _BAD_QUOTE)
            elif self._layout.spaced:
                self._changed[index] = self._unspaced(text.rstrip(b"\r\n"))

    def _refuse_joined(self, rows: int) -> bool:
        """Two stray quotes make one value of the rows between them, and no mask would look into that."""
        quote, layout, before = self._grammar.quote, self._layout, len(self.problems)
        if not quote or quote not in self._data or self._data.count(b"\n", 0, -1) < rows:
            return False
        for index, text in enumerate(self._texts):
            if len(lines := text.splitlines()) > 1:
                begin_alike = len({line.lstrip(quote)[:1].isdigit() for line in lines if line}) == 1
                if begin_alike and are_whole_rows(lines, layout.delimiter, len(layout.names)):
                    self.refuse(index, MALFORMED, _JOINED)
        return len(self.problems) > before

    def _refuse_split(self, counts: dict[int, int], split_rows: SplitRows, *, is_at_start: bool) -> set[int]:
        """`counts` has the number of fields of each ragged row."""
        width, refused = len(self._layout.names), set()
        # By row, the columns in which its last field may be.
        ends: dict[int, set[int]] = {}
        for index, count in (each for each in counts.items() if each[1] < width):
            if not self._texts[index].strip():
                continue
            above = next((each for each in range(index - 1, -1, -1) if self._texts[each].strip()), None)
            if above is None:
                cuts = set() if is_at_start else set(range(width))
            else:
                cuts = ends.get(above, set(range(width)) if above in self.problems else {width - 1})
            starts = {each for each in cuts if each + count <= width}
            ends[index] = {each + count - 1 for each in (0, *starts)}
            if starts and split_rows.would_expose(self._cells(index)[:count], starts):
                self.refuse(index, MALFORMED, _SPLIT)
                refused.add(index)
        return refused

    def _cells(self, index: int) -> list[str]:
        text = self._changed.get(index, self._texts[index]).rstrip(b"\r\n")
        quote, delimiter = self._grammar.quote, self._layout.delimiter.encode()
        # What is in quotes may hold a delimiter.
        quoted = b"(?:%b[^%b]*%b)*" % ((quote,) * 3) if quote else b""
        fields = re.findall(b"(%b[^%b]*)%b" % (quoted, *(re.escape(delimiter),) * 2), text + delimiter)
        return [each.strip(quote).decode() for each in fields]

    def _refuse_unsplit(self, table: Batch) -> bool:
        """A row with another delimiter has all its values in the first column, hidden ones too."""
        first, *others = table.columns
        if not others or not all(column.null_count for column in others):
            return False
        alone = pc.indices_nonzero(reduce(pc.and_, (column.is_null() for column in others), first.is_valid()))
        texts, before = first.take(alone), len(self.problems)
        for mark in DELIMITERS.replace(self._layout.delimiter, ""):
            counts = pc.subtract(pc.count_substring(texts, mark), pc.count_substring(texts, mark + " "))
            for index in pc.filter(alone, pc.greater_equal(counts, len(others))).to_pylist():
                self.refuse(index, MALFORMED, _UNSPLIT)
        return len(self.problems) > before

    def _unspaced(self, text: bytes) -> bytes:
        quote, delimiter = self._grammar.quote, self._layout.delimiter.encode()
        quoted = b"(%b[^%b]*%b)|" % ((quote,) * 3) if quote else b"()"
        return re.sub(quoted + re.escape(delimiter) + b" +", lambda found: found[1] or delimiter, text)

    def _mend(self, index: int, count: int, *, may_trim: bool) -> None:
        names, delimiter = self._layout.names, self._layout.delimiter.encode()
        text = self._changed.get(index, self._texts[index]).rstrip(b"\r\n")
        missing = len(names) - count
        may_pad = self._grammar.config.short_rows == "Pad" or self._layout.unnamed.issuperset(names[count:])
        if not text.strip(b" \t\x1a" + delimiter):
            self._changed[index] = b""
        elif missing > 0 and may_pad:
            self._changed[index] = text + delimiter * missing
        elif missing < 0 and may_trim and text.endswith(delimiter * -missing):
            self._changed[index] = text[:missing]
        else:
            advice = (
                "to fill it with NULL, set shortRows: Pad" if missing > 0 else "check delimiter and skipRows"
            )
            self.refuse(index, MALFORMED, f"the row has {count} fields instead of {len(names)}; {advice}")

    def _parse(self) -> tuple[Batch, list[tuple[int, int]]]:
        """The rows with the right number of fields, and the index and number of fields of the others."""
        data, names, config = self._data, self._layout.names, self._grammar.config
        if self._changed:
            texts = list(self._texts)
            for index, text in self._changed.items():
                texts[index] = text + b"\r\n"
            data = b"".join(texts)
        # Looking out for quotes takes almost half of the time.
        has_quotes = bool(config.quote) and self._grammar.quote in data
        ragged = []

        def note(row: pa.csv.InvalidRow) -> str:
            ragged.append((row.number - 1, row.actual_columns))
            return "skip"

        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pa.csv.ParseOptions(
                delimiter=self._layout.delimiter,
                quote_char=has_quotes and config.quote,
                ignore_empty_lines=False,
                invalid_row_handler=note,
                newlines_in_values=has_quotes,
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", *config.null_values],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return table, ragged


def _end(pattern: re.Pattern[bytes], buffer: bytes, start: int, end: int) -> int:
    found = pattern.match(buffer, start, end)
    return found.end() if found else start


def _has_values(table: Batch) -> bool:
    """An empty line is a row too."""
    return any(column.null_count < len(column) for column in table.columns)


class SplitRows:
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
