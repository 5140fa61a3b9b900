"""The formats that are written a record at a time, in Python: Avro, XML and Excel. And plain text."""

import re
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import count
from typing import IO, cast
from xml.sax.saxutils import escape, quoteattr

import pyarrow as pa
from pyarrow import types

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.drivers import require_driver
from headrace.sql.text_columns import arrays, is_number, plain
from headrace.stages.connectors.files import avro
from headrace.stages.connectors.files.write.encoders import Encoder

_XML_NAME = re.compile(r"[^\W\d][\w.-]*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPED_IN_CELL = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}_)")
_SHEET_ROWS = 1_048_576
_CELL_CHARACTERS = 32_767
_CELL_DIGITS = 15


class Text(Encoder):
    def write(self, batch: Batch) -> None:
        if batch.num_columns != 1:
            raise StageError(
                "the format text takes records of one field; select it first", reason="UnsupportedType"
            )
        (column,) = arrays(batch)
        self.write_rows([self.renderer.text(column).fill_null(""), "\n"], batch.num_rows)


class Avro(Encoder):
    def start(self) -> None:
        require_driver("fastavro", "avro")
        from fastavro.write import Writer

        self._stored = avro.storable(pa.struct(self.schema))
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._writer = Writer(self._spool, avro.avro_type(self._stored, count()), codec="deflate")

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.equals(self.schema))

    def write(self, batch: Batch) -> None:
        try:
            records = batch.cast(pa.schema(self._stored)).to_pylist(maps_as_pydicts="strict")
        except (KeyError, pa.ArrowNotImplementedError):
            message = (
                "Avro cannot hold a map with a key twice, or with nested keys; convert it to VARCHAR first"
            )
            raise StageError(message, reason="UnsupportedValue") from None
        except (pa.ArrowInvalid, OverflowError, ValueError):
            raise StageError(
                "a time is finer or further off than Avro can hold", reason="UnsupportedType"
            ) from None
        for record in records:
            self._writer.write(record)
        self._writer.flush()
        _drain(self._spool, self)

    def end(self) -> None:
        with self._spool:
            _drain(self._spool, self)


def _drain(spool: IO[bytes], encoder: Encoder) -> None:
    spool.seek(0)
    while data := spool.read(1 << 20):
        encoder.sink.write(data)
    spool.seek(0)
    spool.truncate()


class Xml(Encoder):
    def start(self) -> None:
        self.sink.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<records>\n')

    def write(self, batch: Batch) -> None:
        rows = self._elements("record", pa.StructArray.from_arrays(arrays(batch), batch.column_names))
        self.sink.write(_allowed("".join(f"{row}\n" for row in rows), "XML").encode())

    def end(self) -> None:
        self.sink.write(b"</records>\n")

    def _elements(self, name: str, column: pa.Array) -> list[str]:
        """For each row. A list repeats its element, and NULL has none."""
        column = plain(column)
        if types.is_list(column.type):
            values = column.flatten()
            if types.is_list(values.type):
                # Or the inner lists would run together.
                values = pa.StructArray.from_arrays([values], ["item"], mask=values.is_null())
            items = iter(self._elements(name, values))
            return [
                "".join(next(items) for _ in range(length or 0))
                for length in column.value_lengths().to_pylist()
            ]
        if types.is_struct(column.type):
            members = [
                self._elements(field.name, each)
                for field, each in zip(column.type, column.flatten(), strict=True)
            ]
            inner = ["".join(parts) for parts in zip(*members, strict=True)] or [""] * len(column)
        else:
            inner = [escape(text or "", {"\r": "&#13;"}) for text in self.renderer.text(column).to_pylist()]
        start, end = (name, name) if _XML_NAME.fullmatch(name) else (f"field name={quoteattr(name)}", "field")
        present = column.is_valid().to_pylist()
        return [f"<{start}>{text}</{end}>" * is_there for text, is_there in zip(inner, present, strict=True)]


def _allowed(text: str, format_: str) -> str:
    if _NOT_IN_XML.search(text):
        raise StageError(
            f"{format_} cannot hold a control character that a record has; replace it first",
            reason="UnsupportedValue",
        )
    return text


def _escape(found: re.Match[str]) -> str:
    return f"_x{ord(found[0]):04X}_"


class Excel(Encoder):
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
            _drain(cast(IO[bytes], spool), self)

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
        cell = WriteOnlyCell(self._sheet, _ESCAPED_IN_CELL.sub(_escape, _allowed(text, "Excel")))
        # Or text that starts with = would be a formula.
        cell.data_type = "s"
        return cell
