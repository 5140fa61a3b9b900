"""One sheet of an Excel workbook, as lines of CSV.

openpyxl reads it as a stream. calamine is faster, but holds a grid as large as the furthest cell makes it,
and does not tell a cell's number format.
"""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from itertools import repeat
from typing import Any, BinaryIO, cast
from xml.etree.ElementTree import Element, ParseError
from zipfile import BadZipFile

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, INLINE_STRING, VALUE_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from headrace.api.wording import did_you_mean
from headrace.stages.formats.compression import check_workbook
from headrace.stages.formats.decoder import Reading, UnreadableError

_ROWS_TO_JUDGE_BY = 50
# More than a cover sheet has.
_LINES_OF_A_LIST = 10
_README = re.compile(r"\W*(?:read[ _-]?me|about|cover|instructions|liesmich)\W*", re.IGNORECASE)
_NOTES = re.compile(r"\W*(?:info|notes?|title|help)\W*", re.IGNORECASE)

# It warns of styles and extensions, none of which holds a value.
warnings.filterwarnings("ignore", module="openpyxl")

_LAST_ROW = 1 << 20
# The built-in formats of dates and times in a Chinese, Japanese, Korean or Thai Excel, which openpyxl lacks.
_EASTERN_DATES = {*range(27, 37), *range(50, 59), *range(71, 79), 81}
_FINER_THAN_EXCEL = re.compile(r"T.*(?:[-+]\d|\.\d{4})")


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """openpyxl would undo one escape of many, and after that the others cannot be told from text."""
        if part := cast(Any, self.package).find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(cast(Text, Text.from_tree(node)).content)
                        node.clear()

    def asks_to_calculate(self) -> bool:
        """A program that writes formulas leaves them to Excel, with no result or with a 0 that is none."""
        return bool(
            re.search(rb'fullCalcOnLoad="(1|true)"', self.archive.read(self.parser.workbook_part_name))
        )


def csv_lines(handle: BinaryIO, reading: Reading) -> Iterator[bytes]:
    try:
        check_workbook(handle)
        reader = _Reader(handle, read_only=True, data_only=True, keep_links=False)
        reader.read()
        with closing(reader.wb) as book:
            sheet = _chosen(book.worksheets, reading.config.sheet)
            cells = Cells(sheet, zero_is_no_result=reader.asks_to_calculate())
            yield from _lines(cells.rows(), sheet.max_column or 0, reading.config.skip_rows or 0)
            if cell := cells.uncalculated:
                raise UnreadableError(
                    f"a workbook whose formula in {cell} has no saved result; save it with Excel"
                )
    except (BadZipFile, zlib.error, ParseError, LookupError, ValueError, EOFError):
        raise UnreadableError("cut off, protected by a password, or no .xlsx workbook") from None


def _lines(rows: Iterator[tuple[int, dict[int, Any]]], width: int, skipped: int) -> Iterator[bytes]:
    """Without the empty rows at the end, of which one stray format can make a million."""
    last = 0
    for number, row in rows:
        cells = [""] * max(row)
        for column, cell in row.items():
            if cell.value is not None:
                cells[column - 1] = _cell_text(cell.value, cell.number_format or "")
        width = max(width, len(cells))
        yield from repeat(b"," * (width - 1) + b"\n", number - last - 1)
        line = ",".join(cells + [""] * (width - len(cells)))
        # In CSV, skipRows counts lines.
        yield (re.sub(r"[\r\n]", " ", line) if number <= skipped else line).encode() + b"\n"
        last = number


def _chosen(sheets: list[Any], wanted: str | None) -> Any:
    by_name = {sheet.title: sheet for sheet in sheets}
    if wanted:
        if wanted not in by_name:
            raise UnreadableError(f"a workbook without the sheet '{wanted}'{did_you_mean(wanted, by_name)}")
        return by_name[wanted]
    filled = [each for each in sheets if each.sheet_state == "visible" and _first_rows(each)] or sheets[:1]
    filled = [each for each in filled if not _is_readme(each)] or filled
    tables = [each for each in filled if _holds_table(each)] or filled
    if len(tables) > 1:
        names = " and ".join(f"'{each.title}'" for each in tables[:2])
        raise UnreadableError(
            f"a workbook with data in {len(tables)} sheets, such as {names}; name one in sheet"
        )
    return tables[0]


def _first_rows(sheet: Any) -> list[list[Any]]:
    """The values of each that has any."""
    rows = Cells(sheet).rows(up_to=_ROWS_TO_JUDGE_BY)
    return [[cell.value for cell in row.values() if cell.value is not None] for _, row in rows]


def _is_readme(sheet: Any) -> bool:
    """It is called so, and has nothing but text and pairs such as `Author | Ann`."""
    return bool(_README.fullmatch(sheet.title)) and all(len(row) <= 2 for row in _first_rows(sheet))


def _holds_table(sheet: Any) -> bool:
    """Unlike a cover sheet, which has a line of text here and there."""
    rows = _first_rows(sheet)
    items = sum(len(row) == 1 and len(str(row[0]).split()) <= 2 for row in rows[1:])
    is_short_list = items > 1 and 2 * items > len(rows) and not _NOTES.fullmatch(sheet.title)
    return sum(len(row) > 1 for row in rows) > 1 or len(rows) > _LINES_OF_A_LIST or is_short_list


def _cell_text(value: object, number_format: str) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() if re.fullmatch("00+", number_format):
            # A code that is stored as a number, and shown with its zeros.
            return f"{value:0{len(number_format)}}"
        case int() | float():
            return repr(value)
        case datetime() if value.time() == time.min and "h" not in number_format.lower():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return _duration(value)
        case _:
            return '"' + _unescaped(str(value)).replace('"', '""') + '"'


def _duration(value: timedelta) -> str:
    """As Excel shows it, and as an INTERVAL is read: 26:30:00."""
    hours, rest = divmod(abs(value), timedelta(hours=1))
    return f"{'-' * (value.days < 0)}{hours:02}{str(rest).removeprefix('0')}"


def _unescaped(text: str) -> str:
    """Excel stores a carriage return as _x000D_. Such escapes count in UTF-16."""
    if "_x" not in text:
        return text
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Cells(WorkSheetParser):
    """openpyxl's own rows would drop each cell and row that is out of order."""

    def __init__(self, sheet: Any, *, zero_is_no_result: bool = False) -> None:
        book = sheet.parent
        eastern = {index for index, style in enumerate(book._cell_styles) if style.numFmtId in _EASTERN_DATES}
        dates, durations = eastern.union(book._date_formats), book._timedelta_formats
        self._file = sheet._get_source()
        super().__init__(self._file, sheet._shared_strings, True, book.epoch, dates, durations)
        self._sheet = sheet
        self._no_results = ("", "0") if zero_is_no_result else ("",)
        # The first cell so far whose formula a program has left to Excel.
        self.uncalculated: str | None = None

    def rows(self, up_to: int | None = None) -> Iterator[tuple[int, dict[int, ReadOnlyCell]]]:
        """The number of each row that has values, and its cells by their column, from 1."""
        number, held = 0, dict[int, ReadOnlyCell]()
        with self._file:
            for following, cells in self.parse():
                if up_to and following > up_to:
                    break
                if following > _LAST_ROW:
                    raise UnreadableError(f"a workbook with more than Excel's {_LAST_ROW:,} rows")
                if all(each["value"] is None for each in cells):
                    continue
                if held and following < number:
                    raise UnreadableError(
                        f"a workbook whose row {following} comes after row {number}; "
                        "save it again with a spreadsheet program"
                    )
                if held and following > number:
                    yield number, held
                    held = {}
                number = following
                for cell in cells:
                    if cell["value"] is not None or cell["column"] not in held:
                        held[cell["column"]] = ReadOnlyCell(self._sheet, **cell)
        if held:
            yield number, held

    def parse_cell(self, element: Element) -> Any:
        kind, text = element.get("t"), element.findtext(VALUE_TAG) or ""
        is_word = kind == "b" and text in ("true", "false")
        is_fine = kind == "d" and _FINER_THAN_EXCEL.search(text)
        if not text and element.find(INLINE_STRING) is not None:
            element.set("t", "inlineStr")
        elif is_word or is_fine or (kind == "inlineStr" and element.find(INLINE_STRING) is None):
            element.set("t", "str")
        cell: Any = super().parse_cell(element)
        if is_word:
            cell["value"] = text == "true"
        elif cell["data_type"] == "e" and kind != "e":
            # A number that is too large for the format of a date.
            cell["value"] = int(text) if text.isdigit() else float(text)
        is_empty = text in self._no_results and element.get("t") not in ("str", "inlineStr")
        if is_empty and not self.uncalculated and element.find(FORMULA_TAG) is not None:
            self.uncalculated = f"{get_column_letter(cell['column'])}{cell['row']}"
        return cell
