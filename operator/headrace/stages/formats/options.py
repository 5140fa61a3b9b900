"""The options that say how the bytes of a format become records."""

from __future__ import annotations

import codecs
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from headrace.plugin.config import Column, FieldName, Options

if TYPE_CHECKING:
    pass


def _one_character(text: str) -> str:
    character = "\t" if text == r"\t" else text
    if len(character) != 1 or not character.isascii() or character in '\0\r\n"':
        raise ValueError("must be one ASCII character other than a quote or a line break")
    return character


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"'{name}' is not an encoding; try utf-8, utf-16 or windows-1252") from None
    return codecs.lookup(name).name


Delimiter = Annotated[str, AfterValidator(_one_character)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class DeclaredColumns(Options):
    columns: list[Column] | None = Field(
        default=None, min_length=1, description="Exactly the fields to read. By default they are inferred."
    )
    column_types: list[Column] = Field(
        default=[], description="The types of some fields, where the others are inferred."
    )

    def declared(self) -> list[Column]:
        return self.columns or self.column_types


class ReadOptions(DeclaredColumns):
    encoding: Encoding | None = Field(
        default=None, description="Such as windows-1250. By default UTF-8, or what a byte order mark says."
    )
    records_field: FieldName | None = Field(
        default=None,
        description="json: the field of the top object that holds the array of records. "
        "xml: the records' element, by default each child of the root.",
    )
    sheet: str | None = Field(default=None, description="xlsx: the sheet. By default the first with a table.")
    delimiter: Delimiter | None = Field(
        default=None, description="csv: what separates fields. By default a comma, semicolon, tab or bar."
    )
    quote: Literal['"', "'", ""] = Field(default='"', description="csv: what encloses a field, if anything.")
    header: bool = Field(default=True, description="csv: whether the first row names the fields.")
    skip_rows: int | None = Field(
        default=None, ge=0, description="csv: lines above the header. By default a title is recognised."
    )
    units_row: Literal["Error", "Skip", "Keep"] = Field(
        default="Error", description="csv, xlsx: what becomes of a row of units below the header."
    )
    total_rows: Literal["Error", "Skip", "Keep"] = Field(
        default="Error", description="csv, xlsx: what becomes of rows that are totals of others."
    )
    infer_types: bool = Field(default=True, description="csv: if false, undeclared fields are text.")
    short_rows: Literal["Error", "Pad"] = Field(
        default="Error", description="csv: whether a row with too few fields is an error, or ends in NULLs."
    )
    null_values: list[str] = Field(default=[], description="csv: texts that mean NULL, besides an empty one.")
    decimal_separator: Literal[".", ","] | None = Field(
        default=None, description="csv: the decimal mark. Once it is set, the other may group thousands."
    )
    date_format: str | None = Field(
        default=None, min_length=2, description="How fields declared DATE are written, such as %d/%m/%Y."
    )
    timestamp_format: str | None = Field(
        default=None, min_length=2, description="The same for fields declared TIMESTAMP or TIMESTAMPTZ."
    )
