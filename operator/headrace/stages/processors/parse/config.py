"""The options of `parse`."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from headrace.plugin.config import ColumnFlow, FieldName, Options, ProcessorConfig, SqlType, require_distinct
from headrace.plugin.context import Context
from headrace.plugin.processor import Processor, StepsProcessor


class ParsedColumn(Options):
    name: FieldName = Field(description="The field to set.")
    type: SqlType = Field(default="VARCHAR", description="Its DuckDB type. A value must fit exactly.")
    path: FieldName | None = Field(default=None, description="json, xml: such as a/b/0. By default the name.")


class Parse(ProcessorConfig):
    """Reads JSON, CSV, XML or a pattern in a text field. Text that does not parse makes an error record."""

    field: FieldName = Field(description="The field that holds the text. NULL gives NULLs.")
    format: Literal["json", "csv", "regex", "xml"] = Field(description="What the text is.")
    columns: list[ParsedColumn] = Field(
        default=[],
        description="The fields to take from it. Without any, json and xml turn the field into JSON.",
    )
    delimiter: str = Field(default=",", min_length=1, max_length=1, description="csv: what separates values.")
    pattern: str | None = Field(default=None, description="regex: RE2 syntax, with a group for each column.")
    keep: bool = Field(
        default=False, description="Keep the text beside the columns. No mask on those covers it."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_distinct(column.name for column in self.columns)
        if (self.pattern is not None) != (self.format == "regex"):
            raise ValueError("pattern goes with the format regex, and that needs it")
        if self.format in ("csv", "regex") and (not self.columns or any(each.path for each in self.columns)):
            raise ValueError(f"the format {self.format} needs columns, in order and without paths")
        if self.pattern is not None:
            from headrace.stages.processors.parse.steps import check_pattern

            check_pattern(self.pattern, len(self.columns))
        return self

    def drops_text(self) -> bool:
        names = {column.name.lower() for column in self.columns}
        return bool(names) and not self.keep and self.field.lower() not in names

    def column_flow(self) -> ColumnFlow:
        types = {column.name: column.type for column in self.columns} or {self.field: "JSON"}
        source = frozenset({self.field})
        return ColumnFlow(
            assigned=dict.fromkeys(types, source),
            used=source,
            dropped=source if self.drops_text() else frozenset(),
            types=types,
        )

    def refuses_changelog(self) -> str | None:
        return super().refuses_changelog() if self.format == "xml" else None

    def open(self, context: Context) -> Processor:
        if self.format == "xml":
            from headrace.stages.processors.parse.xml import XmlParser

            return XmlParser(self)
        from headrace.stages.processors.parse.steps import parsing

        return StepsProcessor(lambda fields: list(parsing(self, fields)))
