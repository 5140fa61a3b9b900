"""The cells of a sheet, row by row, also as programs other than Excel write them."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, INLINE_STRING, VALUE_TAG, WorkSheetParser

from headrace.stages.formats.problems import UnreadableError

_LAST_ROW = 1 << 20
# The built-in formats of dates and times in a Chinese, Japanese, Korean or Thai Excel, which openpyxl lacks.
_EASTERN_DATES = {*range(27, 37), *range(50, 59), *range(71, 79), 81}
_FINER_THAN_EXCEL = re.compile(r"T.*(?:[-+]\d|\.\d{4})")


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
