"""Writes XML, with an element for each record."""

import re
from xml.sax.saxutils import escape, quoteattr

import pyarrow as pa
from pyarrow import types

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.sql.text_columns import arrays, plain
from headrace.stages.formats.encoder import Encoder

_XML_NAME = re.compile(r"[^\W\d][\w.-]*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class XmlEncoder(Encoder):
    def start(self) -> None:
        self.sink.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<records>\n')

    def write(self, batch: Batch) -> None:
        rows = self._elements("record", pa.StructArray.from_arrays(arrays(batch), batch.column_names))
        self.sink.write(allowed_in_xml("".join(f"{row}\n" for row in rows), "XML").encode())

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


def allowed_in_xml(text: str, format_: str) -> str:
    if _NOT_IN_XML.search(text):
        raise StageError(
            f"{format_} cannot hold a control character that a record has; replace it first",
            reason="UnsupportedValue",
        )
    return text
