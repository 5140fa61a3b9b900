"""Writes an Excel workbook of one sheet, a record at a time."""

import re
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, cast

import pyarrow as pa
from pyarrow import types

from headrace.api.errors import StageError
from headrace.api.installed import require_driver
from headrace.plugin.batch import Batch
from headrace.sql.text_columns import arrays, is_number, plain
from headrace.stages.formats.encoder import Encoder, drain
from headrace.stages.formats.xml.encoder import allowed_in_xml

_ESCAPED_IN_CELL = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}_)")
_SHEET_ROWS = 1_048_576
_CELL_CHARACTERS = 32_767
_CELL_DIGITS = 15


def _escape(found: re.Match[str]) -> str:
    return f"_x{ord(found[0]):04X}_"


class ExcelEncoder(Encoder):
    def start(self) -> None:
        require_driver("openpyxl", "excel")
        import openpyxl

        self._book = openpyxl.Workbook(write_only=True)
        self._sheet = self._book.create_sheet("records")
        self._sheet.append([self._text(name) for name in self.schema.names])
        self._rows = 1

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.names == self.schema.names) and self._rows < _SHEET_ROWS // 2

    def write(self, batch: Batch) -> None:
        self._rows += batch.num_rows
        if self._rows > _SHEET_ROWS:
            raise StageError("a batch has more records than a sheet has rows left; lower batch.size")
        for row in zip(*(self._cells(plain(column)) for column in arrays(batch)), strict=True):
            if all(cell is None for cell in row):
                self._sheet.close()
                raise StageError(
                    "a record of only NULLs would be an empty row, which readers of a sheet skip; "
                    "filter out such records, or give one of their fields a value with coalesce",
                    reason="UnsupportedValue",
                )
            self._sheet.append(row)

    def end(self) -> None:
        with tempfile.TemporaryFile() as spool:
            self._book.save(spool)
            drain(cast(IO[bytes], spool), self)

    def _cells(self, column: pa.Array) -> Iterator[object]:
        """Numbers that a cell holds exactly, and booleans. All else is text, times in ISO 8601."""
        for text in self.renderer.text(column).to_pylist():
            if text is None or types.is_boolean(column.type):
                yield text and text == "true"
            elif (
                is_number(column.type)
                and (number := Decimal(text)).is_finite()
                and len(number.normalize().as_tuple().digits) <= _CELL_DIGITS
            ):
                yield number
            else:
                yield self._text(text)

    def _text(self, text: str) -> object:
        from openpyxl.cell import WriteOnlyCell

        if len(text) > _CELL_CHARACTERS:
            raise StageError(
                f"a text is longer than the {_CELL_CHARACTERS} characters of a cell",
                reason="UnsupportedValue",
            )
        cell = WriteOnlyCell(self._sheet, _ESCAPED_IN_CELL.sub(_escape, allowed_in_xml(text, "Excel")))
        # Or text that starts with = would be a formula.
        cell.data_type = "s"
        return cell
