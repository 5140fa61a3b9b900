"""Finds the rows of a table that are made for people and are no records: totals, averages and units."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.formats.csv import values as csv_values
from headrace.stages.formats.notation import FORMATTED_NUMBER, NO_VALUE

TOTAL = (
    "the row looks like a total of others; set totalRows: Skip to leave out such rows, or Keep to read them"
)
AVERAGE = TOTAL.replace("a total", "an average")
UNITS = "the row looks like units; set unitsRow: Skip to leave it out, or Keep to read it"

_WORD = (
    r"(?:grand |sub-? ?)?(?:totals?|totale|totalt|totaal|sum|summ[ae])"
    r"|gesamt(?:summe|ergebnis|betrag)?|(?:zwischen|end)summe|insgesamt|(?:eind|sub)totaal|totalsumma"
    r"|total g[eé]n[eé]ral|total geral|totale complessivo|sous-total|suma|soma|somme|razem|ogółem|celkem"
    r"|skupaj|ukupno|kokku|kopā|iš viso|yhteensä|(?:mind)?összesen|(?:genel |ara )?toplam"
    r"|i ?alt|spolu|jumlah|tổng(?: cộng)?|รวม|المجموع|الإجمالي"
    r"|итого|(?:общий )?итог|всего|разом|всього|общо|σύνολο|[合総总總小][計计]|[합총소]계"
)
_LABEL = re.compile(rf"\W*(?:{_WORD})\W*", re.IGNORECASE)
# Such as `East Total` and `Total sales`.
_LOOSE_LABEL = rf"(?i)(?:^|[^a-z])(?:{_WORD})(?:[^a-z]|$)"
_AVERAGE = (
    r"(?i)^\W*(?:(?:overall |grand )?(?:average|avg|mean)|durchschnitt|mittelwert|moyenne|promedio|m[eé]dia"
    r"|gemiddelde?|medel(?:värde)?|średnia|среднее|平均値?|평균|ø|⌀)\W*$"
)
_FOOT_ROWS = 5
_UNIT = re.compile(
    r"[\[(].+[\])]|[%‰$€£¥]|°.?|[a-zµ]{1,4}\d?/[a-z]{1,3}[\d²³]?|[kmµunc]?(?:g|m|s|l|wh?|v|pa|hz)[23²³]?"
    r"|[kmgt]b|hpa|bar|ppm|sec|min|h|hours|days|years|lbs?|ft|mph|deg ?[cf]?"
    r"|pcs|units?|count|percent|usd|eur|gbp|chf|sek",
    re.IGNORECASE,
)
_SAMPLE_ROWS = 100


def has_units(texts: Sequence[pa.Array], *, is_expected: bool) -> bool:
    """Whether the first row has words where the others have numbers, other than words such as n/a."""
    cells = _cells(texts, 0)
    if any(cell[:1].isdigit() or FORMATTED_NUMBER.fullmatch(cell) for cell in cells):
        return False
    words = [
        cell
        for cell, text in zip(cells, texts, strict=True)
        if cell and not NO_VALUE.fullmatch(cell) and _has_numbers(text[1:_SAMPLE_ROWS], cell)
    ]
    is_unnamed = not cells[0].strip("-")
    # S and M are sizes.
    is_unit = any(_UNIT.fullmatch(word) and word not in ("S", "M") for word in words)
    return bool(words) and (is_expected or is_unnamed or len(set(words)) > 1 or is_unit)


def _has_numbers(text: pa.Array, word: str) -> bool:
    cells = [cell.strip() for cell in text.drop_null().to_pylist()]
    values = [cell for cell in cells if cell and not NO_VALUE.fullmatch(cell)]
    return bool(values) and word not in values and all(map(FORMATTED_NUMBER.fullmatch, values))


def totals(texts: Sequence[pa.Array], decimal: str | None, *, is_start: bool, is_expected: bool) -> list[int]:
    """A label is not enough, since a company may be called Total: the numbers must bear it out.

    `is_start` says that no rows came before these. Unless totals are expected, a table is searched only if
    one shows near its ends.
    """
    count = len(texts[0])
    if len(texts) < 2 or not count:
        return []
    ends = (pa.concat_arrays([text[:_SAMPLE_ROWS], text[-_SAMPLE_ROWS:]]) for text in texts)
    is_blank_below = not texts[0][-1].as_py() and count > 2 and texts[0].null_count <= 1
    if not (is_expected or is_blank_below or _labelled(ends).true_count):
        return []
    rows = pc.indices_nonzero(_labelled(texts)).to_pylist()
    rows += [count - 1] * (is_blank_below and count - 1 not in rows)
    if not rows:
        return []
    columns = [_Column(each) for text in texts[1:] if (each := _numbers(text, decimal)) is not None]
    last = max((column.last for column in columns), default=-1)
    found: list[int] = []
    for row in rows:
        label, is_bare = _label(texts, row)
        is_plain = is_bare and bool(_LABEL.fullmatch(label))
        # Such as `East Total` below `East`.
        is_of_group = is_bare and row > 0 and (_label(texts, row - 1)[0] or "\0") in label
        is_sum = any(column.is_sum(row, 2) for column in columns)
        if not is_sum and (is_plain or is_of_group):
            # One number may well equal the one above it, so most must.
            agree = [column.is_sum(row, 1) for column in columns if column.has(row)]
            is_sum = 2 * sum(agree) > len(agree)
        # One that is out of date, or whose rows began in an earlier block, is known by its place.
        is_foot = row == last and is_bare and bool(label) and (is_plain or not is_start)
        is_evident = is_plain and not is_start and bool(found or len(rows) == 1)
        if (is_sum and (label or is_bare)) or (
            is_foot and (is_evident or _stands_out(texts[0], columns, row))
        ):
            found.append(row)
            for column in columns:
                column.leave_out(row)
        elif row == rows[0] and not is_start:
            # Its group may have begun in an earlier block, and the next begins after it.
            for column in columns:
                column.begin_group(row + 1)
    is_first_cut = found and not is_start and rows[0] != found[0] and _label(texts, rows[0])[1]
    return [rows[0], *found] if is_first_cut else found


def averages(texts: Sequence[pa.Array], decimal: str | None, *, is_start: bool) -> list[int]:
    """Looked for if the table ends with one. Average may be a grade, so the numbers must bear it out."""
    if len(texts) < 2 or not _labelled((text[-_FOOT_ROWS:] for text in texts), _AVERAGE).true_count:
        return []
    rows = pc.indices_nonzero(labelled := _labelled(texts, _AVERAGE)).to_pylist()
    numbers = (_numbers(text, decimal) for text in texts[1:])
    columns = [(each, pc.if_else(labelled, None, each)) for each in numbers if each is not None]
    # The rows of the only one may have begun in an earlier block.
    is_evident = not is_start and len(rows) == 1
    found = []
    for start, row in zip([0, *rows], rows, strict=False):
        spans = [(start, row), (0, row)] if row == rows[-1] else [(start, row)]
        means = (_is_mean(own[row].as_py(), others[a:b]) for own, others in columns for a, b in spans)
        if _label(texts, row)[1] and (is_evident or any(means)):
            found.append(row)
    # In a column of grades, a few are the mean of those above by chance.
    return found if 2 * len(found) > len(rows) else []


def _is_mean(value: float | None, numbers: pa.Array) -> bool:
    """As far as the value has digits."""
    if value is None or len(numbers) - numbers.null_count < 2:
        return False
    digits = min(len(f"{value:f}".rstrip("0").partition(".")[2]), 5)
    return bool(abs(pc.mean(numbers).as_py() - value) <= min(0.5001 / 10**digits, abs(value) / 50))


def _label(texts: Sequence[pa.Array], row: int) -> tuple[str, bool]:
    """The word that a row begins with, if any, and whether it has only numbers beside that."""
    cells = [cell for cell in _cells(texts, row) if cell and not NO_VALUE.fullmatch(cell)]
    label = cells.pop(0) if cells and not FORMATTED_NUMBER.fullmatch(cells[0]) else ""
    return label, bool(cells) and all(map(FORMATTED_NUMBER.fullmatch, cells))


class _Column:
    """The sums of a column's numbers, from the top down, without the totals found so far."""

    def __init__(self, numbers: pa.Array) -> None:
        self._numbers = numbers
        self._sums = pc.cumulative_sum(numbers.fill_null(0))
        self._counts = pc.cumulative_sum(pc.not_equal(numbers, 0).fill_null(False).cast(pa.int64()))
        self.last: int = pc.indices_nonzero(numbers.is_valid())[-1].as_py()
        self._largest = pc.max(numbers).as_py()
        self._group, self._left_out = 0, 0.0

    def is_sum(self, row: int, least: int) -> bool:
        """Of at least so many numbers: those since the last total, all above it or, at the top, all below."""
        if not (value := self._numbers[row].as_py()):
            return False
        # Rows that are numbered 1, 2, 3 prove nothing.
        if self._numbers[: row + 1 if row == 2 else 0].to_pylist() == [1, 2, 3]:
            return False
        spans = [(self._group, row, 0.0), (0, row, self._left_out), (1, len(self._sums) * (not row), 0.0)]
        for start, end, less in (span for span in spans if span[0] < span[1]):
            total, count = (_before(each, end) - _before(each, start) for each in (self._sums, self._counts))
            # Each number may have been rounded to cents.
            slack = min(0.005 * (count + 1), abs(value) / 1000) + abs(value) * 1e-9
            if count >= least and abs(total - less - value) <= slack:
                return True
        return False

    def has(self, row: int) -> bool:
        return bool(self._numbers[row].as_py())

    def is_largest(self, row: int) -> bool:
        return bool(row and self._largest and self._numbers[row].as_py() == self._largest)

    def begin_group(self, row: int) -> None:
        self._group = row

    def leave_out(self, row: int) -> None:
        self._group, self._left_out = row + 1, self._left_out + (self._numbers[row].as_py() or 0)


def _before(sums: pa.Array, row: int) -> float:
    return float(sums[row - 1].as_py()) if row else 0


def _stands_out(first: pa.Array, columns: Sequence[_Column], row: int) -> bool:
    """It has the largest number, or a word below ids or dates."""
    above = first[max(0, row - _SAMPLE_ROWS) : row].drop_null().to_pylist()
    is_odd = bool(above) and all(cell.strip()[:1].isdigit() for cell in above)
    return is_odd or any(column.is_largest(row) for column in columns)


def _labelled(texts: Iterable[pa.Array], label: str = _LOOSE_LABEL) -> pa.Array:
    """For each row, whether its first value names a total."""
    first = next(others := iter(texts))
    while first.null_count and (text := next(others, None)) is not None:
        first = pc.coalesce(first, text)
    return pc.match_substring_regex(first, label).fill_null(False)


def _numbers(text: pa.Array, decimal: str | None) -> pa.Array | None:
    plain = csv_values.bare(pc.utf8_trim(text, "$€£¥ "), decimal or ".")
    fitting = pc.match_substring_regex(plain, r"^-?\d{1,30}(?:\.\d+)?$")
    return pc.if_else(fitting, plain, None).cast(pa.float64()) if fitting.true_count else None


def _cells(texts: Sequence[pa.Array], row: int) -> list[str]:
    return [(text[row].as_py() or "").strip() for text in texts]
