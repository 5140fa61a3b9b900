"""How a CSV file is laid out: its separator, title, header and decimal mark.

`find_layout` goes by the first 64 KiB alone, so a file has the same layout however it grows and wherever a
run resumes. The second half of the module tells headers from rows where they are in the wrong places, as in
exports that were joined.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.formats.decoder import NOT_UTF8, UnreadableError, mark_length
from headrace.stages.formats.fields import distinct_names
from headrace.stages.formats.options import ReadOptions

DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
# A number, a date or an address: what no name of a column is.
_VALUE = re.compile(r"\W*\d[\W\d]*|\S+@\S+")
_COMMA_FRACTION = re.compile(r"-?(\d+|\d{1,3}(\.\d{3})+),(\d\d?|\d{4,})")
_POINT_FRACTION = re.compile(r"-?\d+\.(\d\d?|\d{4,})")

_NAME = r"^[ \x{feff}]*[\pL_][^@]*$"
_VALUE_START = re.compile(r"[-+]?\d|.*@")
# Of the rows of one block that have only words.
_MOST_CANDIDATES = 256
_SECOND_HEADER = "it has a second header further down, with other columns; split the file there"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    # Columns without a name, which count only if they hold something.
    unnamed: frozenset[str]
    # The offset of the first data row.
    start: int
    title_lines: int = 0
    decimal: str | None = None
    # Whether a space follows each delimiter.
    spaced: bool = False
    repeats: frozenset[str] = frozenset()
    # The cells of the row below the header. Empty if the file has none, and None if that is not known.
    first_row: list[str] | None = None
    # Whether it may be from where 1.250 is 1250.
    may_group_by_points: bool = False
    # Of its first rows, those that have every field.
    sample: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    # The lines up to its end.
    lines: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_layout(head: bytes, config: ReadOptions, *, is_whole: bool) -> Layout | None:
    """None if the file has no row. `is_whole` says that the head is all of the file."""
    mark = mark_length(head)
    lines = head[mark:].splitlines(keepends=True)[: None if is_whole else -1]
    skipped = config.skip_rows or 0
    # Excel's own way to name the separator.
    named = re.fullmatch(rb'"?sep=([\t -~])"?\s*', lines[0]) if lines else None
    skipped = max(skipped, bool(named))
    body = b"".join(lines[skipped:])
    text = body.decode(errors="surrogateescape")
    choices = config.delimiter or (named[1].decode() if named else DELIMITERS)
    tables = {delimiter: _rows(text, delimiter, config.quote) for delimiter in choices}
    delimiter = max(tables, key=lambda each: _regularity(tables[each], each, config))
    rows = tables[delimiter]
    if not rows:
        if is_whole:
            return None
        raise UnreadableError("no row ends within the first 64 KiB; is this CSV, and is skipRows right?")
    title = _title_rows(rows, delimiter, config)
    first = rows[title]
    cells = [" ".join(cell.split()) for cell in first.cells] if config.header else _given_names(first, config)
    if any(map(_NOT_TEXT.search, cells)):
        raise UnreadableError(NOT_UTF8)
    own = lines[: skipped + first.lines][-1 - "".join(first.cells).count("\n") :]
    if config.header and are_whole_rows(own, delimiter, len(cells)):
        raise UnreadableError("a quote in the header seems to enclose rows; correct it, or set quote: ''")
    names = distinct_names(cells, repeats := set[str]())
    may_group = not config.decimal_separator and (delimiter == ";" or _has_commas(rows[title:], delimiter))
    return Layout(
        delimiter,
        names,
        unnamed=frozenset(
            name for name, cell in zip(names, cells, strict=True) if config.header and not cell
        ),
        start=mark + sum(map(len, lines[: skipped + first.lines * config.header])),
        title_lines=title and rows[title - 1].lines,
        decimal=config.decimal_separator or _decimal_mark(rows[title:], delimiter),
        spaced=len(cells) > 1 and all(cell.startswith(" ") for cell in first.cells[1:]),
        repeats=frozenset(repeats),
        first_row=next((row.cells for row in rows[title + 1 :]), [] if is_whole else None),
        may_group_by_points=may_group,
        sample=[row.cells for row in rows[title + config.header :] if len(row.cells) == len(names)],
    )


def are_whole_rows(lines: list[bytes], delimiter: str, width: int) -> bool:
    """Whether each line of one row would be a row by itself. In prose, a space follows a comma."""
    bare = [re.sub(rb'"[^"]*"', b"", line) for line in lines if line.strip()]
    mark = re.compile(re.escape(delimiter.encode()) + b"(?! )")
    return width > 1 and len(bare) > 1 and all(len(mark.findall(line)) == width - 1 for line in bare)


def _rows(text: str, delimiter: str, quote: str) -> list[_Row]:
    quoting: int = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote or None, quoting=quoting)  # type: ignore[arg-type]
    rows: list[_Row] = []
    with suppress(csv.Error):
        rows.extend(
            islice((row for cells in reader if (row := _Row(cells, reader.line_num)).filled), _SAMPLE_ROWS)
        )
    if quote and f" {quote}" in text:
        # After a space, a quote is not seen as one.
        rows = [
            _Row([re.sub(f"^ +{quote}(.*){quote}$", r" \1", c) for c in row.cells], row.lines) for row in rows
        ]
    return rows


def _regularity(rows: list[_Row], delimiter: str, config: ReadOptions) -> tuple[float, bool, int]:
    """A separator is the likelier, the more rows it splits as it splits the header."""
    if not rows:
        return 0, False, 0
    header, *data = rows[_title_rows(rows, delimiter, config) :]
    width = len(header.cells)
    if width == 1:
        return 0, False, 0
    # Names and values may well have commas, but hardly tabs.
    return (1 + sum(len(row.cells) == width for row in data)) / len(rows), delimiter == "\t", width


def _title_rows(rows: list[_Row], delimiter: str, config: ReadOptions) -> int:
    """How many rows stand above the header. They are far narrower than it, and it holds no number."""
    if config.skip_rows is not None or not config.header:
        return 0
    if labelled := _labelled_rows(rows):
        return labelled
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        stands_apart = len(row.cells) < width and all(r.lines > row.lines + 1 for r in rows[index + 1 :][:1])
        if not row.cells[0].strip() or (row.filled > max(1, (width - 1) // 2) and not stands_apart):
            is_header = row.filled > 1 and not any(_NUMBER.fullmatch(cell.strip()) for cell in row.cells[:2])
            if index and _may_be_one_column(rows, index, delimiter):
                return 0
            return index if is_header and abs(len(row.cells) - width) <= 1 else 0
    return 0


def _labelled_rows(rows: list[_Row]) -> int:
    """A statement begins with lines such as `Account:;DE12`. An empty line parts them from a wider table."""
    index = next((index for index, row in enumerate(rows[:_MOST_TITLE_ROWS]) if row.filled > 2), 0)
    header = rows[index]
    if not index or header.lines <= rows[index - 1].lines + 1 + "".join(header.cells).count("\n"):
        return 0
    # A label is a word. Rows that begin with a number are a table of their own.
    if 2 * sum(row.filled > 1 and row.cells[0].isdigit() for row in rows[:index]) >= index:
        return 0
    return index if not _has_value(header) and all(map(_has_value, rows[index + 1 :][:1])) else 0


def _may_be_one_column(rows: list[_Row], index: int, delimiter: str) -> bool:
    """Whether `name` above `Doe, Jane` may be a header above text with commas, rather than a title."""
    above, (split, *others) = rows[:index], rows[index:]
    if any(len(row.cells) > 1 for row in above) or split.lines > above[-1].lines + 1:
        return False
    if 2 * sum(len(row.cells) == 1 for row in others) > len(others):
        return True
    is_prose = all(cell.startswith(" ") for cell in split.cells[1:])
    may_be_list = index == 1 and delimiter == "," if others else index > 1
    return not any(map(_has_value, others)) and (is_prose or may_be_list)


def _has_value(row: _Row) -> bool:
    return any(_VALUE.fullmatch(cell.strip()) for cell in row.cells)


def _given_names(first: _Row, config: ReadOptions) -> list[str]:
    return [column.name for column in config.columns] if config.columns else [""] * len(first.cells)


def _has_commas(rows: list[_Row], delimiter: str) -> bool:
    cells = (cell.strip() for row in rows for cell in row.cells)
    return delimiter != "," and any(map(_COMMA_FRACTION.fullmatch, cells))


def _decimal_mark(rows: list[_Row], delimiter: str) -> str | None:
    """Where spreadsheets write 19,99 they separate by semicolons. 1,234 alone proves nothing."""
    cells = [cell.strip() for row in rows for cell in row.cells] if delimiter == ";" else []
    has_commas = any(map(_COMMA_FRACTION.fullmatch, cells))
    return "," if has_commas and not any(map(_POINT_FRACTION.fullmatch, cells)) else None


def is_lone_row(names: Sequence[str], known: Collection[str]) -> bool:
    """For a file of one line: whether that is a record, rather than the header of an empty export."""
    if not set(known).isdisjoint(names):
        return False
    return any(map(_VALUE_START.match, names)) or len(known) == len(names)


def runs_into_row(layout: Layout, known: Collection[str]) -> bool:
    """Whether the header lacks its line break, so that the values of a record would pass for names."""
    names, known = [name.lower() for name in layout.names], {name.lower() for name in known}
    half, is_even = len(names) // 2, not len(names) % 2
    if is_even or not half or len(layout.first_row or ()) == len(names):
        return False
    is_known_start = known.issuperset(names[:half]) and known.isdisjoint(names[half:])
    return is_known_start and names[half].startswith(tuple(known.difference(names)))


def repeated_headers(layout: Layout, texts: Sequence[pa.Array], *, is_masked: bool) -> list[int]:
    """The rows that repeat the header, as in exports that were joined. Raises at one with other columns.

    Under a mask, less is proof of a header, since values in the wrong column would get past it.
    """
    names = layout.names
    if len(names) < 2 or not len(texts[0]):
        return []
    own, repeats = [name.lower() for name in names], []
    for index in _candidates(names, texts, is_masked=is_masked):
        cells = [cell.strip(" \ufeff").lower() for cell in _cells_at(texts, index)]
        known = [cell in own for cell in cells]
        is_moved = any(cell in own and cell != name for cell, name in zip(cells, own, strict=True))
        if cells == own:
            repeats.append(index)
        elif len(set(cells)) == len(cells) and (
            (is_moved and 2 * sum(known) > len(own))
            or (is_masked and _columns_swap(layout, texts, index, known))
        ):
            raise UnreadableError(_SECOND_HEADER)
    return repeats


def _candidates(names: Sequence[str], texts: Sequence[pa.Array], *, is_masked: bool) -> list[int]:
    """Rows of nothing but words. It looks through one column, unless a mask is at stake and all are words."""
    cases = (str, str.lower, str.upper, str.title)
    variants = pa.array({mark + case(name) for name in names for case in cases for mark in ("", "\ufeff")})
    telling = [text for text in texts if any(_VALUE_START.match(text[at].as_py() or "") for at in (0, -1))]
    if is_masked and telling:
        rows = pc.match_substring_regex(telling[0], _NAME)
    else:
        rows = reduce(pc.or_, (pc.is_in(text, variants) for text in (texts if is_masked else texts[:1])))
    indices = pc.indices_nonzero(rows)
    for text in texts if len(indices) else ():
        indices = indices.filter(pc.match_substring_regex(text.take(indices), _NAME))
    return list(indices[:_MOST_CANDIDATES].to_pylist())


def _columns_swap(layout: Layout, texts: Sequence[pa.Array], index: int, known: Sequence[bool]) -> bool:
    """Whether the columns hold other kinds of values after this row than before it."""
    before = [text[max(0, index - 8) : index].drop_null().to_pylist() for text in texts]
    if not index:
        # As when the second export was appended between two runs.
        before = [[cell] if cell else [] for cell in layout.first_row or [""] * len(texts)]
    after = (text[index + 1 : index + 9].drop_null().to_pylist() for text in texts)
    kinds = [({*map(_kind, one)}, {*map(_kind, other)}) for one, other in zip(before, after, strict=False)]
    return sum(bool(one and other and one.isdisjoint(other)) for one, other in kinds) >= 2 - any(known)


def _kind(cell: str) -> str:
    return "address" if "@" in cell else "number" if _VALUE_START.match(cell) else "words"


def _cells_at(texts: Sequence[pa.Array], index: int) -> list[str]:
    return [text[index].as_py() for text in texts]
